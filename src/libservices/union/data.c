/* A file's bytes, which may lie in its origin, in its copy, or block by block in either.
 *
 * A block lies wholly in one of them, so that clients can read it from the cache: a change copies
 * the rest of its first and last blocks, and a file grows only once its last block is copied.
 * The copy always has the file's size.
 */
#include <fcntl.h>
#include <unistd.h>

#include "libservices/union/internal.h"

/* Bounds what has to be read again after a crash. */
#define UNSETTLED_BLOCKS_MAX 4096

/* A write, or with data NULL an fallocate() that leaves zeros. */
struct edit {
	const char *data;
	uint64_t offset, end;
	int mode;
	struct dn_audience audience;
};

/* What one clone has written is not for the whole pool. */
static struct dn_audience own(struct dn_audience audience)
{
	return (struct dn_audience){audience.uid, false};
}

static uint64_t block_start(uint64_t offset)
{
	return offset / DN_BLOCK_BYTES * DN_BLOCK_BYTES;
}

static bool in_origin(const struct union_node *node, uint64_t offset)
{
	return union_blocks_any(node, offset, offset + 1, UNION_IN_ORIGIN);
}

/* Reads from one block that a crash left incomplete, and returns how much. */
static ssize_t read_patched(struct union_fs *fs, struct union_node *node, char *buffer, size_t size,
			    uint64_t offset, struct dn_audience audience)
{
	union_autofree char *block = union_scoped_alloc(DN_BLOCK_BYTES);
	size_t skip = offset % DN_BLOCK_BYTES;
	int status =
		block ? union_blocks_recover(fs, node, offset - skip, block, audience) : -ENOMEM;

	if (status < 0)
		return status;
	size = dn_min(size, DN_BLOCK_BYTES - skip);
	memcpy(buffer, block + skip, size);
	return size;
}

static ssize_t read_run(struct union_fs *fs, struct union_node *node, char *buffer, size_t size,
			uint64_t offset, struct dn_audience audience)
{
	const struct union_ref *origin = &node->origin->top.ref;
	uint64_t end = offset + size;
	enum union_block_state state = union_blocks_run(node, offset, &end);
	int status;

	size = end - offset;
	if (state == UNION_UNSETTLED && node->blocks.trust != UNION_SOUND)
		return read_patched(fs, node, buffer, size, offset, audience);
	if (state != UNION_IN_ORIGIN)
		return UPPER(fs, read, node->upper, buffer, size, offset, own(audience));
	status = union_io_read(origin->layer, origin->node, buffer, size, offset, audience);
	return status ? status : (ssize_t)size;
}

static ssize_t read_blocks(struct union_fs *fs, struct union_node *node, char *buffer, size_t size,
			   uint64_t offset, struct dn_audience audience)
{
	size_t done = 0;

	while (done < size) {
		bool last = offset + done >= node->record.limit;
		ssize_t got =
			read_run(fs, node, buffer + done, size - done, offset + done, audience);

		if (got < 0 || (!got && !last))
			return got ? got : -EIO;
		done += got;
		if (last)
			break;
	}
	return done;
}

ssize_t union_read(struct dn_layer *self, struct dn_node *file, void *buffer, size_t size,
		   uint64_t offset, struct dn_audience audience)
{
	struct union_fs *fs = union_of(self);
	struct union_node *node = union_node_of(file);

	if (node->plain)
		return UPPER(fs, read, node->upper, buffer, size, offset, own(audience));
	if (!node->upper)
		return LOWER(node->origin, read, buffer, size, offset, audience);
	{
		UNION_SHARED(node);

		if (node->blocks.trust != UNION_UNVERIFIED)
			return read_blocks(fs, node, buffer, size, offset, audience);
	}
	UNION_EXCLUSIVE(node);
	/* If it fails, each read makes good what is missing. */
	union_blocks_verify(fs, node, audience);
	return read_blocks(fs, node, buffer, size, offset, audience);
}

/* Copies the block that holds offset, if it is still the origin's. The caller then marks it. */
static int copy_block(struct union_fs *fs, struct union_node *node, uint64_t offset,
		      struct dn_audience audience)
{
	const struct union_ref *origin = &node->origin->top.ref;
	uint64_t start = block_start(offset);
	union_autofree char *block = NULL;
	size_t size;
	int status;

	if (!in_origin(node, start))
		return 0;
	size = dn_min(DN_BLOCK_BYTES, node->record.limit - start);
	if (!(block = union_scoped_alloc(size)))
		return -ENOMEM;
	status = union_io_read(origin->layer, origin->node, block, size, start, audience);
	return status ? status
		      : union_io_write(fs->upper, node->upper, block, size, start, own(audience));
}

static bool ready_to_grow(const struct union_node *node)
{
	return !node->record_stale && !in_origin(node, block_start(node->record.limit));
}

static int prepare_growth(struct union_fs *fs, struct union_node *node, struct dn_audience audience)
{
	uint64_t limit = node->record.limit;
	int status = union_record_refresh(fs, node);

	if (status || (status = copy_block(fs, node, limit, audience)))
		return status;
	return union_blocks_touch(fs, node, block_start(limit), limit, false);
}

/* Whether the edit may leave nothing but zeros in a page that the origin could stand in for. */
static bool leaves_zeros(const struct union_node *node, const struct edit *edit)
{
	uint64_t end = dn_min(edit->end, node->record.limit);

	for (uint64_t at = edit->offset, next; at < end; at = next) {
		next = dn_min(end, dn_round_up(at + 1, DN_PAGE_BYTES));
		if (!union_blocks_any(node, at, next, UNION_IN_COPY) &&
		    (!edit->data || union_is_zero(edit->data + (at - edit->offset), next - at)))
			return true;
	}
	return false;
}

static ssize_t apply(struct union_fs *fs, struct union_node *node, const struct edit *edit)
{
	uint64_t size = edit->end - edit->offset;
	int status;

	if (edit->data)
		return UPPER(fs, write, node->upper, edit->data, size, edit->offset,
			     own(edit->audience));
	status = UPPER(fs, fallocate, node->upper, edit->mode, edit->offset, size);
	return status ? status : (ssize_t)size;
}

static bool needs_no_accounts(const struct union_node *node, const struct edit *edit)
{
	return node->upper && node->blocks.trust == UNION_SOUND &&
	       (edit->end <= node->record.limit || ready_to_grow(node)) &&
	       !union_blocks_any(node, edit->offset, edit->end, UNION_IN_ORIGIN) &&
	       !leaves_zeros(node, edit);
}

static int copy_edges(struct union_fs *fs, struct union_node *node, const struct edit *edit)
{
	bool head = edit->offset % DN_BLOCK_BYTES;
	bool tail = edit->end % DN_BLOCK_BYTES && edit->end < node->record.limit;
	int status = head ? copy_block(fs, node, edit->offset, edit->audience) : 0;

	if (status || !tail || (head && block_start(edit->offset) == block_start(edit->end)))
		return status;
	return copy_block(fs, node, edit->end, edit->audience);
}

static int prepare_edit(struct union_fs *fs, struct union_node *node, const struct edit *edit)
{
	int status = union_copy_up_file(fs, node);

	if (!status)
		status = union_blocks_verify(fs, node, edit->audience);
	if (!status && edit->end > node->record.limit)
		status = prepare_growth(fs, node, edit->audience);
	/* Were we killed after the zeros, earlier writes to their pages would seem never made. */
	if (!status && (node->blocks.unsettled_count > UNSETTLED_BLOCKS_MAX ||
			(union_blocks_any(node, edit->offset, edit->end, UNION_UNSETTLED) &&
			 leaves_zeros(node, edit))))
		status = union_blocks_settle(fs, node);
	return status ? status : copy_edges(fs, node, edit);
}

static ssize_t edit_blocks(struct union_fs *fs, struct union_node *node, const struct edit *edit)
{
	int status = prepare_edit(fs, node, edit);
	ssize_t done = status ? status : apply(fs, node, edit);
	uint64_t end = edit->offset + done;
	bool zeros;

	if (done <= 0)
		return done;
	/* A short write counts only as far as the blocks that it completed. */
	if (end < edit->end && in_origin(node, end) && (end = block_start(end)) <= edit->offset)
		return -ENOSPC;
	zeros = leaves_zeros(node, edit);
	status = union_blocks_touch(fs, node, edit->offset, end, zeros);
	if (!status && zeros)
		status = union_blocks_settle(fs, node);
	return status ? status : (ssize_t)(end - edit->offset);
}

static ssize_t edit_file(struct union_fs *fs, struct union_node *node, const struct edit *edit)
{
	if (edit->end > INT64_MAX || edit->end < edit->offset)
		return -EFBIG;
	{
		UNION_SHARED(node);

		if (needs_no_accounts(node, edit))
			return apply(fs, node, edit);
	}
	UNION_EXCLUSIVE(node);
	return edit_blocks(fs, node, edit);
}

ssize_t union_write(struct dn_layer *self, struct dn_node *file, const void *buffer, size_t size,
		    uint64_t offset, struct dn_audience audience)
{
	struct union_fs *fs = union_of(self);
	struct union_node *node = union_node_of(file);

	if (self->read_only)
		return -EROFS;
	if (node->plain)
		return UPPER(fs, write, node->upper, buffer, size, offset, own(audience));
	if (!size)
		return 0;
	return edit_file(fs, node, &(struct edit){buffer, offset, offset + size, 0, audience});
}

static int allocate(struct union_fs *fs, struct union_node *node, const struct edit *edit)
{
	UNION_EXCLUSIVE(node);
	int status = union_copy_up_file(fs, node);

	if (!status && !(edit->mode & FALLOC_FL_KEEP_SIZE) && edit->end > node->record.limit)
		status = prepare_growth(fs, node, edit->audience);
	return status ? status
		      : UPPER(fs, fallocate, node->upper, edit->mode, edit->offset,
			      edit->end - edit->offset);
}

int union_fallocate(struct dn_layer *self, struct dn_node *file, int mode, uint64_t offset,
		    uint64_t size)
{
	struct union_fs *fs = union_of(self);
	struct union_node *node = union_node_of(file);
	struct edit edit = {NULL, offset, offset + size, mode, DN_AUDIENCE_PRIVATE};
	int action = mode & ~FALLOC_FL_KEEP_SIZE;
	ssize_t done;

	if (self->read_only)
		return -EROFS;
	if (!size)
		return -EINVAL;
	/* The other modes move bytes to other offsets, where the origin does not have them. */
	if (action && action != FALLOC_FL_ZERO_RANGE &&
	    mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
		return -EOPNOTSUPP;
	if (node->plain)
		return UPPER(fs, fallocate, node->upper, mode, offset, size);
	if (!action)
		return allocate(fs, node, &edit);
	done = edit_file(fs, node, &edit);
	return done < 0 ? done : 0;
}

int union_data_resize(struct union_fs *fs, struct union_node *node, const struct dn_attr *attr,
		      uint32_t fields)
{
	uint64_t size = attr->size;
	int status = 0;

	if (size > node->record.limit)
		status = prepare_growth(fs, node, DN_AUDIENCE_PRIVATE);
	/* What is left of the last page may be all zeros, and its block may count as touched only
	 * because of the old size. */
	else if (size % DN_BLOCK_BYTES && union_blocks_any(node, size - 1, size, UNION_UNSETTLED))
		status = union_blocks_settle(fs, node);
	if (!status && size < node->record.limit)
		status = union_blocks_announce_cut(fs, node, size);
	if (!status && !(status = UPPER(fs, setattr, node->upper, attr, fields)))
		union_blocks_cut(fs, node, size);
	return status;
}

static int64_t seek_blocks(struct union_fs *fs, struct union_node *node, uint64_t offset,
			   int whence, uint64_t size)
{
	for (uint64_t end = size; offset < size; offset = end, end = size) {
		enum union_block_state state = union_blocks_run(node, offset, &end);
		int64_t found;

		if (state == UNION_UNSETTLED)
			found = whence == SEEK_DATA ? (int64_t)offset : -ENXIO;
		else if (state == UNION_IN_ORIGIN)
			found = LOWER(node->origin, seek, offset, whence);
		else
			found = UPPER(fs, seek, node->upper, offset, whence);
		if (found != -ENXIO && found < (int64_t)end)
			return found;
	}
	return whence == SEEK_DATA ? -ENXIO : (int64_t)size;
}

int64_t union_seek(struct dn_layer *self, struct dn_node *file, uint64_t offset, int whence)
{
	struct union_fs *fs = union_of(self);
	struct union_node *node = union_node_of(file);
	struct dn_attr attr;
	int status;

	if (node->plain)
		return UPPER(fs, seek, node->upper, offset, whence);
	if (!node->upper)
		return LOWER(node->origin, seek, offset, whence);
	UNION_SHARED(node);
	if ((status = UPPER(fs, getattr, node->upper, &attr)))
		return status;
	attr.size = dn_max(attr.size, node->record.limit);
	return offset < attr.size ? seek_blocks(fs, node, offset, whence, attr.size) : -ENXIO;
}

static struct dn_source source_of(struct dn_layer *layer, struct dn_node *node, uint64_t offset)
{
	struct dn_source source = {0};

	if (layer->ops->locate)
		DN_CALL(layer, locate, node, offset, &source);
	return source;
}

static struct dn_source locate_copy(struct union_fs *fs, struct union_node *node, uint64_t offset)
{
	const struct union_ref *origin = &node->origin->top.ref;
	struct dn_source copy = source_of(fs->upper, node->upper, offset), base;

	if (!node->record.limit)
		return copy;
	base = source_of(origin->layer, origin->node, offset);
	/* A nested union may have used up both keys. */
	if (!copy.key || !base.key || base.base_key || node->blocks.trust != UNION_SOUND)
		return (struct dn_source){0};
	return (struct dn_source){.key = copy.key,
				  .base_key = base.key,
				  .base_blocks =
					  union_blocks_in_origin(node, offset / DN_SPAN_BYTES)};
}

void union_locate(struct dn_layer *self, struct dn_node *file, uint64_t offset,
		  struct dn_source *source)
{
	struct union_fs *fs = union_of(self);
	struct union_node *node = union_node_of(file);

	if (node->plain) {
		*source = source_of(fs->upper, node->upper, offset);
	} else if (!node->upper) {
		*source =
			source_of(node->origin->top.ref.layer, node->origin->top.ref.node, offset);
	} else {
		UNION_SHARED(node);

		*source = locate_copy(fs, node, offset);
	}
}

static int sync_copy(struct union_fs *fs, struct union_node *node)
{
	UNION_EXCLUSIVE(node);
	int status = union_blocks_settle(fs, node);

	if (!status && !node->entry_synced && !node->gone)
		node->entry_synced = !(status = UPPER(fs, fsync, fs->index_dir));
	if (!status)
		status = node->blocks.sync_error;
	node->blocks.sync_error = 0;
	return status;
}

/* Whether the copy's own fsync() is all it needs, which can then let readers and writers by. */
static bool is_settled(struct union_node *node)
{
	UNION_SHARED(node);

	return node->entry_synced && !node->blocks.unsettled_count && !node->blocks.sync_error &&
	       node->blocks.trust == UNION_SOUND;
}

/* A failure is reported once, and so to no copy's own fsync(), which would settle its blocks. */
static int sync_layer(struct union_fs *fs)
{
	int status = UPPER(fs, fsync, NULL);

	if (status)
		fs->layer_failures++;
	return status;
}

int union_fsync(struct dn_layer *self, struct dn_node *file)
{
	struct union_fs *fs = union_of(self);
	struct union_node *node = union_node_of(file);
	int status = !self->read_only && node && node->type == S_IFDIR && !node->plain
			     ? union_tombstones_sync(fs)
			     : 0;

	if (status || self->read_only || (node && !node->upper))
		return status;
	/* With every page durable, unsettled blocks are as safe as settled ones. */
	if (!node)
		return sync_layer(fs);
	if (node->plain || node->type == S_IFDIR || is_settled(node))
		return UPPER(fs, fsync, node->upper);
	return sync_copy(fs, node);
}
