/* The file table's side of locks that other hosts see: which claims need an envoy, what unlocking
 * and closing wait for, and what becomes of such locks at a restart. Hold no lock. */
#pragma once

#include "service/files/envoy.h"
#include "service/files/state.h"

/* The scope of a mount's locks. A stable mount has one to itself. */
uint64_t dn_abroad_scope(const struct dn_mount *mount);
struct dn_lock_file dn_abroad_file(const struct dn_vnode *node);

/* Yields the envoy for a claim on the node, to be left; or NULL if only this pool can lock it. */
int dn_abroad_join(struct dn_vnode *node, const struct dn_claim *claim, struct dn_envoy **envoy);

/* Around a call through a handle that may end locks on the file: its own, or the owner's. If the
 * backend has dropped them unnoticed, the handle learns of that loss. The first says whether there
 * are any there. */
bool dn_abroad_leaving(struct dn_files *files, const struct dn_claim *unlock);
void dn_abroad_left(struct dn_files *files, const struct dn_lock_file *file, dn_handle_id handle);

/* The backend's locks went with the dead service's session. Takes again those that are still free,
 * ends the others, and marks the handles of both. */
void dn_abroad_recover(struct dn_files *files);

/* For a mount that has lost its handles, before its backend may go. */
void dn_abroad_await(struct dn_mount *mount);
