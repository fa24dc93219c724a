/* Attributes, sizes and holes. A node's attributes are the truth; the backend follows.
 *
 * A change that takes bytes away from the backend is made there first, with the node excluded, so
 * that no fetch can bring them back and no sending can put them back. All others are written back.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "libservices/cache/state.h"

/* Every backend takes files this large: it is CephFS's default limit. */
#define SURE_SIZE_BYTES (1024 * DN_GIB)
#define TARGET_KEPT_MAX 512

void cache_getattr(struct node *node, struct dn_attr *attr)
{
	DN_GUARD(&node->file.lock);

	*attr = node->attr;
}

void cache_ctime_move(struct node *node)
{
	node->attr.ctime = dn_wall_time();
	node->was_changed = true;
	if (node->record)
		cache_record_update(node, 0);
}

/* With the node excluded. */
static int size_set(struct node *node, uint64_t size)
{
	uint64_t old_size = node->attr.size;

	if (size < node->lower_size || size > dn_max(SURE_SIZE_BYTES, old_size)) {
		/* Or our successor would restore the old size, with zeros for what had gone. */
		if (size < old_size)
			cache_record_cut(node, size);
		node_unlock(node);

		int status = LOWER(node, setattr, &(struct dn_attr){.size = size}, DN_SET_SIZE);

		node_lock(node);
		if (status < 0) {
			cache_record_cut(node, LEDGER_NO_CUT);
			return status;
		}
		node->lower_size = size;
		cache_xattrs_sent(node, DN_SET_SIZE);
	}
	node->attr.size = size;
	node->attr.blocks = dn_min(node->attr.blocks, dn_round_up(size, DN_PAGE_BYTES) / 512);
	node->attr.mtime = node->attr.ctime = dn_wall_time();
	cache_record_update(node, DN_SET_MTIME | (size > node->lower_size ? DN_SET_SIZE : 0));
	cache_record_cut(node, LEDGER_NO_CUT);
	cache_file_erase(&node->cache->pool, &node->file, size,
			 dn_round_up(old_size, DN_PAGE_BYTES));
	return 0;
}

int cache_size_vet(struct node *node, uint64_t size)
{
	if (dn_likely(size <= SURE_SIZE_BYTES))
		return 0;

	DN_GUARD(&node->file.lock);

	if (size <= node->attr.size)
		return 0;

	int status = cache_node_exclude(node);

	if (status < 0)
		return status;
	if (size > node->attr.size)
		status = size_set(node, size);
	cache_node_admit(node);
	return status;
}

static void fields_set(struct node *node, const struct dn_attr *attr, uint32_t fields)
{
	if (fields & DN_SET_MODE)
		node->attr.mode = node->type | (attr->mode & ALLPERMS);
	if (fields & DN_SET_UID)
		node->attr.uid = attr->uid;
	if (fields & DN_SET_GID)
		node->attr.gid = attr->gid;
	if (fields & DN_SET_ATIME)
		node->attr.atime = attr->atime;
	if (fields & DN_SET_MTIME)
		node->attr.mtime = attr->mtime;
	node->attr.ctime = dn_wall_time();
	cache_record_update(node, fields & ~DN_SET_SIZE);
}

int cache_setattr(struct node *node, const struct dn_attr *attr, uint32_t fields)
{
	bool resizes = fields & DN_SET_SIZE;
	int status = 0;

	if (resizes && attr->size > INT64_MAX)
		return -EFBIG;
	/* Not every backend has these, and a refusal must come now. */
	if (S_ISLNK(node->type) && fields & DN_SET_MODE)
		status = LOWER(node, setattr, attr, DN_SET_MODE);
	if (status < 0)
		return status;

	DN_GUARD(&node->file.lock);

	status = resizes ? cache_node_exclude(node) : cache_record_open(node);
	if (status < 0)
		return status;
	if (resizes)
		status = size_set(node, attr->size);
	if (!status)
		fields_set(node, attr, fields);
	if (resizes)
		cache_node_admit(node);
	return status;
}

/* With the node excluded. */
static int space_change(struct node *node, int mode, uint64_t offset, uint64_t size)
{
	struct dn_attr lower;

	node->held = true;
	node_unlock(node);

	int status = LOWER(node, fallocate, mode, offset, size);
	bool measured = !status && !LOWER(node, getattr, &lower);

	node_lock(node);
	if (status < 0)
		return status;
	if (mode & FALLOC_FL_PUNCH_HOLE) {
		/* The pages that go may be the ones that would have extended the backend's file. */
		cache_record_update(node, node->attr.size > node->lower_size ? DN_SET_SIZE : 0);
		cache_file_erase(&node->cache->pool, &node->file, offset, offset + size);
	} else if (!(mode & FALLOC_FL_KEEP_SIZE)) {
		node->attr.size = dn_max(node->attr.size, offset + size);
		node->lower_size = dn_max(node->lower_size, offset + size);
	}
	if (measured)
		node->attr.blocks = dn_max(lower.blocks, node->file.dirty ? node->attr.blocks : 0);
	node->attr.ctime = dn_wall_time();
	if (mode != FALLOC_FL_KEEP_SIZE)
		node->attr.mtime = node->attr.ctime;
	cache_record_update(node, DN_SET_MTIME);
	cache_xattrs_sent(node, DN_SET_SIZE);
	return 0;
}

int cache_fallocate(struct node *node, int mode, uint64_t offset, uint64_t size)
{
	if (mode && mode != FALLOC_FL_KEEP_SIZE &&
	    mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
		return -EOPNOTSUPP;
	if (!size)
		return -EINVAL;
	if (offset > INT64_MAX || size > INT64_MAX - offset)
		return -EFBIG;

	DN_GUARD(&node->file.lock);

	int status = cache_node_exclude(node);

	if (status < 0)
		return status;
	status = space_change(node, mode, offset, size);
	cache_node_admit(node);
	return status;
}

int64_t cache_seek(struct node *node, uint64_t offset, int whence)
{
	node_lock(node);

	uint64_t size = node->attr.size;
	bool differs = !node->lower || node->file.dirty || node->lower_size != size ||
		       node->unsent_fields & DN_SET_SIZE || node->sending;

	node_unlock(node);
	if (!differs)
		return LOWER(node, seek, offset, whence);
	/* The backend does not know where the holes are now, so report none. */
	if (offset >= size)
		return -ENXIO;
	return (int64_t)(whence == SEEK_DATA ? offset : size);
}

ssize_t cache_readlink(struct node *node, char *target, size_t size)
{
	char fetched[PATH_MAX + 1];

	DN_GUARD(&node->file.lock);
	const char *known = node->target;

	if (!known) {
		node_unlock(node);

		ssize_t length = LOWER(node, readlink, fetched, PATH_MAX);

		node_lock(node);
		if (length < 0)
			return length;
		fetched[length] = '\0';
		known = fetched;
		if (!node->target && length <= TARGET_KEPT_MAX)
			node->target = strdup(fetched);
	}
	size = strnlen(known, size);
	memcpy(target, known, size);
	return (ssize_t)size;
}
