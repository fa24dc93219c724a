/* Blocking I/O through io_uring, for any number of threads. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct dir_ring;

struct dir_uring {
	pid_t process; /* a forked child shares our rings' memory, and must leave them alone */
	pthread_mutex_t lock;
	struct dir_ring *spare; /* guarded by lock */
	unsigned room;		/* how many more rings we may make; guarded by lock */
};

enum dir_io_kind {
	DIR_IO_READ,
	DIR_IO_WRITE,
	DIR_IO_FSYNC,
};

struct dir_io {
	enum dir_io_kind kind;
	int fd;
	void *buffer;
	unsigned size;
	uint64_t offset;
};

void dir_uring_init(struct dir_uring *uring, bool enabled);
void dir_uring_destroy(struct dir_uring *uring);

/* Returns what the system call would, or -errno. Makes that call itself if it can have no ring. */
ssize_t dir_uring_run(struct dir_uring *uring, const struct dir_io *io);
