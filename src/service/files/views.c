/* Only the service can write a view, so what is read back from one here can be trusted. */
#include "service/files/views.h"

#include <string.h>

#include "common/cleanup.h"

/* Pairs with the fence in the reader's second look at the version. The lock makes us the only
 * writer, so the version itself needs no ordering. */
static void change_begin(_Atomic uint32_t *version)
{
	atomic_store_explicit(version, atomic_load_explicit(version, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	atomic_thread_fence(memory_order_release);
}

/* Pairs with the acquire in the reader's first look. */
static void change_end(_Atomic uint32_t *version)
{
	uint32_t next = atomic_load_explicit(version, memory_order_relaxed) + 1;

	atomic_store_explicit(version, next ? next : 2, memory_order_release);
}

static void withdraw(_Atomic uint32_t *version, dn_node_id *owner)
{
	change_begin(version);
	*owner = 0;
	change_end(version);
}

static struct dn_view_name *name_find(struct dn_view_name *ways, dn_node_id dir, const char *name,
				      size_t length)
{
	for (struct dn_view_name *entry = ways; entry < ways + DN_VIEW_NAME_WAYS; entry++) {
		if (entry->dir == dir && entry->length == length &&
		    !memcmp(entry->name, name, length))
			return entry;
	}
	return NULL;
}

/* An unused way, or else each in turn. */
static struct dn_view_name *name_victim(struct dn_view_name *ways, uint32_t epoch)
{
	uint32_t changes = 0;

	for (struct dn_view_name *entry = ways; entry < ways + DN_VIEW_NAME_WAYS; entry++) {
		if (!entry->dir || entry->names_epoch != epoch)
			return entry;
		changes += entry->version / 2;
	}
	return &ways[changes % DN_VIEW_NAME_WAYS];
}

void dn_view_put_name(struct dn_identity *identity, dn_node_id dir, const char *name,
		      dn_node_id child, uint32_t type)
{
	DN_GUARD(&identity->lock);
	struct dn_view *view = identity->view.base;
	size_t length = strlen(name);

	if (!view || length > DN_VIEW_NAME_MAX)
		return;

	struct dn_view_name *ways = &view->names[dn_view_name_slot(dir, name, length)];
	struct dn_view_name *entry = name_find(ways, dir, name, length);

	if (!entry)
		entry = name_victim(ways, view->names_epoch);
	change_begin(&entry->version);
	entry->names_epoch = view->names_epoch;
	entry->dir = dir;
	entry->child = child;
	entry->type = type;
	entry->length = length;
	memcpy(entry->name, name, length); // NOLINT(bugprone-not-null-terminated-result): by design
	change_end(&entry->version);
}

void dn_view_drop_name(struct dn_identity *identity, dn_node_id dir, const char *name)
{
	DN_GUARD(&identity->lock);
	struct dn_view *view = identity->view.base;
	size_t length = strlen(name);
	struct dn_view_name *entry;

	if (!view || length > DN_VIEW_NAME_MAX)
		return;
	entry = name_find(&view->names[dn_view_name_slot(dir, name, length)], dir, name, length);
	if (entry)
		withdraw(&entry->version, &entry->dir);
}

void dn_view_drop_all_names(struct dn_identity *identity)
{
	DN_GUARD(&identity->lock);
	struct dn_view *view = identity->view.base;

	if (view)
		view->names_epoch++;
}

static struct dn_view_node *node_entry(struct dn_identity *identity, dn_node_id node)
{
	struct dn_view *view = identity->view.base;

	return view ? &view->nodes[dn_view_node_slot(node)] : NULL;
}

void dn_view_put_file(struct dn_identity *identity, const struct dn_view_file *file)
{
	DN_GUARD(&identity->lock);
	struct dn_view_node *entry = node_entry(identity, file->info.id);

	if (!entry)
		return;

	bool same = entry->file.info.id == file->info.id;
	const size_t before_blob = offsetof(struct dn_view_file, blob_at);

	/* A rewrite would make the readers of the moment miss, for nothing. */
	if (same && !memcmp(&entry->file, file, before_blob))
		return;
	change_begin(&entry->version);
	memcpy(&entry->file, file, same ? before_blob : sizeof(*file));
	change_end(&entry->version);
}

void dn_view_drop_file(struct dn_identity *identity, dn_node_id node)
{
	DN_GUARD(&identity->lock);
	struct dn_view_node *entry = node_entry(identity, node);

	if (entry && entry->file.info.id == node)
		withdraw(&entry->version, &entry->file.info.id);
}

void dn_view_put_blob(struct dn_identity *identity, dn_node_id node, const void *blob, size_t size)
{
	DN_GUARD(&identity->lock);
	struct dn_view_node *entry = node_entry(identity, node);
	struct dn_view *view = identity->view.base;

	if (!entry || entry->file.info.id != node || size > DN_VIEW_BLOB_MAX)
		return;

	uint64_t at = view->arena_head;

	if (at % DN_VIEW_ARENA_BYTES + size > DN_VIEW_ARENA_BYTES)
		at = dn_round_up(at, DN_VIEW_ARENA_BYTES);
	/* Pairs with the fence before the reader's look at the head; without it a reader could take
	 * our bytes for those of the blob that they overwrite. */
	view->arena_head = dn_round_up(at + size, 8);
	atomic_thread_fence(memory_order_release);
	memcpy(view->arena + at % DN_VIEW_ARENA_BYTES, blob, size);

	change_begin(&entry->version);
	entry->file.blob_at = at;
	entry->file.blob_size = size;
	change_end(&entry->version);
}

static struct dn_view_span *span_entry(struct dn_identity *identity, dn_node_id node,
				       uint64_t index)
{
	struct dn_view *view = identity->view.base;

	return view ? &view->spans[dn_view_span_slot(node, index)] : NULL;
}

void dn_view_put_span(struct dn_identity *identity, dn_node_id node, uint64_t spans_epoch,
		      uint64_t index, uint64_t base_blocks)
{
	DN_GUARD(&identity->lock);
	struct dn_view_span *entry = span_entry(identity, node, index);

	if (!entry)
		return;
	change_begin(&entry->version);
	entry->node = node;
	entry->spans_epoch = spans_epoch;
	entry->index = index;
	entry->base_blocks = base_blocks;
	change_end(&entry->version);
}

void dn_view_drop_span(struct dn_identity *identity, dn_node_id node, uint64_t index)
{
	DN_GUARD(&identity->lock);
	struct dn_view_span *entry = span_entry(identity, node, index);

	if (entry && entry->node == node && entry->index == index)
		withdraw(&entry->version, &entry->node);
}

void dn_views_mounts_changed(struct dn_files *files)
{
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		DN_GUARD(&files->identities[slot].lock);
		struct dn_view *view = files->identities[slot].view.base;

		if (view)
			view->mounts_version++;
	}
}
