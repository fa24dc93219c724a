/* What the dynamic loader will make of an ELF file. Names are kept as hashes, never 0. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	DN_NEEDS_MAX = 32
};

struct dn_linkage {
	bool interpreted; /* the kernel starts a loader for it */
	uint32_t name;	  /* DT_SONAME, or 0 */
	uint32_t need_count;
	uint32_t needs[DN_NEEDS_MAX]; /* the first of its DT_NEEDED */
};

/* The file may hold anything. What is not a sound 64-bit ELF file has no name and no needs. */
struct dn_linkage dn_linkage_read(int fd);
