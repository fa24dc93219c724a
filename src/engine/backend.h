/* Where a filesystem service keeps its files, and how it writes them back. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

/* What is not set is NULL. Paths on the host are resolved. */
struct dn_backend_config {
	bool ceph; /* else it is a directory */
	const char *path;
	const char *conf;
	const char *id;
	const char *keyring;
	const char *fs;
	const char *args;    /* further options for libcephfs, as in $CEPH_ARGS; may hold a key */
	const char *session; /* a secret: whoever knows it can evict us */
};

/* 0 takes the cache's default. */
struct dn_writeback_config {
	uint64_t dirty_bytes;
	unsigned age_ms;
};

/* As it is stored, and as it is reported. NULL without memory. */
json_t *dn_backend_to_json(const struct dn_backend_config *backend);
json_t *dn_backend_describe(const struct dn_backend_config *backend);

/* Returns 0 or -EBADMSG, and leaves the strings in json. */
int dn_backend_parse(json_t *json, struct dn_backend_config *backend);

/* Whether their paths are of one filesystem, as far as their settings tell. */
bool dn_backends_share_paths(const struct dn_backend_config *a, const struct dn_backend_config *b);

/* Returns 1 if it made a dir backend's directory, 0 if there was none to make, or -errno. Only the
 * last component is made: a missing parent is more likely a mistake, or a disk that is not mounted.
 */
int dn_backend_make_dir(const struct dn_backend_config *backend, struct dn_error *error);
