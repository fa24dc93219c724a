/* Telling a process that its POSIX locks on a file were lost, whichever descriptor it uses.
 * losses.h has the rules, and marks the open file that took them.
 *
 * Such a loss is a claim of the process's, on a stand-in for the file that nothing else locks. So
 * it is kept, and ends with the handle at the latest, as the lock would have.
 */
#pragma once

#include "service/files/state.h"

struct dn_call;

/* The stand-in. Claims on one are no locks. */
struct dn_lock_file dn_lost_locks_file(struct dn_lock_file file);
bool dn_claim_is_loss(const struct dn_claim *claim);

/* With the arbiter's lock. */
void dn_lost_lock_note(struct dn_arbiter *arbiter, const struct dn_claim *lock);

/* These concern the calling process, and those that return give 0 or -EIO. */
int dn_lost_lock_report(const struct dn_call *call, const struct dn_vnode *node);
void dn_lost_lock_acknowledge(const struct dn_call *call, struct dn_lock_file file);
/* Closing any descriptor ends the process's locks, and so the loss. */
int dn_lost_lock_close(const struct dn_call *call, struct dn_lock_file file);
