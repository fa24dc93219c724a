/* For the benchmarks' programs: file calls that end the program unless they do all that was asked,
 * and files whose every 8-byte word says where it belongs, so that a wrong block cannot pass. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum {
	BLOCK = 4096,
	CHUNK = 1 << 20,
};

void moved(ssize_t result, size_t wanted, const char *action, const char *path);
int file_open(const char *path, int flags);
void file_close(int fd, const char *path);
void file_remove(const char *path);

/* CHUNK bytes, already touched. */
uint64_t *chunk_allocate(void);

/* words is a chunk to work in. The file's first word is origin. */
void file_make(const char *path, uint64_t *words, size_t size, uint64_t origin);

double number_parse(const char *text, double least, double most, const char *what);
