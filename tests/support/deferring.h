/* What it takes for the cache to keep names back, in a test without Ceph or a file table.
 *
 * Both change a layer in place. Each may be used on layers of only one kind in a process.
 */
#pragma once

#include "libservices/layer.h"

/* Lets a backend draw inode numbers, which it remembers in memory that later children share.
 * Returns the layer. */
struct dn_layer *layer_draw_inos(struct dn_layer *backend);

/* Lets every make() and unlink() wait, as the file table does. Returns the layer. */
struct dn_layer *layer_let_names_wait(struct dn_layer *layer);
