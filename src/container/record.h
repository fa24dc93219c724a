/* What a container is: all that any pool needs to start it, with the image's settings and the
 * command line's already merged. It is written once, and lives in the backend. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "common/error.h"
#include "engine/mount_record.h"

enum {
	DN_CONTAINER_VERSION = 1,
	DN_VOLUMES_MAX = 64,
};

#define DN_NETWORK_NONE "none"
#define DN_NETWORK_HOST "host"
#define DN_NETWORK_NAMESPACE "ns:"

/* The members are borrowed from the JSON. */
struct dn_container_record {
	const char *id; /* random: tells this container from another that has had its name */
	const char *image, *image_id;
	json_int_t created; /* in seconds since 1970 */
	json_t *command;    /* strings, at least one */
	json_t *env;	    /* strings, as NAME=VALUE */
	json_t *volumes;    /* objects, each before those that lie in it */
	const char *user;   /* USER[:GROUP], by name or number; "" for root */
	const char *workdir;
	const char *network;
	struct dn_terms terms; /* the quota is its root's */
	int stop_signal;
	int preload, terminal, interactive, remove_at_exit; /* booleans, as Jansson has them */
};

struct dn_volume {
	const char *path; /* in the backend */
	const char *destination;
	const char *mode; /* "exclusive", "shared" or "ro" */
};

/* Gives NULL without memory. */
json_t *dn_container_record_to_json(const struct dn_container_record *record);

/* Explains why the container of this name cannot be started from json, unless it can. */
int dn_container_record_parse(const char *name, json_t *json, struct dn_container_record *record,
			      struct dn_error *error);

/* Gives -EPROTONOSUPPORT if json is of a newer version. */
int dn_container_record_check_version(const char *name, const json_t *json, struct dn_error *error);

/* Of a record that has been parsed. */
struct dn_volume dn_container_volume(const struct dn_container_record *record, size_t index);

/* Returns 0, or -EINVAL for an unknown mode. */
int dn_volume_tree(struct dn_volume volume, struct dn_tree *tree);

/* Sets a variable in an array of them, in place of any of its name. Takes assignment's reference.
 */
int dn_env_set(json_t *env, json_t *assignment);

/* The value, or NULL. */
const char *dn_env_get(const json_t *env, const char *name);
