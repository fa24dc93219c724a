/* Reading a view. This runs inside applications. */
#include "ring/view.h"

/* Pairs with the release that ends a change in the service; without it we could read the entry's
 * old contents under its new version. */
static uint32_t read_begin(const _Atomic uint32_t *version)
{
	return atomic_load_explicit(version, memory_order_acquire);
}

/* Pairs with the fence that begins a change; without it we could see new contents under the old
 * version. */
static bool read_held(const _Atomic uint32_t *version, uint32_t began)
{
	atomic_thread_fence(memory_order_acquire);
	return began && !(began & 1) &&
	       atomic_load_explicit(version, memory_order_relaxed) == began;
}

uint32_t dn_view_name_slot(dn_node_id dir, const char *name, size_t length)
{
	uint64_t hash = dn_mix(dir), word;

	for (; length >= sizeof(word); name += sizeof(word), length -= sizeof(word)) {
		__builtin_memcpy(&word, name, sizeof(word));
		hash = dn_mix(hash ^ word);
	}
	for (word = 0; length; length--)
		word = word << 8 | (uint8_t)*name++;
	return dn_mix(hash ^ word) % (DN_VIEW_NAMES / DN_VIEW_NAME_WAYS) * DN_VIEW_NAME_WAYS;
}

static bool same_bytes(const char *a, const char *b, size_t length)
{
	while (length && *a++ == *b++)
		length--;
	return !length;
}

bool dn_view_lookup(const struct dn_view *view, dn_node_id dir, const char *name, size_t length,
		    dn_node_id *child, uint32_t *type)
{
	if (length > DN_VIEW_NAME_MAX)
		return false;

	const struct dn_view_name *entry = &view->names[dn_view_name_slot(dir, name, length)];
	uint32_t epoch = atomic_load_explicit(&view->names_epoch, memory_order_acquire);

	for (int way = 0; way < DN_VIEW_NAME_WAYS; way++, entry++) {
		uint32_t began = read_begin(&entry->version);

		if (entry->dir != dir || entry->length != length || entry->names_epoch != epoch ||
		    !same_bytes(entry->name, name, length))
			continue;
		*child = entry->child;
		*type = entry->type;
		return read_held(&entry->version, began);
	}
	return false;
}

bool dn_view_file(const struct dn_view *view, dn_node_id node, struct dn_view_file *file)
{
	const struct dn_view_node *entry = &view->nodes[dn_view_node_slot(node)];
	uint32_t began = read_begin(&entry->version);

	*file = entry->file;
	return read_held(&entry->version, began) && file->info.id == node;
}

uint64_t dn_view_key(const struct dn_view *view, const struct dn_view_file *file, uint64_t offset)
{
	if (!file->base_key)
		return file->key;

	uint64_t index = offset / DN_SPAN_BYTES;
	const struct dn_view_span *entry = &view->spans[dn_view_span_slot(file->info.id, index)];
	uint32_t began = read_begin(&entry->version);
	bool found = entry->node == file->info.id && entry->index == index &&
		     entry->spans_epoch == file->spans_epoch;
	bool in_base = entry->base_blocks >> (offset % DN_SPAN_BYTES / DN_BLOCK_BYTES) & 1;

	if (!read_held(&entry->version, began) || !found)
		return 0;
	return in_base ? file->base_key : file->key;
}

/* A blob never wraps round the arena's end. */
static const char *blob_of(const struct dn_view *view, const struct dn_view_file *file)
{
	return view->arena + file->blob_at % DN_VIEW_ARENA_BYTES;
}

/* The service moves arena_head, and fences, before it overwrites anything. */
static bool blob_held(const struct dn_view *view, const struct dn_view_file *file)
{
	atomic_thread_fence(memory_order_acquire);

	uint64_t head = atomic_load_explicit(&view->arena_head, memory_order_relaxed);

	return head > file->blob_at && head - file->blob_at <= DN_VIEW_ARENA_BYTES;
}

static int64_t blob_copy(const struct dn_view *view, const struct dn_view_file *file, size_t from,
			 void *to, size_t size)
{
	__builtin_memcpy(to, blob_of(view, file) + from, size);
	if (blob_held(view, file))
		return (int64_t)size;
	__builtin_memset(to, 0, size);
	return -1;
}

int64_t dn_view_readlink(const struct dn_view *view, const struct dn_view_file *file, char *target,
			 size_t size)
{
	if (!file->blob_size)
		return -1;
	return blob_copy(view, file, 0, target, dn_min(size, file->blob_size));
}

int64_t dn_view_readdir(const struct dn_view *view, const struct dn_view_file *file,
			uint64_t offset, void *entries, size_t size, uint64_t *next)
{
	const size_t header = offsetof(struct dn_dirent, name);
	size_t from = 0, to = 0;

	*next = offset;
	while (to < file->blob_size) {
		struct dn_dirent entry;

		if (to + header > file->blob_size)
			return -1;
		__builtin_memcpy(&entry, blob_of(view, file) + to, header);
		if (entry.size <= header || to + entry.size > file->blob_size)
			return -1;
		if (entry.offset <= offset)
			from = to + entry.size;
		else if (to + entry.size - from > size)
			break;
		else
			*next = entry.offset;
		to += entry.size;
	}
	if (from > to || (from == to && to < file->blob_size) || !file->blob_size)
		return -1;
	return blob_copy(view, file, from, entries, to - from);
}
