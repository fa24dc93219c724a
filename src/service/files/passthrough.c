#include "service/files/passthrough.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "service/files/access.h"
#include "service/files/nodes.h"

/* A loader has a library open for microseconds, and we hear of a close a moment late. */
#define BLIND_WAIT_MS 2000

struct source {
	struct dn_backing_source file;
	struct dn_vnode *node;
	struct dn_audience audience;
};

static ssize_t source_read(const struct dn_backing_source *file, void *buffer, size_t size,
			   uint64_t offset)
{
	const struct source *source = DN_CONTAINER(file, struct source, file);

	return DN_NODE_CALL(source->node, read, buffer, size, offset, source->audience);
}

/* libc.so.6, a plugin.so, and the loader's ld.so.cache, which it maps too. */
static bool named_as_library(struct dn_vnode *node)
{
	char name[NAME_MAX + 1] = "";

	dn_node_put(dn_node_parent(node, name));

	const char *suffix = strstr(name, ".so");

	return suffix && (!suffix[3] || suffix[3] == '.');
}

static bool is_program(const struct source *source, uint32_t mode)
{
	char magic[SELFMAG];

	return named_as_library(source->node) ||
	       ((mode & (S_IXUSR | S_IXGRP | S_IXOTH)) &&
		source_read(&source->file, magic, SELFMAG, 0) == SELFMAG &&
		!memcmp(magic, ELFMAG, SELFMAG));
}

static uint32_t grant_seek(const struct dn_call *call, struct dn_vnode *node, bool executes)
{
	struct dn_files *files = call->files;
	struct dn_source where = {0};
	struct dn_attr attr;

	if (files->passthrough_bytes && node->mount->layer->ops->locate)
		DN_NODE_CALL(node, locate, 0, &where);
	if (!where.immutable || dn_node_attr(node, &attr) || !attr.size ||
	    attr.size > files->passthrough_bytes)
		return 0;

	const struct source source = {{where.key, attr.size, call->mount, source_read},
				      node,
				      dn_access_audience(call, node, true)};

	return executes || is_program(&source, attr.mode)
		       ? dn_backings_grant(&files->backings, &source.file)
		       : 0;
}

static bool is_blind(const struct dn_call *call, uint32_t grant, uint32_t flags)
{
	struct dn_files *files = call->files;
	struct dn_linkage linkage = dn_grant_linkage(&files->backings, grant);

	if (flags & DN_HANDLE_EXECUTES) {
		dn_loaders_execute(&files->loaders, call->mount, call->thread, &linkage);
		return true;
	}
	return linkage.name &&
	       dn_loaders_open(&files->loaders, call->mount, call->thread, &linkage);
}

uint32_t dn_passthrough_choose(const struct dn_call *call, struct dn_vnode *node, uint32_t *flags)
{
	bool renewed = node->kept->renewed;
	uint32_t grant = 0;

	if (!S_ISREG(node->kept->type) || (renewed && !call->by_first_inode))
		return 0;
	if (renewed)
		*flags |= DN_HANDLE_UNCACHED;
	if (node->opens.passing)
		dn_grant_hold(&call->files->backings, grant = node->grant);
	else if (!renewed && (*flags & O_ACCMODE) == O_RDONLY && !node->opens.kernel &&
		 !node->opens.ring_writers)
		grant = grant_seek(call, node, *flags & DN_HANDLE_EXECUTES);
	if (!grant)
		return 0;
	node->grant = grant;
	*flags |= DN_HANDLE_PASSES;
	if (renewed || !is_blind(call, grant, *flags))
		*flags |= DN_HANDLE_UNCACHED;
	return grant;
}

static bool has_blind_opens(struct dn_vnode *node)
{
	DN_SHARE(node);

	return node->opens.blind;
}

void dn_passthrough_await(struct dn_vnode *node)
{
	for (int waited_ms = 0; waited_ms < BLIND_WAIT_MS && has_blind_opens(node); waited_ms++)
		usleep(1000);
}

static void turn_away(const struct dn_call *call, const struct dn_vnode *node)
{
	struct dn_detours *detours = &call->files->detours;
	DN_GUARD(&call->files->lock);

	detours->all[detours->count++ % DN_COUNT(detours->all)] =
		(struct dn_detour){node->id, call->thread};
}

/* From here on neither inode may keep attributes, as the kernel sees a change to only one. */
static int first_inode_retire(const struct dn_call *call, struct dn_vnode *node)
{
	struct dn_mount *mount = node->mount;
	DN_GUARD(&mount->kernel_lock);

	node->kept->renewed = true;
	turn_away(call, node);
	if (mount->kernel)
		mount->kernel->drop_attrs(mount->kernel, node->id);
	return -ESTALE;
}

/* A thread that comes back by the first inode has no name to look up: it is going through
 * /proc/self/fd, or through a mount of this one file. */
static bool has_come_back(const struct dn_call *call, struct dn_vnode *node)
{
	struct dn_detours *detours = &call->files->detours;

	if (!node->kept->renewed || !call->thread)
		return false;

	DN_GUARD(&call->files->lock);

	for (size_t i = 0; i < dn_min(detours->count, DN_COUNT(detours->all)); i++) {
		if (detours->all[i].node == node->id && detours->all[i].thread == call->thread) {
			detours->all[i].node = 0;
			return call->by_first_inode;
		}
	}
	return false;
}

int dn_passthrough_may_change(const struct dn_call *call, struct dn_vnode *node)
{
	if (has_come_back(call, node))
		return -ETXTBSY;
	if (node->kept->renewed)
		return call->by_first_inode ? first_inode_retire(call, node) : 0;
	if (node->opens.blind)
		return -ETXTBSY;
	return node->opens.passing ? first_inode_retire(call, node) : 0;
}

int dn_passthrough_may_open(const struct dn_call *call, struct dn_vnode *node, uint32_t open_flags)
{
	if ((open_flags & O_ACCMODE) != O_RDONLY)
		return dn_passthrough_may_change(call, node);
	if (!node->kept->renewed)
		return 0;
	/* It can be read so, but an execution would map the old bytes. */
	if (has_come_back(call, node))
		return open_flags & DN_OPEN_TO_EXECUTE ? -ETXTBSY : 0;
	return call->by_first_inode ? first_inode_retire(call, node) : 0;
}

void dn_files_passthrough_enable(struct dn_files *files, struct dn_lender *lender,
				 uint64_t file_bytes_max)
{
	files->passthrough_bytes = file_bytes_max;
	dn_backings_enable(&files->backings, lender);
}

void dn_files_note_cached(struct dn_files *files, const struct dn_source *source, uint64_t size)
{
	if (source->immutable && size <= files->passthrough_bytes)
		dn_backings_note_cached(&files->backings, source->key, size);
}
