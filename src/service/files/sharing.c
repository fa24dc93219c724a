#include "service/files/sharing.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "service/files/access.h"
#include "service/files/nodes.h"
#include "service/files/publish.h"

/* For how long a client's notice of an open holds. */
#define NOTICE_NS DN_NS_PER_S

bool dn_sharing_watched(const struct dn_vnode *node, uint32_t events)
{
	const struct dn_kept_node *nodes = node->mount->files->kept->nodes;

	/* A watch on a directory reports on its entries too. Index 0 is never watched. */
	return (node->kept->watched | nodes[node->kept->parent].watched) & events;
}

bool dn_sharing_kernel_reads(const struct dn_vnode *node)
{
	return node->opens.mappable || dn_sharing_watched(node, DN_WATCH_READS);
}

bool dn_sharing_kernel_writes(const struct dn_vnode *node)
{
	return node->opens.loud || node->opens.passing ||
	       (node->opens.kernel && node->kept->kernel_has_pages);
}

bool dn_sharing_kernel_knows_size(const struct dn_vnode *node)
{
	return node->mount->layer->stable && !node->kept->ring_wrote;
}

static void pages_give_up(struct dn_vnode *node)
{
	if (!node->kept->kernel_has_pages)
		return;
	node->kernel_pages_good = false;
	node->kept->kernel_has_pages = false;
}

void dn_sharing_ring_writes(struct dn_vnode *node)
{
	bool known = node->kept->lookups;

	if (node->kept->ring_wrote != known)
		node->kept->ring_wrote = known;
	pages_give_up(node);
}

void dn_sharing_kernel_copies(struct dn_vnode *node)
{
	if (!node->kept->kernel_has_pages)
		node->kept->kernel_has_pages = true;
}

void dn_sharing_count(struct dn_vnode *node, uint32_t flags, int step)
{
	node->opens.all += step;
	if (!S_ISREG(node->kept->type))
		return;
	if (!(flags & DN_HANDLE_KERNEL)) {
		node->opens.ring_writers += (flags & O_ACCMODE) == O_RDONLY ? 0 : step;
		return;
	}
	node->opens.kernel += step;
	node->opens.executing += flags & DN_HANDLE_EXECUTES ? step : 0;
	if (flags & DN_HANDLE_PASSES) {
		node->opens.passing += step;
		node->opens.blind += flags & DN_HANDLE_UNCACHED ? 0 : step;
	}
	if (flags & DN_HANDLE_QUIET)
		return;
	node->opens.loud += step;
	if ((flags & O_ACCMODE) == O_RDWR) {
		node->opens.mappable += step;
		dn_withdraw_record(node);
	}
}

int dn_sharing_kernel_may_open(const struct dn_vnode *node, uint32_t open_flags)
{
	return (open_flags & DN_OPEN_TO_EXECUTE) && node->opens.ring_writers ? -ETXTBSY : 0;
}

static bool noticed(const struct dn_call *call, struct dn_vnode *node)
{
	struct dn_open_notice *notice = &node->notice;

	if (!notice->thread || notice->thread != call->thread || notice->uid != call->uid)
		return false;
	notice->thread = 0;
	return dn_monotonic_ns() < notice->until_ns;
}

uint32_t dn_sharing_kernel_opens(const struct dn_call *call, struct dn_vnode *node,
				 uint32_t open_flags, struct dn_opened *opened)
{
	uint32_t flags = DN_HANDLE_KERNEL | (open_flags & O_ACCMODE);
	bool reads_only = (open_flags & O_ACCMODE) == O_RDONLY;
	bool reads_shared = (open_flags & O_ACCMODE) == O_RDWR && !node->mount->layer->stable;
	bool unsure_of_size = !dn_sharing_kernel_knows_size(node);

	if (open_flags & DN_OPEN_TO_EXECUTE)
		flags |= DN_HANDLE_EXECUTES;
	else if (noticed(call, node))
		flags |= DN_HANDLE_QUIET;
	/* The kernel appends at the size that it knows, and would cache the data there. No reply of
	 * ours is sure to reach it in time, so once the ring has had a hand in the size, its
	 * appends bypass its cache and we choose their place. */
	if ((open_flags & O_APPEND) && !reads_only && unsure_of_size)
		flags |= O_APPEND;
	/* Beside such appends, the size may grow before the kernel has dropped the file's last
	 * page, and a cached read would find zeros there. And it tells another host's write only by
	 * the mtime, which a slow clock there does not move. */
	opened->better_uncached = (reads_only || reads_shared) && unsure_of_size &&
				  S_ISREG(node->kept->type) && !(flags & DN_HANDLE_EXECUTES);
	/* A writer starts afresh, so that old pages do not keep the file from the ring for ever. */
	if (!node->opens.kernel && !reads_only)
		pages_give_up(node);
	opened->keep_pages = node->mount->layer->stable && node->kernel_pages_good;
	return flags;
}

void dn_sharing_kernel_opened(struct dn_vnode *node)
{
	node->kernel_pages_good = true;
}

int dn_call_expect_open(struct dn_call *call, dn_node_id id, uint32_t thread)
{
	dn_autoput struct dn_vnode *node = NULL;
	int status = dn_node_get(call, id, &node);
	DN_EXCLUDE(node);

	if (!status)
		node->notice = (struct dn_open_notice){thread, dn_access_uid(call),
						       dn_monotonic_ns() + NOTICE_NS};
	return status;
}

/* The records of a directory's entries say that they may be read from the cache. */
static void entries_withdraw(struct dn_vnode *dir)
{
	struct dn_files *files = dir->mount->files;

	for (uint32_t i = 1; i < files->kept->node_limit; i++) {
		if (!files->nodes[i].holds || files->kept->nodes[i].parent != (uint32_t)dir->id)
			continue;

		dn_autoput struct dn_vnode *entry = dn_node_at(files, i);
		DN_EXCLUDE(entry);

		if (entry)
			dn_withdraw_record(entry);
	}
}

static int watch_add(struct dn_call *call, struct dn_vnode *node, uint32_t events)
{
	DN_EXCLUDE(node);
	struct dn_attr attr;
	int status = dn_node_attr(node, &attr);

	if (status || (status = dn_access_check(call, node, &attr, DN_MAY_READ)))
		return status;
	/* A watch holds the inode, so the kernel's forgetting it is what ends ours. */
	if (!node->kept->lookups && node != node->mount->root)
		return -ESTALE;
	node->kept->watched |= events;
	dn_withdraw_record(node);
	return 0;
}

int dn_call_watch(struct dn_call *call, dn_node_id id, uint32_t events)
{
	dn_autoput struct dn_vnode *node = NULL;
	int status = dn_node_get(call, id, &node);

	events = DN_WATCH_CHANGES | (events & DN_WATCH_READS);
	if (status || !dn_mount_has_kernel(node->mount) || (status = watch_add(call, node, events)))
		return status;
	if ((events & DN_WATCH_READS) && S_ISDIR(node->kept->type))
		entries_withdraw(node);
	return 0;
}
