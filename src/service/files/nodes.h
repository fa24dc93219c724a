/* The node table: finding, naming and forgetting nodes. */
#pragma once

#include "service/files/state.h"

/* Takes a reference by id, checking nothing else; NULL if the id is stale. */
struct dn_vnode *dn_node_find(struct dn_files *files, dn_node_id id);

/* Likewise by index, for going through the table. */
struct dn_vnode *dn_node_at(struct dn_files *files, uint32_t index);

/* Takes a reference for a caller who must be entitled to the id, to a node that is ready for use.
 */
int dn_node_get(struct dn_call *call, dn_node_id id, struct dn_vnode **node);

void dn_node_hold(struct dn_vnode *node);

/* Takes NULL too. The node's own lock must not be held for the last reference. */
void dn_node_put(struct dn_vnode *node);

static inline void dn_node_put_at(struct dn_vnode **node)
{
	dn_node_put(*node);
}

#define dn_autoput __attribute__((cleanup(dn_node_put_at)))

static inline struct dn_vnode *dn_node_lock(struct dn_vnode *node, bool exclusive)
{
	if (node && exclusive)
		pthread_rwlock_wrlock(&node->lock);
	else if (node)
		pthread_rwlock_rdlock(&node->lock);
	return node;
}

static inline void dn_node_unlock_at(struct dn_vnode **node)
{
	if (*node)
		pthread_rwlock_unlock(&(*node)->lock);
}

#define DN_PASTE(a, b) a##b
#define DN_NODE_GUARD(node, exclusive, line)                                                       \
	struct dn_vnode *DN_PASTE(dn_locked_, line)                                                \
		__attribute__((cleanup(dn_node_unlock_at), unused)) =                              \
			dn_node_lock(node, exclusive)

/* Lock a node, unless it is NULL, until the end of the scope. */
#define DN_SHARE(node) DN_NODE_GUARD(node, false, __LINE__)
#define DN_EXCLUDE(node) DN_NODE_GUARD(node, true, __LINE__)

/* Yields the node of a layer's file, found as name in dir (both NULL if it has no name). It takes
 * over the reference to lower, even if it fails. */
int dn_node_adopt(struct dn_mount *mount, struct dn_node *lower, const struct dn_attr *attr,
		  struct dn_vnode *dir, const char *name, struct dn_vnode **node);

/* Looks name up in the layer. attr is the layer's own. */
int dn_node_child(struct dn_vnode *dir, const char *name, struct dn_vnode **node,
		  struct dn_attr *attr);

/* The attributes that programs see. */
int dn_node_attr(struct dn_vnode *node, struct dn_attr *attr);

/* Returns a reference to the directory of its recorded name, or NULL. name may be NULL. */
struct dn_vnode *dn_node_parent(struct dn_vnode *node, char name[NAME_MAX + 1]);

/* Whether node is top, or lies beneath it. */
bool dn_node_within(struct dn_vnode *node, struct dn_vnode *top);

void dn_node_set_name(struct dn_vnode *node, struct dn_vnode *dir, const char *name);

/* Forgets the recorded name, if it is this one. */
void dn_node_drop_name(struct dn_vnode *node, struct dn_vnode *dir, const char *name);

/* Any fate but DN_NODE_LINKED. */
void dn_node_set_fate(struct dn_vnode *node, enum dn_node_fate fate);

/* Drops a reference, and forgets the node if nothing else needs it. */
void dn_node_put_and_forget(struct dn_vnode *node);

/* Forgets some idle nodes if there are too many. No lock may be held. */
void dn_nodes_trim(struct dn_files *files);

/* Rebuilds the nodes from the kept records. */
void dn_nodes_restore(struct dn_files *files);

/* Finds a restored node's file in the layer again; -ESTALE if it cannot. */
int dn_node_bind(struct dn_vnode *node);
