/* File locks, where the kernel's cannot serve: on a shared mount, whose files other mounts may show
 * too, and on a mount without FUSE. */
#pragma once

#include "service/files/arbiter.h"
#include "service/files/calls.h"

/* The kernel does not say whether a byte-range lock is a process's or an open file's. It asks for
 * either as DN_LOCK_POSIX, with an owner's id of its own. */

/* Without a wait, it gives -EAGAIN for a lock that is taken; see dn_arbiter_request(). */
int dn_kernel_lock(struct dn_call *call, dn_handle_id handle, uint64_t owner,
		   const struct dn_file_lock *lock, const struct dn_lock_wait *wait);

/* Returns whether the wait was still queued; if so, it will never be finished. */
bool dn_locks_cancel(struct dn_files *files, const struct dn_lock_wait *wait);

/* The owner has closed a descriptor of the handle. Returns what close(2) should. */
int dn_kernel_lock_flush(struct dn_call *call, dn_handle_id handle, uint64_t owner);

/* The handle is about to be closed, which may block; this does not. */
void dn_kernel_lock_release(struct dn_files *files, dn_handle_id handle);

/* Finishes the waits of a connection that is over. */
void dn_kernel_lock_abandon(struct dn_files *files, uint32_t slot);

/* DN_OP_LOCK and DN_OP_TEST_LOCK. The second serves the kernel too; a client has no owner to give.
 */
int dn_call_lock(struct dn_call *call, struct dn_file_ref file, const struct dn_file_lock *lock,
		 uint32_t flags, uint64_t wait_id);
int dn_call_test_lock(struct dn_call *call, dn_handle_id handle, uint64_t owner,
		      struct dn_file_lock *lock);

/* The rest is for the file table. */

struct dn_vnode;

/* A client is about to close the handle. Returns what close(2) should. */
int dn_locks_handle_closing(struct dn_call *call, dn_handle_id handle);

/* The handle's id has just been cleared, under the node's exclusive lock. */
void dn_locks_handle_closed(struct dn_vnode *node, dn_handle_id handle, bool kernel);

/* Ends the locks of handles that a dead service had closed, and has waiting clients ask again. */
void dn_locks_recover(struct dn_files *files);

/* The process of a ring client. */
int32_t dn_call_pid(const struct dn_call *call);
bool dn_process_has_exited(int32_t pid);
