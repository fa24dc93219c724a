/* Files that are unlinked while open. The backend would delete one when the service died, so it
 * moves to a directory in the mount's root that programs cannot see, until its last close. */
#pragma once

#include "service/files/state.h"

/* Whether the name is kept from programs. */
bool dn_name_reserved(const struct dn_vnode *dir, const char *name);

/* Readies the directory for a new or resumed mount, and deletes it from one that is leaving. */
void dn_hidden_open(struct dn_mount *mount, bool resume);
void dn_hidden_close(struct dn_mount *mount);

/* Whether a node that is losing its last name must be kept. Its lock is held exclusively, and its
 * record has been withdrawn. */
bool dn_hidden_needed(struct dn_vnode *node);

/* Moves name there; or, if dir is NULL, links the node there. The caller then sets its fate. */
int dn_hidden_add(struct dn_vnode *node, struct dn_vnode *dir, const char *name);

/* Undoes that. */
void dn_hidden_delete(struct dn_vnode *node);

/* Finds the node's file there; -ENOENT if it is not. */
int dn_hidden_bind(struct dn_vnode *node);

/* Deletes a hidden node's file unless it is still open. Its lock is held exclusively. */
void dn_hidden_release(struct dn_vnode *node);

/* Does so for every one that only pins were keeping, after some have gone. No lock may be held. */
void dn_hidden_sweep(struct dn_files *files);

/* Deletes the files there that no node stands for, which a death may have left. */
void dn_hidden_tidy(struct dn_mount *mount);
