/* A view: the names, attributes, listings and link targets that one identity may see, published
 * by the service in memory that only it can write.
 *
 * The service publishes what it has just told the identity, and withdraws it before it changes. Any
 * entry may be missing; the ring then answers, and publishes it again. A reader takes no lock and
 * makes no system call. It never faults, and finds nothing, if zeros are mapped over the view.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "common/util.h"
#include "ring/request.h"

enum {
	DN_VIEW_NAME_MAX = 96, /* longer names are not published */
	DN_VIEW_NAME_WAYS = 2,
	DN_VIEW_NAMES = 1 << 15,
	DN_VIEW_NODES = 1 << 15,
	DN_VIEW_SPANS = 1 << 12,
	DN_VIEW_ARENA_BYTES = 1 << 21,
	DN_VIEW_BLOB_MAX = 1 << 17,
};

/* Every entry begins with a version, which is odd while the entry changes and 0 if never used. */
struct dn_view_name {
	alignas(DN_CACHE_LINE) _Atomic uint32_t version;
	uint32_t names_epoch;
	dn_node_id dir;	  /* 0 once withdrawn */
	dn_node_id child; /* 0 if the name is known to be absent */
	uint32_t type;	  /* the child's S_IFMT bits */
	uint32_t length;
	char name[DN_VIEW_NAME_MAX];
};

struct dn_view_file {
	struct dn_node_info info; /* info.id is 0 once withdrawn */
	uint64_t key, base_key;	  /* as in struct dn_source; a key gives no right to the bytes */
	uint64_t spans_epoch;
	uint64_t blob_at; /* a listing or a link's target, if blob_size is not 0 */
	uint32_t blob_size;
};

struct dn_view_node {
	alignas(DN_CACHE_LINE) _Atomic uint32_t version;
	struct dn_view_file file;
};

struct dn_view_span {
	alignas(DN_CACHE_LINE) _Atomic uint32_t version;
	dn_node_id node; /* 0 once withdrawn */
	uint64_t spans_epoch;
	uint64_t index;
	uint64_t base_blocks;
};

struct dn_view {
	/* Moves when the identity loses the right to search a directory: all names lapse. */
	_Atomic uint32_t names_epoch;
	/* Moves when DN_OP_MOUNTS would answer differently. */
	_Atomic uint32_t mounts_version;
	/* Bytes ever claimed in the arena, which is circular. */
	alignas(DN_CACHE_LINE) _Atomic uint64_t arena_head;

	struct dn_view_name names[DN_VIEW_NAMES];
	struct dn_view_node nodes[DN_VIEW_NODES];
	struct dn_view_span spans[DN_VIEW_SPANS];
	alignas(DN_CACHE_LINE) char arena[DN_VIEW_ARENA_BYTES];
};

DN_ASSERT_OWN_LINES(struct dn_view_name);
DN_ASSERT_OWN_LINES(struct dn_view_node);
DN_ASSERT_OWN_LINES(struct dn_view_span);
DN_ASSERT_NEW_LINE(struct dn_view, arena_head);

/* The first of the name's DN_VIEW_NAME_WAYS slots. */
uint32_t dn_view_name_slot(dn_node_id dir, const char *name, size_t length);

static inline uint32_t dn_view_node_slot(dn_node_id node)
{
	return (uint32_t)node % DN_VIEW_NODES;
}

static inline uint32_t dn_view_span_slot(dn_node_id node, uint64_t index)
{
	return (dn_mix(node) + index) % DN_VIEW_SPANS;
}

/* Each of these returns false, or -1, if the ring must be asked. */

/* A hit implies the right to search dir. name need not end in NUL, and may be "..". */
bool dn_view_lookup(const struct dn_view *view, dn_node_id dir, const char *name, size_t length,
		    dn_node_id *child, uint32_t *type);

bool dn_view_file(const struct dn_view *view, dn_node_id node, struct dn_view_file *file);

/* The key under which the block at offset is cached, or 0. */
uint64_t dn_view_key(const struct dn_view *view, const struct dn_view_file *file, uint64_t offset);

/* As DN_OP_READLINK, cut to size. */
int64_t dn_view_readlink(const struct dn_view *view, const struct dn_view_file *file, char *target,
			 size_t size);

/* As DN_OP_READDIR. *next is the offset of the last entry given. */
int64_t dn_view_readdir(const struct dn_view *view, const struct dn_view_file *file,
			uint64_t offset, void *entries, size_t size, uint64_t *next);
