/* The file calls of the benchmarks' programs: libc's, or with BENCH_CEPHFS the same calls made
 * directly on libcephfs. Either way they return -1 and set errno. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef BENCH_CEPHFS

/* Paths start at $BENCH_CEPH_ROOT of the cluster that $BENCH_CEPH_CONF describes. The client is
 * $BENCH_CEPH_ID, and $CEPH_ARGS has any further settings. */
void calls_begin(void);
void calls_end(void);

int call_open(const char *path, int flags, mode_t mode);
int call_close(int fd);
ssize_t call_read(int fd, void *buffer, size_t bytes);
ssize_t call_pread(int fd, void *buffer, size_t bytes, off_t offset);
ssize_t call_write(int fd, const void *buffer, size_t bytes);
ssize_t call_pwrite(int fd, const void *buffer, size_t bytes, off_t offset);
int call_fsync(int fd);
int call_stat(const char *path, struct stat *status); /* the mode and the size */
int call_mkdir(const char *path, mode_t mode);
int call_unlink(const char *path);

#else

#define calls_begin() ((void)0)
#define calls_end() ((void)0)
#define call_open open
#define call_close close
#define call_read read
#define call_pread pread
#define call_write write
#define call_pwrite pwrite
#define call_fsync fsync
#define call_stat stat
#define call_mkdir mkdir
#define call_unlink unlink

#endif
