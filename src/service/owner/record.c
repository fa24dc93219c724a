/* The record: an extended attribute of a tree's root, in JSON. docs/ownership.md has its fields.
 *
 * Its owner writes it once. Only a take-over changes it, and only to revoke it.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <time.h>

#include "service/owner/internal.h"

enum {
	RECORD_VERSION = 1,
	RECORD_BYTES_MAX = 4096,
	USER_BYTES_MAX = 200,
	/* Above these, a directory backend tags the devices other than its root's. */
	DIR_INO_BITS = 48,
};

struct name {
	char text[sizeof(RECORD_PREFIX) + DN_TOKEN_BYTES];
};

static struct name name_of(const char *epoch)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), RECORD_PREFIX "%s", epoch);
	return name;
}

static int ino_find(struct dn_owner *owner, struct dn_node *dir, json_int_t *ino)
{
	struct dn_attr attr = {0};
	int status = DN_CALL(owner->config.backend, getattr, dir, &attr);

	*ino = (json_int_t)(owner_on_ceph(owner) ? attr.ino
						 : attr.ino % ((uint64_t)1 << DIR_INO_BITS));
	return status;
}

static int record_store(struct dn_layer *backend, struct dn_node *dir, const char *epoch,
			const json_t *record, int flags)
{
	char *text = json_dumps(record, JSON_COMPACT);
	int status = text ? DN_CALL(backend, setxattr, dir, name_of(epoch).text, text, strlen(text),
				    flags)
			  : -ENOMEM;

	free(text);
	return status;
}

/* The end of a long mount point says the most. */
static const char *user_shorten(const char *user)
{
	size_t length = strlen(user);

	user += length > USER_BYTES_MAX ? length - USER_BYTES_MAX : 0;
	while ((*user & 0xc0) == 0x80)
		user++;
	return user;
}

int owner_record_write(struct dn_owner *owner, struct dn_node *dir, const char *epoch,
		       const char *user)
{
	const struct dn_owner_config *config = &owner->config;
	json_int_t ino = 0;
	int status = ino_find(owner, dir, &ino);

	if (status < 0)
		return status;

	json_auto_t *record = json_pack(
		"{si, ss, sI, ss, ss, ss, sI, ss*, ss*}", "version", RECORD_VERSION, "owner",
		owner->id, "ino", ino, "pool", config->pool->name, "host",
		dn_store_accepts(owner->host) ? owner->host : "?", "for", user_shorten(user),
		"since", (json_int_t)time(NULL), "session", config->ceph.session, "ceph_id",
		owner_on_ceph(owner) ? config->ceph.id ?: "admin" : NULL);

	return record_store(config->backend, dir, epoch, record, 0);
}

int owner_record_read(struct dn_owner *owner, struct dn_node *dir, const char *epoch,
		      json_t **record)
{
	char text[RECORD_BYTES_MAX];
	json_int_t ino = 0;
	ssize_t size = DN_CALL(owner->config.backend, getxattr, dir, name_of(epoch).text, text,
			       sizeof(text));
	int status = size < 0 && size != -ERANGE ? (int)size : ino_find(owner, dir, &ino);

	if (status < 0)
		return status;

	json_auto_t *read = size < 0 ? NULL : json_loadb(text, size, 0, NULL);
	const json_t *made_for = json_object_get(read, "ino");

	if (json_is_integer(made_for) && json_integer_value(made_for) != ino)
		return -ENODATA;
	*record = json_is_object(read) ? json_incref(read) : json_object();
	return *record ? 0 : -ENOMEM;
}

/* Durable, or the holder might find it whole again after we had begun to write. */
int owner_record_revoke(const struct rival *rival)
{
	if (json_object_set_new(rival->record, "revoked", json_true()) < 0)
		return -ENOMEM;

	int status = record_store(rival->backend, rival->dir, rival->epoch, rival->record,
				  XATTR_REPLACE);

	return status < 0 ? status : DN_CALL(rival->backend, fsync, rival->dir);
}

int owner_record_remove(struct dn_layer *backend, struct dn_node *dir, const char *epoch)
{
	int status = DN_CALL(backend, removexattr, dir, name_of(epoch).text);

	return status == -ENODATA ? 0 : status;
}

bool owner_record_is_revoked(const json_t *record)
{
	return json_is_true(json_object_get(record, "revoked"));
}

bool owner_record_is_newer(const json_t *record)
{
	return json_integer_value(json_object_get(record, "version")) > RECORD_VERSION;
}

const char *owner_record_text(const json_t *record, const char *field)
{
	return json_string_value(json_object_get(record, field)) ?: "";
}

bool owner_is_unwritable(int status)
{
	return status == -EOPNOTSUPP || status == -EROFS || status == -EACCES || status == -EPERM;
}
