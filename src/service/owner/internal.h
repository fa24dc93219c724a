/* What the files of src/service/owner share. */
#pragma once

#include <errno.h>

#include "service/owner/owner.h"

/* A record's name is this and the epoch. */
#define RECORD_PREFIX DN_OWNER_XATTR "."
/* On a directory that has had a record somewhere beneath it. */
#define MARK_NAME DN_OWNER_XATTR "s"

/* Somebody else's record, and where it is. */
struct rival {
	struct dn_layer *backend;
	struct dn_node *dir; /* referenced; NULL if none was found */
	struct dn_pathname path;
	char epoch[DN_TOKEN_BYTES];
	json_t *record; /* without fields, if it is damaged */
};

/* What the keeper has of a mount's hold. Earlier versions kept only the epoch. */
struct kept_hold {
	char epoch[DN_TOKEN_BYTES];
	uint8_t knows_root; /* the next two count */
	struct dn_token root;
	struct timespec ctime; /* of the root, before the record was written */
};

struct kept_name {
	char text[DN_KEEPER_NAME_MAX + 1];
};

#define owner_rival_auto __attribute__((cleanup(owner_rival_clear))) struct rival

static inline bool owner_on_ceph(const struct dn_owner *owner)
{
	return owner->config.ceph.session;
}

/* record.c. A directory's record counts only there: a copy or a snapshot of it is nobody's. */

int owner_record_write(struct dn_owner *owner, struct dn_node *dir, const char *epoch,
		       const char *user);
/* Gives -ENODATA if there is none that counts. The caller owns *record. */
int owner_record_read(struct dn_owner *owner, struct dn_node *dir, const char *epoch,
		      json_t **record);
int owner_record_revoke(const struct rival *rival);
int owner_record_remove(struct dn_layer *backend, struct dn_node *dir, const char *epoch);
bool owner_record_is_revoked(const json_t *record);
bool owner_record_is_newer(const json_t *record);
const char *owner_record_text(const json_t *record, const char *field);

/* Whether a failure to write says that this backend, or this directory, takes no records of ours.
 */
bool owner_is_unwritable(int status);

/* rivals.c */

/* Looks for a record other than that of epoch: at path, above it and beneath it. With an epoch, it
 * marks the way to path as it goes. A path that does not exist has only ancestors. */
int owner_rival_find(struct dn_owner *owner, const char *path, const char *epoch,
		     struct rival *rival);
void owner_rival_clear(struct rival *rival);
/* Names the holder. Returns DN_HELD. */
int owner_rival_explain(const struct rival *rival, const char *path, struct dn_error *error);

/* fence.c */

/* Returns a descriptor to keep open while the directory is held, or -errno. */
int owner_presence_show(struct dn_owner *owner, struct dn_node *dir);
/* Whether its holder runs on this host. If so, the caller owns *process, unless that is NULL. */
int owner_presence_find(struct dn_owner *owner, const struct rival *rival, json_t **process);
/* Revokes, fences and removes the record; or sets *survivor, as dn_owner_take_over() does. */
int owner_rival_depose(struct dn_owner *owner, const struct rival *rival, json_t **survivor,
		       struct dn_error *error);

/* hold.c */

/* Whether this very service has that hold. */
bool owner_holds(struct dn_owner *owner, const char *epoch);
/* Takes over the reference to hold->root, even if it fails. */
int owner_hold_begin(struct dn_owner *owner, const struct dn_hold_request *request,
		     struct dn_hold *hold);
struct kept_name owner_kept_name(const char *mount);
