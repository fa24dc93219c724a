/* Which blocks of a copy are its own, and how that stays true across a crash.
 *
 * Below the record's limit, a block is the origin's until the map says that it is touched. We write
 * that bit after the block but wait for neither, so a crash may keep the bit and lose pages of the
 * block, which then read as zeros. Hence the rule:
 *
 *	In a block that is touched but not settled, a page of zeros stands for the origin's page.
 *
 * A block is settled only after an fsync() of the copy. A change that may leave zeros of the
 * program's own in such a page settles it, and is the only kind that has to wait for the disk.
 */
#include <endian.h>

#include "libservices/union/internal.h"

#define SPAN_BLOCKS (DN_SPAN_BYTES / DN_BLOCK_BYTES)

static uint64_t blocks_in(uint64_t bytes)
{
	return dn_round_up(bytes, DN_BLOCK_BYTES) / DN_BLOCK_BYTES;
}

static uint64_t spans_in(uint64_t bytes)
{
	return dn_round_up(bytes, DN_SPAN_BYTES) / DN_SPAN_BYTES;
}

/* The bits of a span for the blocks before block. */
static uint64_t bits_before(uint64_t span, uint64_t block)
{
	uint64_t count = block - dn_min(block, span * SPAN_BLOCKS);

	return count < SPAN_BLOCKS ? ((uint64_t)1 << count) - 1 : UINT64_MAX;
}

static struct union_span span_at(const struct union_node *node, uint64_t span)
{
	return span < node->blocks.span_count ? node->blocks.spans[span] : (struct union_span){0};
}

uint64_t union_blocks_in_origin(const struct union_node *node, uint64_t span)
{
	return ~span_at(node, span).touched & bits_before(span, blocks_in(node->record.limit));
}

uint64_t union_blocks_origin_bytes(const struct union_node *node)
{
	uint64_t limit = node->record.limit, blocks = blocks_in(limit), touched = 0;

	for (uint64_t span = 0; span < node->blocks.span_count; span++)
		touched += __builtin_popcountll(node->blocks.spans[span].touched &
						bits_before(span, blocks));
	return dn_min(limit, (blocks - touched) * DN_BLOCK_BYTES);
}

static uint32_t count_settled(const struct union_node *node, uint64_t limit)
{
	uint64_t count = 0;

	for (uint64_t span = 0; span < node->blocks.span_count; span++)
		count += __builtin_popcountll(node->blocks.spans[span].settled &
					      bits_before(span, blocks_in(limit)));
	return dn_min(count, UNION_SETTLED_UNKNOWN - 1);
}

static enum union_block_state state_of(const struct union_node *node, uint64_t block)
{
	struct union_span span = span_at(node, block / SPAN_BLOCKS);
	uint64_t bit = (uint64_t)1 << block % SPAN_BLOCKS;

	if (!(span.touched & bit))
		return UNION_IN_ORIGIN;
	return span.settled & bit ? UNION_IN_COPY : UNION_UNSETTLED;
}

enum union_block_state union_blocks_run(const struct union_node *node, uint64_t offset,
					uint64_t *end)
{
	uint64_t block = offset / DN_BLOCK_BYTES, mapped = node->blocks.span_count * SPAN_BLOCKS;
	enum union_block_state state;

	if (offset >= node->record.limit)
		return UNION_IN_COPY;
	*end = dn_min(*end, node->record.limit);
	state = state_of(node, block);
	while (++block <= mapped && block * DN_BLOCK_BYTES < *end) {
		if (state_of(node, block) != state)
			*end = block * DN_BLOCK_BYTES;
	}
	return state;
}

bool union_blocks_any(const struct union_node *node, uint64_t offset, uint64_t end,
		      enum union_block_state state)
{
	for (uint64_t run_end = end; offset < end; offset = run_end, run_end = end) {
		if (union_blocks_run(node, offset, &run_end) == state)
			return true;
	}
	return false;
}

static int reserve(struct union_blocks *blocks, size_t span_count)
{
	struct union_span *spans;

	if (span_count <= blocks->span_count)
		return 0;
	if (!(spans = reallocarray(blocks->spans, span_count, sizeof(*spans))))
		return -ENOMEM;
	memset(spans + blocks->span_count, 0, (span_count - blocks->span_count) * sizeof(*spans));
	blocks->spans = spans;
	blocks->span_count = span_count;
	return 0;
}

static struct union_span little_endian(struct union_span span)
{
	return (struct union_span){htole64(span.touched), htole64(span.settled)};
}

static int read_map(struct union_fs *fs, struct union_node *node)
{
	struct union_blocks *blocks = &node->blocks;
	struct union_name name;
	UNION_REF(map, fs->upper);
	size_t count;
	int status = union_ref_lookup(&map, fs->index_dir,
				      union_index_name(node->id, UNION_MAP_SUFFIX, &name));

	if (status)
		return status == -ENOENT ? -EUCLEAN : status;
	if (!S_ISREG(map.attr.mode) || map.attr.size % sizeof(*blocks->spans))
		return -EUCLEAN;
	count = dn_min(map.attr.size / sizeof(*blocks->spans), spans_in(node->record.limit));
	if ((status = reserve(blocks, count)))
		return status;
	if (count &&
	    (status = union_io_read(fs->upper, map.node, blocks->spans,
				    count * sizeof(*blocks->spans), 0, DN_AUDIENCE_PRIVATE)))
		return status;
	for (size_t i = 0; i < count; i++) {
		blocks->spans[i] = little_endian(blocks->spans[i]);
		if (blocks->spans[i].settled & ~blocks->spans[i].touched)
			return -EUCLEAN;
	}
	blocks->map = union_ref_take(&map);
	return 0;
}

int union_blocks_load(struct union_fs *fs, struct union_node *node, uint64_t size)
{
	struct union_blocks *blocks = &node->blocks;
	uint64_t limit = node->record.limit, last = limit / DN_BLOCK_BYTES;
	int status = 0;

	union_blocks_free(fs, blocks);
	if (limit && (node->record.flags & UNION_RECORD_MAPPED))
		status = read_map(fs, node);
	if (!status && count_settled(node, limit) < node->record.settled)
		return -EUCLEAN;
	/* A file grows past its limit only once the block there is touched, so that bit was lost.
	 */
	if (!status && size > limit && limit % DN_BLOCK_BYTES &&
	    !(status = reserve(blocks, last / SPAN_BLOCKS + 1)) && blocks->spans)
		blocks->spans[last / SPAN_BLOCKS].touched |= (uint64_t)1 << last % SPAN_BLOCKS;
	for (size_t i = 0; blocks->spans && i < blocks->span_count; i++)
		blocks->unsettled_count +=
			__builtin_popcountll(blocks->spans[i].touched & ~blocks->spans[i].settled);
	blocks->trust = blocks->unsettled_count ? UNION_UNVERIFIED : UNION_SOUND;
	return status;
}

void union_blocks_free(struct union_fs *fs, struct union_blocks *blocks)
{
	if (blocks->map)
		UPPER(fs, put, blocks->map);
	free(blocks->spans);
	*blocks = (struct union_blocks){.sync_error = blocks->sync_error};
}

static int make_map(struct union_fs *fs, struct union_node *node)
{
	struct union_record record = node->record;
	struct union_name name;
	UNION_REF(map, fs->upper);
	int status;

	union_index_name(node->id, UNION_MAP_SUFFIX, &name);
	status = union_ref_make(&map, fs->index_dir, name.text, S_IFREG | 0600);
	/* One that no record mentions was left by a crash. */
	if (status == -EEXIST && !(status = UPPER(fs, unlink, fs->index_dir, name.text)))
		status = union_ref_make(&map, fs->index_dir, name.text, S_IFREG | 0600);
	record.flags |= UNION_RECORD_MAPPED;
	if (!status && !(status = union_record_update(fs, node, record)))
		node->blocks.map = union_ref_take(&map);
	return status;
}

/* Writes count spans to the map, and only then believes them. */
static int store_spans(struct union_fs *fs, struct union_node *node, size_t first, size_t count,
		       struct union_span *spans)
{
	int status = node->gone || node->blocks.map ? 0 : make_map(fs, node);

	for (size_t i = 0; i < count; i++)
		spans[i] = little_endian(spans[i]);
	if (!status && !node->gone)
		status = union_io_write(fs->upper, node->blocks.map, spans, count * sizeof(*spans),
					first * sizeof(*spans), DN_AUDIENCE_PRIVATE);
	for (size_t i = 0; !status && i < count; i++)
		node->blocks.spans[first + i] = little_endian(spans[i]);
	return status;
}

/* The upper layer reports a failure once, and the program must hear of it too. */
static int sync_part(struct union_fs *fs, struct union_node *node, struct dn_node *part)
{
	int status = node->gone || !part ? 0 : UPPER(fs, fsync, part);

	if (status) {
		node->blocks.sync_error = status;
		node->blocks.trust = UNION_UNVERIFIED;
		node->blocks.resend = true;
	}
	return status;
}

int union_blocks_touch(struct union_fs *fs, struct union_node *node, uint64_t offset, uint64_t end,
		       bool settle)
{
	union_autofree struct union_span *spans = NULL;
	size_t first = offset / DN_SPAN_BYTES, count;
	int status;

	end = dn_min(end, node->record.limit);
	if (!union_blocks_any(node, offset, end, UNION_IN_ORIGIN))
		return 0;
	if (settle && (status = sync_part(fs, node, node->upper)))
		return status;
	if (!node->blocks.unsettled_count)
		node->blocks.layer_failures = fs->layer_failures;
	count = spans_in(end) - first;
	if (reserve(&node->blocks, first + count) ||
	    !(spans = union_scoped_alloc(count * sizeof(*spans))))
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		uint64_t bits = bits_before(first + i, blocks_in(end)) &
				~bits_before(first + i, offset / DN_BLOCK_BYTES);

		spans[i] = node->blocks.spans[first + i];
		node->blocks.unsettled_count += __builtin_popcountll(bits & ~spans[i].touched);
		spans[i].touched |= bits;
		spans[i].settled |= settle ? bits : 0;
	}
	return store_spans(fs, node, first, count, spans);
}

int union_blocks_recover(struct union_fs *fs, struct union_node *node, uint64_t offset, char *block,
			 struct dn_audience audience)
{
	const struct union_ref *origin = &node->origin->top.ref;
	size_t size = dn_min(DN_BLOCK_BYTES, node->record.limit - offset);
	struct dn_audience own = {audience.uid, false};
	ssize_t got = UPPER(fs, read, node->upper, block, size, offset, own);
	bool lost = false;
	int status = 0;

	if (got < 0)
		return got;
	memset(block + got, 0, size - got);
	for (size_t at = 0; !status && at < size; at += DN_PAGE_BYTES) {
		size_t bytes = dn_min(DN_PAGE_BYTES, size - at);

		if (!union_is_zero(block + at, bytes))
			continue;
		status = union_io_read(origin->layer, origin->node, block + at, bytes, offset + at,
				       audience);
		lost |= !status && !union_is_zero(block + at, bytes);
	}
	return status ? status : lost;
}

static int rewrite_block(struct union_fs *fs, struct union_node *node, uint64_t offset,
			 const char *block)
{
	size_t size = dn_min(DN_BLOCK_BYTES, node->record.limit - offset);
	struct dn_attr attr;
	int status = fs->layer.read_only ? -EROFS : UPPER(fs, getattr, node->upper, &attr);

	if (!status)
		status = union_io_write(fs->upper, node->upper, block, size, offset,
					DN_AUDIENCE_PRIVATE);
	return status ? status : UPPER(fs, setattr, node->upper, &attr, DN_SET_MTIME);
}

int union_blocks_verify(struct union_fs *fs, struct union_node *node, struct dn_audience audience)
{
	uint64_t end = dn_min(node->record.limit, node->blocks.span_count * DN_SPAN_BYTES);
	union_autofree char *block = NULL;
	int status = 0;

	if (node->blocks.trust == UNION_SOUND)
		return 0;
	if (!(block = union_scoped_alloc(DN_BLOCK_BYTES)))
		return -ENOMEM;
	for (uint64_t offset = 0; !status && offset < end; offset += DN_BLOCK_BYTES) {
		if (state_of(node, offset / DN_BLOCK_BYTES) == UNION_UNSETTLED &&
		    (status = union_blocks_recover(fs, node, offset, block, audience)) >= 0 &&
		    (status || node->blocks.resend))
			status = rewrite_block(fs, node, offset, block);
	}
	node->blocks.resend &= status != 0;
	node->blocks.trust = status ? UNION_PATCHY : UNION_SOUND;
	return status;
}

/* Once the copy has all of its blocks durably, it is an ordinary file and needs no map. */
static void drop_map(struct union_fs *fs, struct union_node *node)
{
	struct union_record record = node->record;
	bool mapped = record.flags & UNION_RECORD_MAPPED;

	if ((!record.limit && !mapped) || union_blocks_origin_bytes(node) ||
	    union_blocks_any(node, 0, record.limit, UNION_UNSETTLED))
		return;
	record.limit = record.settled = 0;
	record.flags &= ~UNION_RECORD_MAPPED;
	if (union_record_update(fs, node, record))
		return;
	union_blocks_free(fs, &node->blocks);
	if (mapped && !node->gone)
		union_index_unlink(fs, node->id, UNION_MAP_SUFFIX);
}

static int store_settled(struct union_fs *fs, struct union_node *node)
{
	int status = 0;

	for (size_t i = 0; !status && i < node->blocks.span_count; i++) {
		struct union_span span = node->blocks.spans[i];

		if (span.settled != span.touched) {
			span.settled = span.touched;
			status = store_spans(fs, node, i, 1, &span);
		}
	}
	return status;
}

/* Lets a later mount tell that the map has lost bits. Without it, we only know less. */
static void vouch_for_map(struct union_fs *fs, struct union_node *node)
{
	struct union_record record = node->record;

	record.settled = count_settled(node, record.limit);
	if (record.settled != node->record.settled)
		union_record_update(fs, node, record);
}

static void layer_failures_heed(struct union_fs *fs, struct union_blocks *blocks)
{
	unsigned failures = fs->layer_failures;

	if (blocks->layer_failures != failures && blocks->unsettled_count) {
		blocks->trust = UNION_UNVERIFIED;
		blocks->resend = true;
	}
	blocks->layer_failures = failures;
}

int union_blocks_settle(struct union_fs *fs, struct union_node *node)
{
	struct union_blocks *blocks = &node->blocks;

	layer_failures_heed(fs, blocks);

	int status = union_blocks_verify(fs, node, DN_AUDIENCE_PRIVATE);

	if (status)
		return status;
	if ((status = sync_part(fs, node, node->upper)) || (status = store_settled(fs, node)) ||
	    (status = sync_part(fs, node, blocks->map))) {
		blocks->trust = UNION_UNVERIFIED;
		return status;
	}
	blocks->unsettled_count = 0;
	drop_map(fs, node);
	vouch_for_map(fs, node);
	return 0;
}

int union_blocks_announce_cut(struct union_fs *fs, struct union_node *node, uint64_t size)
{
	node->record.settled = dn_min(node->record.settled, count_settled(node, size));
	return union_record_announce(fs, node, UNION_RECORD_CUTTING, size);
}

void union_blocks_cut(struct union_fs *fs, struct union_node *node, uint64_t size)
{
	if (size >= node->record.limit)
		return;
	node->record.limit = size;
	drop_map(fs, node);
}
