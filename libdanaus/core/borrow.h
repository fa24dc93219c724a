/* Real descriptors whose data stays on the fast path. ring/borrow.h has the terms.
 *
 * Only the preload library borrows, and only while it sees every call. A quiet open is announced
 * before it leaves the library's sight, so the table knows each descriptor of every quiet open in
 * the process, and a forked child inherits that knowledge.
 */
#pragma once

#include <errno.h>

#include "core/table.h"

enum {
	DN_SETTLED_FDS = 1024
};

/* Whether a number has been looked at, or closed, since the program began. Whatever takes a closed
 * number is opened in our sight, so this costs a process a few system calls in all. */
extern _Atomic bool dn_settled[DN_SETTLED_FDS];

static inline bool dn_is_settled(int fd)
{
	return (unsigned)fd >= DN_SETTLED_FDS || dn_settled[fd];
}

/* A new reference to what is known of a real descriptor, or NULL. One that was inherited is looked
 * at the first time. */
struct dn_file *dn_borrowed_get(int fd);

/* Looks at fd, if that has not been done. */
void dn_borrowed_settle(int fd);

/* For when fd is closed, or replaced by something that is not borrowed. */
void dn_borrowed_forget(int fd);

/* Lets fd, which is real and may be anything, be looked at again. */
void dn_borrowed_reconsider(int fd);

/* Asks that this thread's next open of the node be quiet. Returns false if there is no point. */
bool dn_borrow_prepare(dn_node_id node);

/* Ends what dn_borrow_prepare() began, given the open's result. Returns a file to enter in the
 * table, and then to put; or NULL, with the open loud. */
struct dn_file *dn_borrow_quietly(long fd, dn_node_id node, const struct dn_mount *mount);

/* Makes fd's open loud, if it is quiet. A vfork child may call these two. */
void dn_announce(int fd);
void dn_announce_all(bool only_inheritable);

/* Likewise for a descriptor that was taken from another process, and may be anything. */
void dn_announce_taken(int fd);

/* lseek(2) on a borrowed descriptor, unless a signal handler has put another file at its number
 * since the call began: then it gives -EBADF. The caller is among the file's claimants. */
long dn_borrowed_seek(int fd, const struct dn_file *file, int64_t offset, int whence);

/* Makes sure of the same until dn_signals_unblock(*blocked), which must follow in either case. */
bool dn_borrowed_hold(int fd, const struct dn_file *file, uint64_t *blocked);

/* For a forked child. The kernel copies its descriptors before its memory, and in between its
 * parent's other threads run; so this forgets each descriptor that is not what the table says. */
void dn_borrowed_verify(void);

/* Announces and forgets them all. */
void dn_borrowed_give_up(void);

/* What a borrowed file's call returns, given the service's result: when the service no longer
 * knows the handle or the session, the kernel still knows the descriptor. */
static inline long dn_borrowed_result(long result)
{
	return result == -EBADF || result == -ESTALE || result == -ENOTCONN ? DN_HAND_OVER : result;
}
