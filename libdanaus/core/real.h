/* Making light descriptors real, in place. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns 0 or -errno. All duplicates of fd become real with it, and share one description. It is
 * then fit for any use: if it was real and quiet already, it is announced. */
long dn_make_real(int fd);

/* For uses that a quiet open allows; see ring/borrow.h. Its data may stay on the fast path. The
 * functions below work this way. */
long dn_make_real_quietly(int fd);

/* One that cannot be made real stays light, so that the kernel refuses to use it. */
void dn_make_all_real(void);

struct dn_file;

/* Whether the real descriptor fd is one of the file's inode. */
bool dn_names_inode_of(int fd, const struct dn_file *file);

/* Those that a path such as /proc/self/fd/3 or /dev/stdout may name. */
void dn_make_real_for_path(const char *path);

/* All of them, if the kernel's walk of the path might meet a placeholder. */
void dn_make_real_if_reached(int dirfd, const char *path);

/* Closing any descriptor of a file drops the process's POSIX locks on it, and making one real
 * involves such a close. So before fd's file is first locked, all its descriptors become real, and
 * from then on it is opened through the kernel. */
void dn_make_real_for_locking(int fd);
bool dn_may_be_locked(uint64_t ino);
bool dn_any_may_be_locked(void);

/* Locks outlast exec, so any file that the program was given may have one. It looks once. */
void dn_note_inherited_locks(void);
