/* A loaded object, as the planner needs to see it.
 *
 * Another thread may unload it at any moment, and the loader's lock is not ours to take, so its
 * memory is read through the kernel, which fails where a load would fault.
 */
#pragma once

#include <link.h>
#include <stdbool.h>

#include "patch/plan.h"

enum {
	DN_OBJECT_HEADERS_MAX = 32
};

struct dn_object {
	uintptr_t base;
	unsigned header_count;
	Elf64_Phdr headers[DN_OBJECT_HEADERS_MAX];
};

/* Addresses, less the object's base. */
struct dn_span {
	uint64_t start;
	uint64_t end;
};

/* These return 0 or -errno. */
int dn_object_open(struct dn_object *object, const struct link_map *link);
int dn_object_key(const struct dn_object *object, enum dn_plan_kind kind, struct dn_plan_key *key);

/* The part of a code segment that may hold instructions. path is the object's, in the loader. */
struct dn_span dn_object_code(const struct dn_object *object, const Elf64_Phdr *segment,
			      const char *path);

/* Adds bytes to the hash in a key. */
void dn_key_absorb(struct dn_plan_key *key, const void *bytes, size_t size);

static inline bool dn_segment_is_code(const Elf64_Phdr *header)
{
	return header->p_type == PT_LOAD && header->p_flags & PF_X;
}
