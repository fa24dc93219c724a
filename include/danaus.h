/* libdanaus: file calls that go straight to a Danaus pool. See docs/api.md.
 *
 * Each function has the signature, results and errno of its namesake without the prefix. The pool
 * is the one that $DANAUS_SOCKET names at the first call. Paths and descriptors that are not the
 * pool's go to the kernel, so the functions work on any file, and with no pool at all.
 *
 * A descriptor from danaus_open() is for these functions only, danaus_close() included, until
 * danaus_make_real() has been called on it.
 */
#ifndef DANAUS_H
#define DANAUS_H

#include <dirent.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

struct statx;
struct timespec;

/* Descriptors. */
int danaus_open(const char *path, int flags, ...);
int danaus_openat(int dirfd, const char *path, int flags, ...);
int danaus_creat(const char *path, mode_t mode);
int danaus_close(int fd);
int danaus_dup(int fd);
int danaus_dup2(int fd, int to);
int danaus_dup3(int fd, int to, int flags);
int danaus_fcntl(int fd, int command, ...);
int danaus_flock(int fd, int operation);

/* Data. */
ssize_t danaus_read(int fd, void *buffer, size_t size);
ssize_t danaus_pread(int fd, void *buffer, size_t size, off_t offset);
ssize_t danaus_readv(int fd, const struct iovec *parts, int count);
ssize_t danaus_preadv(int fd, const struct iovec *parts, int count, off_t offset);
ssize_t danaus_preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags);
ssize_t danaus_write(int fd, const void *buffer, size_t size);
ssize_t danaus_pwrite(int fd, const void *buffer, size_t size, off_t offset);
ssize_t danaus_writev(int fd, const struct iovec *parts, int count);
ssize_t danaus_pwritev(int fd, const struct iovec *parts, int count, off_t offset);
ssize_t danaus_pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags);
off_t danaus_lseek(int fd, off_t offset, int whence);
ssize_t danaus_copy_file_range(int from, off_t *from_offset, int to, off_t *to_offset, size_t size,
			       unsigned flags);
ssize_t danaus_sendfile(int to, int from, off_t *offset, size_t size);
void *danaus_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset);

/* Space and durability. The two posix_ functions return the error, as their namesakes do. */
int danaus_truncate(const char *path, off_t size);
int danaus_ftruncate(int fd, off_t size);
int danaus_fallocate(int fd, int mode, off_t offset, off_t size);
int danaus_posix_fallocate(int fd, off_t offset, off_t size);
int danaus_posix_fadvise(int fd, off_t offset, off_t size, int advice);
int danaus_fsync(int fd);
int danaus_fdatasync(int fd);
int danaus_syncfs(int fd);
void danaus_sync(void);
int danaus_statfs(const char *path, struct statfs *usage);
int danaus_fstatfs(int fd, struct statfs *usage);
int danaus_statvfs(const char *path, struct statvfs *usage);
int danaus_fstatvfs(int fd, struct statvfs *usage);

/* Attributes. */
int danaus_stat(const char *path, struct stat *status);
int danaus_lstat(const char *path, struct stat *status);
int danaus_fstat(int fd, struct stat *status);
int danaus_fstatat(int dirfd, const char *path, struct stat *status, int flags);
int danaus_statx(int dirfd, const char *path, int flags, unsigned mask, struct statx *status);
int danaus_access(const char *path, int mode);
int danaus_faccessat(int dirfd, const char *path, int mode, int flags);
int danaus_chmod(const char *path, mode_t mode);
int danaus_fchmod(int fd, mode_t mode);
int danaus_fchmodat(int dirfd, const char *path, mode_t mode, int flags);
int danaus_chown(const char *path, uid_t user, gid_t group);
int danaus_lchown(const char *path, uid_t user, gid_t group);
int danaus_fchown(int fd, uid_t user, gid_t group);
int danaus_fchownat(int dirfd, const char *path, uid_t user, gid_t group, int flags);
int danaus_utimensat(int dirfd, const char *path, const struct timespec *times, int flags);
int danaus_futimens(int fd, const struct timespec *times);

/* Extended attributes. */
ssize_t danaus_getxattr(const char *path, const char *name, void *value, size_t size);
ssize_t danaus_lgetxattr(const char *path, const char *name, void *value, size_t size);
ssize_t danaus_fgetxattr(int fd, const char *name, void *value, size_t size);
ssize_t danaus_listxattr(const char *path, char *names, size_t size);
ssize_t danaus_llistxattr(const char *path, char *names, size_t size);
ssize_t danaus_flistxattr(int fd, char *names, size_t size);
int danaus_setxattr(const char *path, const char *name, const void *value, size_t size, int flags);
int danaus_lsetxattr(const char *path, const char *name, const void *value, size_t size, int flags);
int danaus_fsetxattr(int fd, const char *name, const void *value, size_t size, int flags);
int danaus_removexattr(const char *path, const char *name);
int danaus_lremovexattr(const char *path, const char *name);
int danaus_fremovexattr(int fd, const char *name);

/* Names. */
int danaus_mkdir(const char *path, mode_t mode);
int danaus_mkdirat(int dirfd, const char *path, mode_t mode);
int danaus_mknod(const char *path, mode_t mode, dev_t device);
int danaus_mknodat(int dirfd, const char *path, mode_t mode, dev_t device);
int danaus_mkfifo(const char *path, mode_t mode);
int danaus_symlink(const char *target, const char *path);
int danaus_symlinkat(const char *target, int dirfd, const char *path);
ssize_t danaus_readlink(const char *path, char *target, size_t size);
ssize_t danaus_readlinkat(int dirfd, const char *path, char *target, size_t size);
int danaus_link(const char *from, const char *to);
int danaus_linkat(int from_dirfd, const char *from, int to_dirfd, const char *to, int flags);
int danaus_unlink(const char *path);
int danaus_unlinkat(int dirfd, const char *path, int flags);
int danaus_rmdir(const char *path);
int danaus_rename(const char *from, const char *to);
int danaus_renameat(int from_dirfd, const char *from, int to_dirfd, const char *to);
int danaus_renameat2(int from_dirfd, const char *from, int to_dirfd, const char *to,
		     unsigned flags);

/* The working directory. It is the process's own, unless it is in a mount without FUSE: then only
 * these functions know of it. danaus_getcwd() needs a buffer. */
int danaus_chdir(const char *path);
int danaus_fchdir(int fd);
char *danaus_getcwd(char *buffer, size_t size);

/* Directory streams. One thread at a time may use a stream. */
typedef struct danaus_dir DANAUS_DIR;

DANAUS_DIR *danaus_opendir(const char *path);
DANAUS_DIR *danaus_fdopendir(int fd);
struct dirent *danaus_readdir(DANAUS_DIR *dir);
void danaus_rewinddir(DANAUS_DIR *dir);
long danaus_telldir(DANAUS_DIR *dir);
void danaus_seekdir(DANAUS_DIR *dir, long position);
int danaus_dirfd(DANAUS_DIR *dir);
int danaus_closedir(DANAUS_DIR *dir);

/* The rest have no namesake. */

/* Turns fd and its duplicates into ordinary kernel descriptors, which anything may use. Returns 0,
 * or -1 with errno set: to EOPNOTSUPP for a file in a mount without FUSE. */
int danaus_make_real(int fd);

/* Call after changing the process's groups, capabilities, root or namespaces. It makes all
 * descriptors real, and the next call attaches to the pool anew. */
void danaus_refresh(void);

/* Shared buffers: memory that the service reads and writes in place, which saves a copy. */

/* Returns zeroed, page-aligned memory, or NULL with errno set. If it cannot be shared it is
 * ordinary memory, and works as well. A forked child finds zeros in it. */
void *danaus_buffer_alloc(size_t size);

/* Takes what danaus_buffer_alloc() returned, or NULL. No call or request may still be using it. */
void danaus_buffer_free(void *buffer);

/* Returns 1 if the service can reach all of the range in place, and else 0. */
int danaus_buffer_is_shared(const void *start, size_t size);

/* Batches: many requests in flight from one thread. Threads may also share a batch. */
typedef struct danaus_batch DANAUS_BATCH;

#define DANAUS_BATCH_DEPTH_MAX 4096

enum danaus_op {
	DANAUS_OP_READ = 1,  /* as pread() */
	DANAUS_OP_WRITE = 2, /* as pwrite() */
	/* These two begin when the batch's earlier writes to the descriptor have ended. */
	DANAUS_OP_FSYNC = 3,
	DANAUS_OP_FDATASYNC = 4
};

/* Flags of a write, as RWF_DSYNC and RWF_APPEND. */
#define DANAUS_WRITE_DSYNC 0x1U
#define DANAUS_WRITE_APPEND 0x2U

struct danaus_request {
	uint16_t op;
	uint16_t flags;
	int32_t fd;
	void *buffer; /* borrowed until the completion has been collected */
	size_t size;
	int64_t offset;
	uint64_t user_data;
	uint64_t reserved[3]; /* must be 0 */
};

struct danaus_completion {
	uint64_t user_data;
	int64_t result; /* a count of bytes, 0 for a sync, or minus an error number */
};

/* depth bounds the requests that are submitted and not yet collected. Returns NULL with errno set
 * to EINVAL or ENOMEM. A forked child finds the batch empty. */
DANAUS_BATCH *danaus_batch_create(unsigned depth);

/* Copies and starts requests. Returns how many of the first it took: each will have one completion.
 * If it could not take even one, returns -1 with errno set: to EAGAIN if the batch is full, or to
 * EINVAL for an unknown op or flag, or a reserved field that is not 0. */
int danaus_batch_submit(DANAUS_BATCH *batch, const struct danaus_request *requests, unsigned count);

/* Collects up to max completions and returns their number. First it waits until min are ready, no
 * request is left in progress, the timeout passes or a signal is caught. The timeout is relative,
 * and NULL means none; a min of 0 polls. Returns -1 with errno set: to EINTR if a signal came and
 * nothing was ready, or to EINVAL. */
int danaus_batch_wait(DANAUS_BATCH *batch, struct danaus_completion *completions, unsigned min,
		      unsigned max, const struct timespec *timeout);

/* Finishes the requests in progress, and discards all completions. Takes NULL too. */
void danaus_batch_destroy(DANAUS_BATCH *batch);

#ifdef __cplusplus
}
#endif

#endif
