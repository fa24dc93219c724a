/* The containers of a backend, as the service keeps them.
 *
 * A record is an extended attribute of the container's directory. That costs Ceph one request and
 * no data object, claims the name atomically among all pools, and is durable before any later
 * change to a name is. A record too long for that lies in a file, to which the attribute points.
 *
 * Any thread may call. These return 0 or -errno, and explain nothing.
 */
#pragma once

#include <jansson.h>

#include "libservices/layer.h"

/* Gives -EEXIST if another container has the name. It may be repeated with the same record. */
int dn_catalog_add(struct dn_layer *backend, const char *name, const json_t *record);

/* The caller owns *record, which is an empty object if it is missing or unreadable. Gives -ENOENT
 * if the container has no directory. */
int dn_catalog_get(struct dn_layer *backend, const char *name, json_t **record);

/* Adds each container's record to an object, under its name. */
int dn_catalog_list(struct dn_layer *backend, json_t *records);

/* Removing takes two steps. After the first, the container keeps its name but cannot start. */
int dn_catalog_condemn(struct dn_layer *backend, const char *name);
int dn_catalog_remove(struct dn_layer *backend, const char *name);
