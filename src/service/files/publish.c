#include "service/files/publish.h"

#include <sys/stat.h>

#include "common/cleanup.h"
#include "service/files/access.h"
#include "service/files/listing.h"
#include "service/files/lost_locks.h"
#include "service/files/nodes.h"
#include "service/files/pins.h"
#include "service/files/sharing.h"
#include "service/files/stragglers.h"
#include "service/files/views.h"

/* Reading first spares the hot path a locked instruction. */
static void set_add(_Atomic uint64_t *set, const struct dn_identity *identity)
{
	if (!(*set & dn_identity_bit(identity)))
		*set |= dn_identity_bit(identity);
}

static bool publishes(const struct dn_call *call, const struct dn_vnode *node)
{
	return call->identity && node->mount->layer->stable && node->mount->state == DN_MOUNT_OPEN;
}

/* Where others change files too, a record is good while the cache has the lease of its key. The key
 * is read before the attributes, so that those are never older than the lease. */
static uint64_t leased_key(const struct dn_call *call, struct dn_vnode *node)
{
	struct dn_source source = {0};

	if (call->identity && !node->mount->layer->stable && node->mount->state == DN_MOUNT_OPEN &&
	    S_ISREG(node->kept->type) && node->mount->layer->ops->locate)
		DN_NODE_CALL(node, locate, 0, &source);
	return source.key;
}

static void publish_leased(struct dn_identity *identity, struct dn_vnode *node,
			   struct dn_view_file *file)
{
	file->info.flags |= DN_NODE_LEASED;
	set_add(&node->record_views, identity);
	dn_view_put_file(identity, file);
}

static void publish_source(struct dn_identity *identity, struct dn_vnode *node, uint64_t offset,
			   struct dn_view_file *file)
{
	struct dn_source source = {0};

	if (S_ISREG(node->kept->type) && node->mount->layer->ops->locate)
		DN_NODE_CALL(node, locate, offset, &source);
	file->key = source.key;
	file->base_key = source.base_key;
	file->spans_epoch = node->spans_epoch;
	if (!source.base_key)
		return;
	set_add(&node->span_views, identity);
	dn_view_put_span(identity, node->id, node->spans_epoch, offset / DN_SPAN_BYTES,
			 source.base_blocks);
}

static void publish_record(struct dn_identity *identity, struct dn_vnode *node, uint64_t offset,
			   struct dn_view_file *file)
{
	uint32_t type = node->kept->type;

	if ((S_ISREG(type) || S_ISDIR(type)) && node->kept->fate == DN_NODE_LINKED &&
	    (file->info.flags & (DN_MAY_READ | DN_NODE_KERNEL_DATA)) == DN_MAY_READ) {
		file->info.flags |= DN_NODE_PINNABLE;
		set_add(&node->kept->readers, identity);
	}
	publish_source(identity, node, offset, file);
	set_add(&node->record_views, identity);
	dn_view_put_file(identity, file);
}

int dn_publish(struct dn_call *call, struct dn_vnode *node, uint64_t offset,
	       struct dn_node_info *info)
{
	struct dn_view_file file = {.info = {.id = node->id, .mount = node->mount->slot},
				    .key = leased_key(call, node)};

	if (!info && !publishes(call, node) && !file.key)
		return 0;

	int status = dn_node_attr(node, &file.info.attr);

	if (status)
		return status;
	if (call->identity) {
		file.info.flags = dn_access_rights(call, node, &file.info.attr) |
				  (dn_sharing_kernel_reads(node) ? DN_NODE_KERNEL_DATA : 0);
		set_add(&node->kept->reached, call->identity);
	} else {
		file.info.flags = node->kept->renewed ? DN_NODE_RENEWED : 0;
		node->kernel_has_attrs = true;
	}
	if (publishes(call, node))
		publish_record(call->identity, node, offset, &file);
	else if (file.key)
		publish_leased(call->identity, node, &file);
	if (info)
		*info = file.info;
	return 0;
}

int dn_publish_entry(struct dn_call *call, struct dn_vnode *node, struct dn_node_info *info)
{
	int status = dn_publish(call, node, 0, info);

	if (status || call->identity || node->kept->lookups++)
		return status;
	node->kept->ring_wrote = false;
	dn_node_hold(node);
	return 0;
}

void dn_publish_name(struct dn_call *call, struct dn_vnode *dir, const char *name,
		     const struct dn_vnode *child)
{
	if (!publishes(call, dir))
		return;
	if (child)
		set_add(&child->kept->reached, call->identity);
	set_add(&dir->name_views, call->identity);
	dn_view_put_name(call->identity, dir->id, name, child ? child->id : 0,
			 child ? child->kept->type : 0);
}

void dn_publish_blob(struct dn_call *call, struct dn_vnode *node, const void *blob, size_t size)
{
	if (publishes(call, node))
		dn_view_put_blob(call->identity, node->id, blob, size);
}

void dn_withdraw_record(struct dn_vnode *node)
{
	/* The node's lock orders these; they are atomic for those who add under a shared one. */
	uint64_t set = atomic_load_explicit(&node->record_views, memory_order_relaxed);

	atomic_store_explicit(&node->record_views, 0, memory_order_relaxed);
	while (set)
		dn_view_drop_file(dn_identity_pop(node->mount->files, &set), node->id);
}

void dn_withdraw_name(struct dn_vnode *dir, const char *name)
{
	for (uint64_t set = dir->name_views; set;)
		dn_view_drop_name(dn_identity_pop(dir->mount->files, &set), dir->id, name);
}

void dn_withdraw_spans(struct dn_vnode *node, uint64_t offset, uint64_t size)
{
	for (uint64_t set = node->span_views; set;) {
		struct dn_identity *identity = dn_identity_pop(node->mount->files, &set);

		for (uint64_t i = offset / DN_SPAN_BYTES; i <= (offset + size) / DN_SPAN_BYTES; i++)
			dn_view_drop_span(identity, node->id, i);
	}
}

static bool kernel_knows(const struct dn_vnode *node)
{
	return node->kept->lookups ||
	       (node == node->mount->root && dn_mount_has_kernel(node->mount));
}

static int kernel_drop_attrs(struct dn_vnode *node)
{
	struct dn_mount *mount = node->mount;

	if (!node->kernel_has_attrs || !mount->layer->stable || node->kept->renewed ||
	    !kernel_knows(node))
		return 0;

	DN_GUARD(&mount->kernel_lock);

	while (mount->kernel_awaited)
		pthread_cond_wait(&mount->kernel_known, &mount->kernel_lock);
	/* If it has no such inode, the reply that will make one may still be on its way. */
	if (mount->kernel && mount->kernel->drop_attrs(mount->kernel, node->id) == -ENOENT)
		return DN_HAND_OVER;
	node->kernel_has_attrs = false;
	return 0;
}

static int kernel_let_go(struct dn_vnode *node, enum dn_change change)
{
	/* A directory's parent hears of its attributes, not of its entries. */
	bool watched = change == DN_CHANGE_ENTRIES ? node->kept->watched
						   : dn_sharing_watched(node, DN_WATCH_CHANGES);

	/* Some of the kernel's checks use the owner, mode and link count that it has, valid or not.
	 */
	bool relied_on = change == DN_CHANGE_NAME || change == DN_CHANGE_RIGHTS;

	if (watched || (relied_on && kernel_knows(node)) ||
	    (change == DN_CHANGE_DATA && dn_sharing_kernel_writes(node)))
		return DN_HAND_OVER;
	if (change == DN_CHANGE_DATA)
		dn_sharing_ring_writes(node);
	return kernel_drop_attrs(node);
}

int dn_change_begin(struct dn_call *call, struct dn_vnode *node, enum dn_change change)
{
	int status = call->identity ? kernel_let_go(node, change) : 0;

	/* The kernel may have looked again since, and would keep what it saw. */
	if (call->abandoned)
		return -EINTR;
	if (!status && change == DN_CHANGE_DATA)
		status = dn_lost_lock_report(call, node);
	if (!status && !node->mount->layer->stable)
		status = dn_stragglers_enlist(call);
	if (status)
		return status;
	dn_withdraw_record(node);
	if (S_ISDIR(node->kept->type) && (change == DN_CHANGE_ENTRIES || change == DN_CHANGE_NAME))
		dn_listing_outdate(node);
	return 0;
}

void dn_change_rights(struct dn_vnode *node)
{
	struct dn_attr attr;

	node->unprivileged = false;
	node->kept->readers = dn_pins_find(node, false);
	if (!node->name_views)
		return;

	bool known = !dn_node_attr(node, &attr);

	for (uint64_t set = node->name_views; set;) {
		struct dn_identity *identity = dn_identity_pop(node->mount->files, &set);

		if (!known || !dn_access_may_search(identity, node, &attr))
			dn_view_drop_all_names(identity);
	}
}

void dn_kernel_connect(struct dn_files *files, uint32_t slot, struct dn_kernel *kernel)
{
	struct dn_mount *mount = &files->mounts[slot];
	DN_GUARD(&mount->kernel_lock);

	dn_backings_connect(&files->backings, slot, kernel);
	mount->kernel = kernel;
	mount->kernel_awaited = false;
	pthread_cond_broadcast(&mount->kernel_known);
	/* The kernel will give its device number to another mount. */
	mount->unlisted = !kernel;
	dn_views_mounts_changed(files);
}

void dn_kernel_forget(struct dn_call *call, dn_node_id id, uint64_t lookups)
{
	dn_autoput struct dn_vnode *node = dn_node_find(call->files, id);

	if (!node || node->mount->slot != call->mount)
		return;

	uint64_t had = node->kept->lookups;
	uint32_t watched = node->kept->watched;

	while (!atomic_compare_exchange_weak(&node->kept->lookups, &had,
					     had - dn_min(had, lookups)))
		;
	if (!had || had > lookups)
		return;
	/* A new lookup, and a watch on it, may have come meanwhile. */
	if (watched && (watched = atomic_exchange(&node->kept->watched, 0)) && node->kept->lookups)
		node->kept->watched |= watched;
	dn_node_put(node);
}
