/* A handle is made and closed under its node's exclusive lock. It is used without a lock: its
 * fields are read, and believed if its id is the same afterwards. */
#include "service/files/handles.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/account.h"
#include "common/cleanup.h"
#include "service/files/access.h"
#include "service/files/attrs.h"
#include "service/files/hidden.h"
#include "service/files/intents.h"
#include "service/files/locks.h"
#include "service/files/losses.h"
#include "service/files/lost_locks.h"
#include "service/files/nodes.h"
#include "service/files/passthrough.h"
#include "service/files/pins.h"
#include "service/files/publish.h"
#include "service/files/sharing.h"

uint32_t dn_open_rights(uint32_t flags)
{
	static const uint32_t rights[O_ACCMODE + 1] = {[O_RDONLY] = DN_MAY_READ,
						       [O_WRONLY] = DN_MAY_WRITE,
						       [O_RDWR] = DN_MAY_READ | DN_MAY_WRITE};

	return rights[flags & O_ACCMODE];
}

static uint32_t owner_of(const struct dn_call *call)
{
	return call->identity ? call->identity->slot : DN_OWNER_KERNEL;
}

static struct dn_kept_handle *record_of(struct dn_files *files, dn_handle_id id)
{
	return &files->kept->handles[(uint32_t)id % DN_HANDLES_MAX];
}

dn_node_id dn_handle_node(const struct dn_call *call, dn_handle_id id, uint32_t *flags)
{
	if (!id || (uint32_t)id >= call->files->kept->handle_limit)
		return 0;

	const struct dn_kept_handle *handle = record_of(call->files, id);
	dn_node_id node = handle->node;
	bool usable = handle->owner == owner_of(call) ||
		      (call->identity && (handle->borrowers & dn_identity_bit(call->identity)));

	*flags = handle->flags;
	return handle->id == id && usable ? node : 0;
}

/* Whether the handle's regular file could not be found again after a restart. */
static bool file_is_lost(const struct dn_call *call, dn_node_id id)
{
	dn_autoput struct dn_vnode *node = dn_node_find(call->files, id);

	return node && !node->lower && S_ISREG(node->kept->type) &&
	       node->mount->state == DN_MOUNT_OPEN;
}

int dn_handle_report_loss(const struct dn_call *call, dn_handle_id id)
{
	if (!dn_loss_report(call->files, id))
		return 0;

	dn_autoput struct dn_vnode *node =
		dn_node_find(call->files, record_of(call->files, id)->node);

	if (node && node->mount->state == DN_MOUNT_OPEN)
		dn_lost_lock_report(call, node);
	return -EIO;
}

int dn_file_get(struct dn_call *call, struct dn_file_ref file, uint32_t wanted,
		struct dn_vnode **node, uint32_t *flags)
{
	uint32_t has = O_RDONLY;
	dn_node_id id = file.handle ? dn_handle_node(call, file.handle, &has) : file.node;

	if (!id || (wanted & ~dn_open_rights(has)))
		return -EBADF;
	if ((wanted & DN_MAY_WRITE) && dn_handle_report_loss(call, file.handle))
		return -EIO;

	int status = dn_node_get(call, id, node);

	if (status == -ESTALE && file.handle && file_is_lost(call, id)) {
		dn_handle_lose(call->files, file.handle);
		status = -EIO;
	}
	if (flags)
		*flags = has;
	if (status || file.handle || !call->identity ||
	    ((*node)->kept->readers & dn_identity_bit(call->identity)))
		return status;
	dn_node_put(*node);
	*node = NULL;
	return -EBADF;
}

bool dn_handle_owned(const struct dn_files *files, const struct dn_kept_handle *handle)
{
	uint32_t owner = handle->owner, session = handle->session;

	if (owner >= DN_OWNER_KERNEL)
		return owner == DN_OWNER_KERNEL;

	const struct dn_kept_identity *identity = &files->kept->identities[owner];

	return session && identity->used && dn_session_slot(session) < DN_SESSIONS_MAX &&
	       identity->sessions[dn_session_slot(session)].id == session;
}

void dn_handles_restore(struct dn_files *files)
{
	for (uint32_t i = 1; i < files->kept->handle_limit; i++) {
		struct dn_kept_handle *handle = &files->kept->handles[i];
		struct dn_vnode *node = handle->id ? dn_node_find(files, handle->node) : NULL;

		if (!node) {
			handle->id = 0;
			continue;
		}
		dn_slots_mark(&files->handle_slots, i);
		files->handle_count++;
		dn_sharing_count(node, handle->flags, 1);
		if (handle->grant)
			dn_grant_hold(&files->backings, node->grant = handle->grant);
	}
}

/* The table's lock orders this against the end of the session, and of the mount. */
static int record_create(struct dn_call *call, struct dn_vnode *node, uint32_t flags,
			 uint32_t grant)
{
	struct dn_files *files = call->files;
	DN_GUARD(&files->lock);
	uint32_t index = dn_slots_take(&files->handle_slots);
	struct dn_kept_handle *handle = &files->kept->handles[index];

	if (!index)
		return -ENFILE;
	handle->node = node->id;
	handle->flags = flags;
	handle->owner = owner_of(call);
	handle->session = call->session;
	handle->grant = grant;
	handle->borrowers = 0;
	handle->loss = 0;
	if (call->identity &&
	    (!dn_handle_owned(files, handle) || node->mount->state == DN_MOUNT_LEAVING)) {
		dn_slots_give(&files->handle_slots, index);
		return -ESTALE;
	}
	if (index >= files->kept->handle_limit)
		files->kept->handle_limit = index + 1;
	call->intent->handle = (dn_handle_id)dn_next_generation(files) << 32 | index;
	handle->description = call->intent->handle;
	handle->id = call->intent->handle;
	files->handle_count++;
	return 0;
}

static void handle_close(struct dn_vnode *node, dn_handle_id id)
{
	struct dn_files *files = node->mount->files;
	struct dn_kept_handle *handle = record_of(files, id);

	if (handle->id != id)
		return;

	bool kernel = handle->owner == DN_OWNER_KERNEL;
	uint32_t grant = handle->grant;

	if (kernel && !(handle->flags & DN_HANDLE_UNCACHED))
		dn_sharing_kernel_opened(node);
	dn_sharing_count(node, handle->flags, -1);

	pthread_mutex_lock(&files->lock);
	handle->id = 0;
	files->handle_count--;
	dn_slots_give(&files->handle_slots, (uint32_t)id);
	pthread_mutex_unlock(&files->lock);

	if (grant)
		dn_grant_put(&files->backings, grant);
	dn_locks_handle_closed(node, id, kernel);
	dn_hidden_release(node);
	if (!node->opens.all && node->lower)
		DN_NODE_CALL(node, idle);
	dn_node_put(node);
}

static int handle_make(struct dn_call *call, struct dn_vnode *node, uint32_t *flags)
{
	uint32_t grant = call->identity ? 0 : dn_passthrough_choose(call, node, flags);
	int status = record_create(call, node, *flags, grant);

	if (status && grant)
		dn_grant_put(&call->files->backings, grant);
	if (status)
		return status;
	dn_node_hold(node);
	dn_sharing_count(node, *flags, 1);
	return 0;
}

static int handle_open(struct dn_call *call, struct dn_vnode *node, uint32_t open_flags,
		       struct dn_opened *opened)
{
	uint32_t flags = 0;

	if (!call->intent)
		dn_intent_end(dn_intent_prepare(call, DN_INTENT_OPEN), 0);
	opened->keep_pages = opened->better_uncached = false;
	if (dn_handle_node(call, call->intent->handle, &flags) != node->id) {
		flags = call->identity ? open_flags & O_ACCMODE
				       : dn_sharing_kernel_opens(call, node, open_flags, opened);

		int status = handle_make(call, node, &flags);

		if (status)
			return status;
	}
	opened->handle = call->intent->handle;
	opened->uncached = flags & (O_APPEND | DN_HANDLE_UNCACHED);
	opened->backing =
		flags & DN_HANDLE_PASSES ? dn_grant_id(&call->files->backings, node->grant) : 0;
	/* These may be opens of a first inode. What we know of pages is about the second's. */
	if (flags & (DN_HANDLE_PASSES | DN_HANDLE_UNCACHED))
		opened->keep_pages = opened->better_uncached = false;
	return 0;
}

int dn_handle_open_entry(struct dn_call *call, struct dn_vnode *node, uint32_t flags,
			 struct dn_opened *opened)
{
	int status = dn_publish_entry(call, node, &opened->info);

	if (!status && (status = handle_open(call, node, flags, opened)) && !call->identity)
		dn_kernel_forget(call, node->id, 1);
	return status;
}

static void close_by_id(struct dn_files *files, dn_handle_id id, dn_node_id node_id)
{
	dn_autoput struct dn_vnode *node = dn_node_find(files, node_id);
	DN_EXCLUDE(node);

	if (!node)
		return;
	dn_account_switch(dn_account_of_slot(node->mount->slot));
	handle_close(node, id);
}

void dn_handles_close_if(struct dn_files *files,
			 bool (*doomed)(struct dn_files *files, const struct dn_kept_handle *handle,
					const void *context),
			 const void *context)
{
	dn_account callers = dn_account_current();

	/* Any handle that was being made as its owner went is in place once the lock is free. */
	pthread_mutex_lock(&files->lock);
	uint32_t limit = files->handle_count ? files->kept->handle_limit : 0;
	pthread_mutex_unlock(&files->lock);

	for (uint32_t i = 1; i < limit; i++) {
		const struct dn_kept_handle *handle = &files->kept->handles[i];
		dn_handle_id id = handle->id;

		if (id && doomed(files, handle, context))
			close_by_id(files, id, handle->node);
	}
	dn_account_switch(callers);
}

/* A close that finds nothing is one that a dead service has already carried out. */
int dn_call_close(struct dn_call *call, dn_handle_id handle)
{
	uint32_t flags = 0;
	dn_node_id node = dn_handle_node(call, handle, &flags);

	if (node && call->identity && (flags & DN_HANDLE_KERNEL))
		return -EBADF;

	int status = node && call->identity ? dn_locks_handle_closing(call, handle) : 0;

	close_by_id(call->files, handle, node);
	return status;
}

void dn_call_unpin(struct dn_call *call)
{
	dn_pins_reported(call->identity, call->session);
	dn_hidden_sweep(call->files);
}

static int open_check(struct dn_call *call, struct dn_vnode *node, uint32_t flags)
{
	uint32_t type = node->kept->type, wanted = dn_open_rights(flags);
	struct dn_attr attr;
	int status;

	if (!wanted)
		wanted = DN_MAY_READ | DN_MAY_WRITE;
	if (flags & O_TRUNC)
		wanted |= DN_MAY_WRITE;
	if ((flags & O_DIRECTORY) && !S_ISDIR(type))
		return -ENOTDIR;
	if (S_ISLNK(type))
		return -ELOOP;
	if (S_ISDIR(type) && (wanted & DN_MAY_WRITE))
		return -EISDIR;
	if (!S_ISDIR(type) && !S_ISREG(type))
		return dn_mount_has_kernel(node->mount) ? DN_HAND_OVER : -ENXIO;
	if ((status = dn_node_attr(node, &attr)) ||
	    (status = dn_access_check(call, node, &attr, wanted)) ||
	    ((flags & O_NOATIME) && (status = dn_access_check_owner(call, &attr))))
		return status;
	/* The kernel knows whether an execution still forbids writing, and reports to watchers; and
	 * only it can be sent to another inode. */
	if (dn_sharing_watched(node, DN_WATCH_READS) ||
	    ((wanted & DN_MAY_WRITE) && (node->opens.executing || node->opens.passing ||
					 dn_sharing_watched(node, DN_WATCH_CHANGES))))
		return DN_HAND_OVER;
	/* It lost its last name since the client's walk. */
	return node->kept->fate == DN_NODE_LINKED ? 0 : -ESTALE;
}

static int open_prepare(struct dn_call *call, struct dn_vnode *node, uint32_t flags)
{
	int status;

	if (!call->identity) {
		status = dn_sharing_kernel_may_open(node, flags);
		return status ? status : dn_passthrough_may_open(call, node, flags);
	}
	status = open_check(call, node, flags);
	return !status && (flags & O_TRUNC) ? dn_attrs_truncate(call, node) : status;
}

static int open_node(struct dn_call *call, struct dn_vnode *node, uint32_t flags,
		     struct dn_opened *opened)
{
	DN_EXCLUDE(node);
	int status = dn_intent_replay(call) ? 0 : open_prepare(call, node, flags);

	if (!status && call->identity)
		status = dn_publish(call, node, 0, &opened->info);
	return status ? status : handle_open(call, node, flags, opened);
}

int dn_call_open(struct dn_call *call, dn_node_id id, uint32_t flags, struct dn_opened *opened)
{
	dn_autoput struct dn_vnode *node = NULL;
	int status = dn_node_get(call, id, &node);

	if (!status && !call->identity && (flags & O_ACCMODE) != O_RDONLY)
		dn_passthrough_await(node);
	if (status || (status = open_node(call, node, flags, opened)) != -ETXTBSY ||
	    !call->files->settle)
		return status;
	/* One that has come back by the first inode would only be turned away again. */
	if (call->by_first_inode && node->kept->renewed)
		return status;
	call->files->settle(call->files->settle_context);
	return open_node(call, node, flags, opened);
}

int dn_call_dup(struct dn_call *call, struct dn_file_ref file, dn_handle_id *copy)
{
	dn_autoput struct dn_vnode *node = NULL;
	struct dn_opened opened = {0};
	uint32_t flags;
	int status = dn_file_get(call, file, 0, &node, &flags);

	if (status)
		return status;

	DN_EXCLUDE(node);

	dn_intent_replay(call);
	status = handle_open(call, node, flags, &opened);
	if (!status && dn_handle_node(call, file.handle, &flags))
		record_of(call->files, opened.handle)->description =
			record_of(call->files, file.handle)->description;
	*copy = opened.handle;
	return status;
}

/* Clears and sets flags of one of the kernel's handles, whose node's lock is held exclusively. */
static void handle_change(struct dn_vnode *node, struct dn_kept_handle *handle, uint32_t clear,
			  uint32_t set)
{
	dn_sharing_count(node, handle->flags, -1);
	handle->flags = (handle->flags & ~clear) | set;
	dn_sharing_count(node, handle->flags, 1);
}

int dn_kernel_lend(struct dn_call *call, dn_handle_id id, bool quiet, dn_node_id *node_id)
{
	dn_autoput struct dn_vnode *node = NULL;
	int status = dn_file_get(call, (struct dn_file_ref){.handle = id}, 0, &node, NULL);

	if (status)
		return status;

	DN_EXCLUDE(node);
	struct dn_kept_handle *handle = record_of(call->files, id);
	uint64_t borrowers = dn_identities_of(call->files, call->uid);

	if (!(handle->flags & DN_HANDLE_UNCACHED))
		dn_sharing_kernel_opened(node);
	if (quiet && !(handle->flags & DN_HANDLE_ANNOUNCED))
		handle_change(node, handle, 0, DN_HANDLE_QUIET);
	handle->borrowers |= borrowers;
	node->kept->reached |= borrowers;
	*node_id = node->id;
	return 0;
}

int dn_kernel_announce(struct dn_call *call, dn_handle_id id)
{
	dn_autoput struct dn_vnode *node = NULL;
	int status = dn_file_get(call, (struct dn_file_ref){.handle = id}, 0, &node, NULL);
	DN_EXCLUDE(node);

	if (!status)
		handle_change(node, record_of(call->files, id), DN_HANDLE_QUIET,
			      DN_HANDLE_ANNOUNCED);
	return status;
}
