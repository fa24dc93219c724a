/* What the kernel and the dynamic loader know of this process, found without importing a symbol. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

struct dn_process {
	const struct r_debug *debug; /* the loader's list of objects; NULL if it was not found */
	unsigned initial_objects;    /* how many it held at the first call */
	const struct link_map *libc; /* NULL if it is neither glibc nor musl */
	uintptr_t loader;	     /* where these two are loaded */
	uintptr_t vdso;
	const Elf64_Phdr *headers; /* the program's; NULL if the loader was run as a command */
	size_t header_count;
	char ***environment; /* the variable environ */
	long **stack_start;  /* glibc's pointer to argc */
	int (*clock_gettime)(int clock, void *time);
};

/* The first call must come while no other thread is loading or unloading objects. */
const struct dn_process *dn_process_get(void);

/* Whether this is known to be the only thread. */
bool dn_process_is_alone(void);

/* Zeroed memory for the length of one call, where the stack may be small; or NULL. */
void *dn_scratch_get(size_t size);
void dn_scratch_put(void *scratch, size_t size);

/* mprotect(2), for the pages that hold a range. Returns 0 or -errno. */
int dn_protect(uintptr_t start, size_t size, int protection);

/* Whether 32-bit jumps can pass between us and an object that lies about this address. */
bool dn_is_within_reach(uintptr_t address);

/* The kernel and the loader give addresses as integers. */
static inline void *dn_pointer(uintptr_t address)
{
	return (void *)address;
}
