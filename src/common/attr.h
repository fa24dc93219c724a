/* A file's attributes, as the libservices, the file table and the ring all carry them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

struct dn_attr {
	uint64_t ino;
	uint64_t size;
	uint64_t blocks; /* of 512 bytes */
	uint64_t rdev;
	uint32_t mode; /* with the type */
	uint32_t nlink;
	uint32_t uid;
	uint32_t gid;
	struct timespec atime; /* reading does not move it, as under noatime */
	struct timespec mtime;
	struct timespec ctime;
};

/* Which attributes to set. */
enum {
	DN_SET_MODE = 1 << 0,
	DN_SET_UID = 1 << 1,
	DN_SET_GID = 1 << 2,
	DN_SET_SIZE = 1 << 3,
	DN_SET_ATIME = 1 << 4,
	DN_SET_MTIME = 1 << 5,
	/* In requests only: the file table reads the clock, and libservices are given the time. */
	DN_SET_ATIME_NOW = 1 << 6,
	DN_SET_MTIME_NOW = 1 << 7,
};

/* File data is cached, and copied up, in blocks; a span is 64 of them. */
#define DN_PAGE_BYTES ((uint64_t)4096)
#define DN_BLOCK_BYTES (16 * DN_PAGE_BYTES)
#define DN_SPAN_BYTES (64 * DN_BLOCK_BYTES)

/* Where the cache holds a file's bytes: under which key, at the file's own offsets. A key is never
 * reused. A file that is partly copied up has two. */
struct dn_source {
	uint64_t key;	      /* 0: it is not cached */
	uint64_t base_key;    /* 0: key serves the whole file. The same for all its spans. */
	uint64_t base_blocks; /* bit i: block i of one span is under base_key */
	bool immutable;	      /* key serves the whole file, and its bytes never change */
};
