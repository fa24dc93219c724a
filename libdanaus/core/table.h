/* The descriptor table: which descriptors are light, and the open files behind them.
 *
 * It takes no lock and makes no system call. Open files live in a fixed array, so a pointer to one
 * can always be read; a reference keeps it from being reused. Each light descriptor holds one.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "common/util.h"
#include "core/mount.h"

enum {
	DN_TABLE_FDS = 1 << 16,	  /* higher descriptors are always real */
	DN_TABLE_FILES = 1 << 14, /* further opens are left to the kernel */
};

/* Set in a position when the kernel takes the offset over. */
#define DN_POSITION_FROZEN ((uint64_t)1 << 63)

/* An open file description. What is not atomic is constant once it has a descriptor. */
struct dn_file {
	dn_node_id node;
	_Atomic dn_handle_id handle; /* 0 while the node is pinned instead, at the file's index */
	uint64_t ino;
	uint32_t type;	   /* S_IFREG or S_IFDIR */
	_Atomic int flags; /* as F_GETFL gives them; changed under the lock */
	struct dn_mount mount;
	_Atomic uint64_t *_Atomic position; /* own_position, unless processes share it */

	/* For a real descriptor's file: see borrow.h. It has no position, and flags may be stale.
	 */
	bool is_borrowed;
	_Atomic bool is_quiet;
	_Atomic int writes_to_skip;
	_Atomic int claimants; /* calls in flight that use the descriptor's number */

	alignas(DN_CACHE_LINE) _Atomic uint32_t references;
	_Atomic uint64_t own_position;
	uint16_t generation;
	bool is_orphan; /* it was released although references to it remain */
};

DN_ASSERT_NEW_LINE(struct dn_file, references);

/* Its fields are table.c's. It is here for the tests that every call makes. */
struct dn_table {
	_Atomic int count;
	_Atomic int end;	 /* no slot from here on was ever used */
	_Atomic bool has_shrunk; /* only a hint */
	_Atomic uint32_t slots[DN_TABLE_FDS];
};

extern struct dn_table dn_light_table, dn_borrowed_table;

static inline uint32_t dn_table_slot(struct dn_table *table, int fd)
{
	return (unsigned)fd < DN_TABLE_FDS ? atomic_load(&table->slots[fd]) : 0;
}

/* Returns the free file of lowest index, blank and with one reference, or NULL. */
struct dn_file *dn_file_new(void);
uint32_t dn_file_index(const struct dn_file *file);

/* Drops a reference. The last one returns what dn_file_release() does; the others, 0. */
long dn_file_put(struct dn_file *file);

/* The table's user defines this, to give up what the file holds. */
long dn_file_release(struct dn_file *file);

/* A new reference to the file of a light descriptor, or NULL. */
struct dn_file *dn_table_get(int fd);

/* The node that fd may read as a regular file, or 0. It writes nothing, so threads that read one
 * descriptor do not contend; but the node may be closed at any moment. */
dn_node_id dn_table_peek_readable(int fd);

static inline bool dn_table_is_light(int fd)
{
	return dn_table_slot(&dn_light_table, fd);
}

bool dn_table_any_light(void);

/* The lowest light descriptor that is at least fd, or -1. */
int dn_table_next_light(int fd);

/* Makes fd, which is below DN_TABLE_FDS, light with a reference of its own to file; or, given NULL,
 * not light. Whatever it named before is dropped. */
void dn_table_set(int fd, struct dn_file *file);

/* For closing: stops fd being light, and gives the caller its reference. *file is NULL if it was
 * not light. Returns false, having done nothing, while fd is held. */
bool dn_table_take(int fd, struct dn_file **file);

/* Keeps fd from being closed until the next dn_table_set(), if it still names file. Only the holder
 * of the lock may do this, so that whoever finds it held has something to wait on. */
bool dn_table_hold(int fd, const struct dn_file *file);

/* A second table, of the real descriptors that are borrowed. */
static inline bool dn_table_is_borrowed(int fd)
{
	return dn_table_slot(&dn_borrowed_table, fd);
}

struct dn_file *dn_table_get_borrowed(int fd);
bool dn_table_is_borrowed_as(int fd, const struct dn_file *file);
bool dn_table_any_borrowed(void);
int dn_table_next_borrowed(int fd);
void dn_table_set_borrowed(int fd, struct dn_file *file);

/* For references that will never be dropped. One thread at a time calls the first two. */

/* Notes the files that are held but have no descriptor. Returns whether any other has more
 * references than descriptors. That means something only if no call runs meanwhile. */
bool dn_table_find_orphans(void);

/* Releases the files so noted. Their entries are not used again. */
void dn_table_release_orphans(void);

/* Whether a descriptor has stopped being light since this last said so, or was told to. */
bool dn_table_has_shrunk(void);
void dn_table_note_shrinking(void);

/* In a forked child, where no other thread is left to drop its references: forgets, without
 * releasing them, all light files but those for which keep() is true. It asks once about those. */
void dn_table_inherit(bool (*keep)(struct dn_file *file));
