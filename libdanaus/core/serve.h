/* The functions that serve system calls, and what they share.
 *
 * Each takes a call in the kernel's convention and returns its result, or -errno; or DN_HAND_OVER,
 * if it has done nothing and the kernel must run the call.
 */
#pragma once

#include "core/kernel.h"
#include "core/walk.h"

/* As DN_HAND_OVER, and dn_front_after() is to be called afterwards. */
#define DN_HAND_OVER_THEN (-4003)

typedef long dn_server(const struct dn_syscall *call);

/* Does a call's work on its target. args are those that follow the path or the descriptor. It may
 * be called again if it returns -ESTALE. */
typedef long dn_action(struct dn_target *target, const long *args);

/* For a call whose argument number index is a path. */
long dn_serve_path(const struct dn_syscall *call, int dirfd, int index, unsigned how,
		   dn_action *action);

/* For a call on a descriptor, which is handed over unless that is light or borrowed. */
long dn_serve_fd(int fd, const long *args, unsigned how, dn_action *action);

/* Whether a call of this kind may be served on this mount: 0, or the call's result. */
long dn_serve_admit(const struct dn_mount *mount, unsigned how);

/* Turns a result into the call's, and accounts for it: denials and doubts are the kernel's to
 * confirm, if it can. The caller named the target by path, or else by fd. */
long dn_serve_finish(const struct dn_target *target, long result, const char *path, int fd);

/* The walk that a call's AT_ flags ask for. */
static inline unsigned dn_serve_how(int flags, int known)
{
	return (flags & AT_SYMLINK_NOFOLLOW ? 0 : DN_WALK_FOLLOW) |
	       (flags & AT_EMPTY_PATH ? DN_WALK_EMPTY : 0) | (flags & ~known ? DN_WALK_DECLINE : 0);
}

#define DN_WALK_MODIFIES (DN_WALK_CHANGES | DN_WALK_WRITABLE)

/* open.c */
dn_server dn_serve_openat;

/* descriptors.c */
dn_server dn_serve_close, dn_serve_close_range, dn_serve_dup, dn_serve_dup3, dn_serve_fcntl,
	dn_serve_ioctl;

/* data.c */
dn_server dn_serve_read, dn_serve_pread, dn_serve_readv, dn_serve_write, dn_serve_writev,
	dn_serve_lseek, dn_serve_getdents;

/* copy.c */
dn_server dn_serve_copy_file_range, dn_serve_sendfile;

/* storage.c */
dn_server dn_serve_truncate, dn_serve_ftruncate, dn_serve_fallocate, dn_serve_fsync,
	dn_serve_sync_file_range, dn_serve_syncfs, dn_serve_sync, dn_serve_advice, dn_serve_statfs,
	dn_serve_fstatfs;

/* attributes.c */
dn_server dn_serve_fstat, dn_serve_fstatat, dn_serve_statx, dn_serve_access, dn_serve_readlinkat,
	dn_serve_fchmod, dn_serve_fchmodat, dn_serve_fchown, dn_serve_fchownat, dn_serve_utimensat;

/* names.c */
dn_server dn_serve_mkdirat, dn_serve_mknodat, dn_serve_symlinkat, dn_serve_unlinkat,
	dn_serve_linkat, dn_serve_renameat;

/* xattrs.c: each serves the plain call, and its l and f forms. */
dn_server dn_serve_getxattr, dn_serve_listxattr, dn_serve_setxattr, dn_serve_removexattr;

/* exposure.c: calls that show descriptors to the kernel from inside a structure. */
dn_server dn_expose_all, dn_expose_poll, dn_expose_select, dn_expose_mmap, dn_expose_sendmsg,
	dn_expose_sendmmsg, dn_expose_address, dn_expose_io_submit, dn_expose_taken;

/* lifecycle.c: calls that change the process. */
dn_server dn_note_clone, dn_note_exec, dn_note_wait, dn_note_signal, dn_note_identity,
	dn_note_context, dn_note_mount, dn_note_chdir, dn_note_umask, dn_note_limit,
	dn_note_mlockall, dn_note_prctl, dn_note_seccomp, dn_note_sandbox, dn_note_watch,
	dn_note_inotify, dn_note_io_uring;

/* dispatch.c */
dn_server *dn_server_of(long number);
