/* Mounts come and go. The service does that to one mount at a time. */
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "common/cleanup.h"
#include "service/files/abroad.h"
#include "service/files/handles.h"
#include "service/files/hidden.h"
#include "service/files/intents.h"
#include "service/files/nodes.h"
#include "service/files/pins.h"
#include "service/files/publish.h"
#include "service/files/scope.h"
#include "service/files/views.h"

/* The device numbers of mounts that the kernel does not have. No driver has this major. */
enum {
	NO_FUSE_MAJOR = 4095
};

static void set_state(struct dn_mount *mount, enum dn_mount_state state)
{
	pthread_mutex_lock(&mount->files->lock);
	mount->state = state;
	pthread_cond_broadcast(&mount->files->mount_changed);
	pthread_mutex_unlock(&mount->files->lock);
	dn_views_mounts_changed(mount->files);
}

static struct dn_vnode *mount_node_at(struct dn_mount *mount, uint32_t index)
{
	struct dn_vnode *node = dn_node_at(mount->files, index);

	if (!node || node->mount == mount)
		return node;
	dn_node_put(node);
	return NULL;
}

static bool on_mount(struct dn_files *files, const struct dn_kept_handle *handle, const void *mount)
{
	dn_autoput struct dn_vnode *node = dn_node_find(files, handle->node);

	return node && node->mount == mount;
}

/* Also serves for the slot of a dead service's mount that has no layer any more. */
static void nodes_release(struct dn_mount *mount)
{
	struct dn_files *files = mount->files;

	for (uint32_t i = 1; i < files->kept->node_limit; i++) {
		dn_autoput struct dn_vnode *node = mount_node_at(mount, i);

		if (!node)
			continue;
		if (atomic_exchange(&node->kept->lookups, 0))
			dn_node_put(node);
		if (node->kept->fate == DN_NODE_HIDDEN)
			dn_node_set_fate(node, DN_NODE_GONE);
	}
	dn_handles_close_if(files, on_mount, mount);
}

static void nodes_forget(struct dn_mount *mount)
{
	for (uint32_t before; (before = mount->node_count);) {
		/* Downwards, as a child usually comes after its parent. */
		for (uint32_t i = mount->files->kept->node_limit; i-- > 1;)
			dn_node_put_and_forget(mount_node_at(mount, i));
		/* Calls in progress hold the rest. */
		if (mount->node_count == before)
			usleep(1000);
	}
}

void dn_files_mount_remove(struct dn_files *files, uint32_t slot)
{
	struct dn_mount *mount = &files->mounts[slot];

	set_state(mount, DN_MOUNT_LEAVING);
	dn_kernel_connect(files, slot, NULL);
	nodes_release(mount);
	dn_abroad_await(mount);
	if (mount->root) {
		dn_hidden_close(mount);
		dn_node_put(mount->root);
	}
	nodes_forget(mount);
	dn_intents_discard(files, dn_origin_of_mount(slot));
	free(mount->path);
	mount->path = NULL;
	mount->root = NULL;
	mount->layer = NULL;
	set_state(mount, DN_MOUNT_EMPTY);
}

static int root_adopt(struct dn_mount *mount)
{
	struct dn_vnode *root;
	struct dn_node *lower;
	struct dn_attr attr;
	int status = DN_CALL(mount->layer, root, &lower, &attr);

	if (!status && !(status = dn_node_adopt(mount, lower, &attr, NULL, NULL, &root)))
		mount->root = root;
	return status;
}

int dn_files_mount_add(struct dn_files *files, uint32_t slot, const struct dn_mount_spec *spec)
{
	struct dn_mount *mount = &files->mounts[slot];

	if (!spec->resume && mount->node_count)
		dn_files_mount_remove(files, slot);
	mount->layer = spec->layer;
	mount->flags = spec->flags | (spec->layer->read_only ? DN_MOUNT_READ_ONLY : 0);
	mount->dev = dn_mount_has_kernel(mount) ? spec->dev : makedev(NO_FUSE_MAJOR, slot);
	mount->path = strdup(spec->path);
	mount->tag = spec->tag ?: files->kept->tag + slot;
	mount->unlisted = false;
	mount->kernel_awaited = dn_mount_has_kernel(mount);

	int status = mount->path ? root_adopt(mount) : -ENOMEM;

	if (status) {
		dn_files_mount_remove(files, slot);
		return status;
	}
	dn_hidden_open(mount, spec->resume);
	set_state(mount, DN_MOUNT_OPEN);
	return 0;
}

static bool has_handles(struct dn_mount *mount, bool kernel_too)
{
	struct dn_files *files = mount->files;

	for (uint32_t i = 1; i < files->kept->handle_limit; i++) {
		const struct dn_kept_handle *handle = &files->kept->handles[i];

		if (handle->id && (kernel_too || handle->owner != DN_OWNER_KERNEL) &&
		    dn_handle_owned(files, handle) && on_mount(files, handle, mount))
			return true;
	}
	return false;
}

/* Returns whether any of its nodes is pinned. */
static bool withdraw_all(struct dn_mount *mount)
{
	bool pinned = false;

	for (uint32_t i = 1; i < mount->files->kept->node_limit; i++) {
		dn_autoput struct dn_vnode *node = mount_node_at(mount, i);
		DN_EXCLUDE(node);

		if (node) {
			dn_withdraw_record(node);
			pinned = pinned || dn_pins_find(node, false);
		}
	}
	return pinned;
}

int dn_files_mount_close(struct dn_files *files, uint32_t slot, bool force)
{
	struct dn_mount *mount = &files->mounts[slot];

	set_state(mount, DN_MOUNT_CLOSED);
	if (!(withdraw_all(mount) || has_handles(mount, false)) || force)
		return 0;
	set_state(mount, DN_MOUNT_OPEN);
	return -EBUSY;
}

bool dn_files_mount_in_use(struct dn_files *files, uint32_t slot)
{
	return has_handles(&files->mounts[slot], true);
}

void dn_files_mount_reopen(struct dn_files *files, uint32_t slot)
{
	set_state(&files->mounts[slot], DN_MOUNT_OPEN);
}

static size_t entry_write(const struct dn_call *call, const struct dn_mount *mount, void *to,
			  size_t room)
{
	struct dn_mount_entry entry = {
		.size = dn_round_up(sizeof(entry) + strlen(mount->path) + 1, 8),
		.slot = mount->slot,
		.flags = mount->flags,
		.dev_major = major(mount->dev),
		.dev_minor = minor(mount->dev),
		.root = mount->root->id,
	};
	uint64_t bit = dn_identity_bit(call->identity);

	if (entry.size > room)
		return 0;
	if (!dn_mount_has_kernel(mount) ||
	    dn_credentials_read_all(&call->identity->kept->credentials))
		mount->root->kept->reached |= bit;
	if (!(mount->root->kept->reached & bit))
		entry.flags |= DN_MOUNT_UNPROVEN;
	memcpy(to, &entry, sizeof(entry));
	strcpy((char *)to + offsetof(struct dn_mount_entry, path), mount->path);
	return entry.size;
}

ssize_t dn_call_mounts(struct dn_call *call, void *entries, size_t size)
{
	dn_scope_survey(call);

	DN_GUARD(&call->files->lock);
	ssize_t count = 0;
	size_t used = 0;

	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++) {
		const struct dn_mount *mount = &call->files->mounts[slot];
		size_t written = 0;

		if ((mount->state == DN_MOUNT_OPEN || mount->state == DN_MOUNT_CLOSED) &&
		    !mount->unlisted && dn_scope_has(call, mount))
			written = entry_write(call, mount, (char *)entries + used, size - used);
		used += written;
		count += written > 0;
	}
	return count;
}

void dn_kernel_describe(struct dn_files *files, uint32_t slot, struct dn_kernel_mount *described)
{
	const struct dn_mount *mount = &files->mounts[slot];

	*described = (struct dn_kernel_mount){mount->root->id, mount->layer->stable};
}

void dn_kernel_admit(struct dn_call *call)
{
	call->files->mounts[call->mount].root->kept->reached |=
		dn_identities_of(call->files, call->uid);
}
