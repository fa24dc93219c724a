#include "service/files/abroad.h"

#include <stdlib.h>

#include "common/cleanup.h"
#include "service/files/listing.h"
#include "service/files/losses.h"
#include "service/files/lost_locks.h"
#include "service/files/nodes.h"

/* Shared mounts show their backend's inode numbers, which tell a snapshot's files from the rest. */
uint64_t dn_abroad_scope(const struct dn_mount *mount)
{
	return mount->layer->stable ? mount->slot : DN_MOUNTS_MAX + mount->layer->realm;
}

struct dn_lock_file dn_abroad_file(const struct dn_vnode *node)
{
	return (struct dn_lock_file){dn_abroad_scope(node->mount), node->kept->ino};
}

/* Follows a rename that another client has made within the directory. */
static void name_refresh(struct dn_vnode *dir, const struct dn_vnode *node)
{
	struct dn_listing *listing;

	if (dn_node_bind(dir) || dn_listing_read(dir, &listing))
		return;
	for (size_t i = DN_LISTING_DOTS; i < dn_listing_count(listing); i++) {
		const struct dn_dirent *entry = dn_listing_entry(listing, i);
		dn_autoput struct dn_vnode *child = NULL;
		struct dn_attr attr;

		if (entry->ino == node->kept->ino)
			dn_node_child(dir, entry->name, &child, &attr);
	}
	free(listing);
}

static void path_refresh(struct dn_vnode *node)
{
	dn_node_hold(node);
	while (node) {
		struct dn_vnode *dir = dn_node_parent(node, NULL);

		if (dir)
			name_refresh(dir, node);
		dn_node_put(node);
		node = dir;
	}
}

static int flock_locker_try(struct dn_vnode *node, struct dn_locker **locker)
{
	struct dn_call call = {.files = node->mount->files, .mount = node->mount->slot};
	char path[PATH_MAX];
	bool named = dn_call_path(&call, node->id, path, sizeof(path)) >= 0;

	return DN_NODE_CALL(node, locker_open, true, named ? path : NULL, locker);
}

/* A deleted file is locked within the pool alone: its users check, once they have the lock, that it
 * still has its name, and an error would end them instead. */
static int flock_locker_open(struct dn_vnode *node, struct dn_locker **locker)
{
	struct dn_attr attr;
	int status = flock_locker_try(node, locker);

	if (status != -ENOENT || (status = dn_node_attr(node, &attr)))
		return status;
	if (!attr.nlink)
		return -EOPNOTSUPP;
	path_refresh(node);
	status = flock_locker_try(node, locker);
	return status == -ENOENT ? -ENOLCK : status;
}

static struct dn_envoy *envoy_obtain(struct dn_arbiter *arbiter, const struct dn_claim *claim,
				     struct dn_locker *locker)
{
	DN_GUARD(&arbiter->lock);

	return locker ? dn_envoy_make(arbiter, claim, locker) : dn_envoy_find(arbiter, claim);
}

int dn_abroad_join(struct dn_vnode *node, const struct dn_claim *claim, struct dn_envoy **envoy)
{
	const struct dn_layer *layer = node->mount->layer;
	struct dn_arbiter *arbiter = &node->mount->files->arbiter;
	struct dn_locker *locker;

	*envoy = NULL;
	if (layer->stable || !layer->ops->locker_open ||
	    (*envoy = envoy_obtain(arbiter, claim, NULL)))
		return 0;

	int status = dn_node_bind(node);

	if (!status && claim->owner.kind == DN_LOCK_FLOCK)
		status = flock_locker_open(node, &locker);
	else if (!status)
		status = DN_NODE_CALL(node, locker_open, false, NULL, &locker);
	if (status)
		return status == -EOPNOTSUPP ? 0 : status;
	*envoy = envoy_obtain(arbiter, claim, locker);
	return *envoy ? 0 : -ENOLCK;
}

static bool may_end(const struct dn_claim *claim, const struct dn_claim *unlock)
{
	return claim->handle == unlock->handle ||
	       (unlock->handle && dn_lock_owners_equal(&claim->owner, &unlock->owner));
}

bool dn_abroad_leaving(struct dn_files *files, const struct dn_claim *unlock)
{
	struct dn_arbiter *arbiter = &files->arbiter;
	DN_GUARD(&arbiter->lock);

	for (const struct dn_held *held = dn_claims_of(&arbiter->claims, &unlock->file);
	     held && arbiter->envoys.count; held = held->next) {
		struct dn_envoy *envoy =
			may_end(held->claim, unlock) ? dn_envoy_find(arbiter, held->claim) : NULL;

		if (envoy) {
			dn_loss_set_doubt(files, unlock->handle, true);
			dn_envoy_leave(envoy);
			return true;
		}
	}
	return false;
}

void dn_abroad_left(struct dn_files *files, const struct dn_lock_file *file, dn_handle_id handle)
{
	static const uint32_t kinds[] = {DN_LOCK_POSIX, DN_LOCK_FLOCK};
	bool doubt = dn_loss_in_doubt(files, handle);
	DN_GUARD(&files->arbiter.lock);

	for (size_t i = 0; i < DN_COUNT(kinds); i++) {
		struct dn_envoy *envoy = dn_envoy_find(
			&files->arbiter, &(struct dn_claim){.file = *file, .owner.kind = kinds[i]});

		if (!envoy)
			continue;
		dn_envoy_settle(envoy, doubt);
		dn_envoy_leave(envoy);
	}
	if (doubt)
		dn_loss_set_doubt(files, handle, false);
}

/* Nobody else is served yet, so only envoys run beside this, and they end no claim. */
static void claim_retake(struct dn_files *files, struct dn_held *held)
{
	const struct dn_claim claim = *held->claim;
	dn_autoput struct dn_vnode *node =
		dn_node_find(files, files->kept->handles[(uint32_t)claim.handle].node);
	struct dn_envoy *envoy = NULL;
	int status = node ? dn_abroad_join(node, &claim, &envoy) : 0;

	if (!status && !envoy)
		return;
	dn_handle_lose(files, claim.handle);

	DN_GUARD(&files->arbiter.lock);

	dn_lost_lock_note(&files->arbiter, &claim);
	if (status || dn_envoy_retake(envoy, &claim))
		dn_arbiter_remove(&files->arbiter, held);
	if (envoy)
		dn_envoy_leave(envoy);
}

void dn_abroad_recover(struct dn_files *files)
{
	struct dn_claims *claims = &files->arbiter.claims;

	dn_losses_recover(files);
	for (uint32_t i = 1; i < claims->kept->limit; i++) {
		if (claims->held[i].claim && !dn_claim_is_loss(claims->held[i].claim))
			claim_retake(files, &claims->held[i]);
	}
}

void dn_abroad_await(struct dn_mount *mount)
{
	DN_GUARD(&mount->files->arbiter.lock);

	if (mount->layer)
		dn_envoys_await(&mount->files->arbiter, dn_abroad_scope(mount));
}
