/* Copying up block by block. */
#include <fcntl.h>
#include <unistd.h>

#include "rig.h"

#define SIZE (4 * BLOCK + 1000)

static void write_both(struct rig *rig, uint8_t *bytes, int value, size_t size, uint64_t offset)
{
	memset(bytes + offset, value, size);
	assert_int_equal(write_path(rig->mount, "/file", bytes + offset, size, offset), size);
}

static uint64_t stored_bytes(struct rig *rig)
{
	assert_ok(fsync_path(rig->mount, "/file"));
	return attr_at(rig->disk, index_path(rig, "/file", "file")).blocks * 512;
}

static struct dn_source source_at(struct dn_layer *layer, uint64_t offset)
{
	struct dn_node *node = node_at(layer, "/file");
	struct dn_source source;

	DN_CALL(layer, locate, node, offset, &source);
	DN_CALL(layer, put, node);
	return source;
}

RIG_CASE(a_write_stores_only_its_own_blocks)
{
	uint8_t *bytes = put_pattern(rig->disk, "/0/file", SIZE);

	rig_mount(rig);
	write_both(rig, bytes, 1, 2, 2 * BLOCK - 1);

	assert_in_range(stored_bytes(rig), 2 * BLOCK, 2 * BLOCK + DN_PAGE_BYTES);
	assert_file_bytes(rig_remount(rig), "/file", bytes, SIZE);
	assert_true(attr_at(rig->mount, "/file").blocks * 512 >= SIZE);
	free(bytes);
}

RIG_CASE(attributes_names_and_emptying_copy_no_data)
{
	struct dn_attr attr = {.mode = 0600, .uid = 7};

	free(put_pattern(rig->disk, "/0/file", SIZE));
	free(put_pattern(rig->disk, "/0/emptied", SIZE));
	rig_mount(rig);
	faulty_reset_counts(rig->config.upper);

	assert_ok(
		setattr_path(rig->mount, "/file", &attr, DN_SET_MODE | DN_SET_UID | DN_SET_MTIME));
	assert_ok(link_path(rig->mount, "/file", "/link"));
	assert_ok(rename_path(rig->mount, "/file", "/moved", 0));
	assert_ok(truncate_path(rig->mount, "/emptied", 0));

	assert_int_equal(faulty_count(rig->lowers[0], FAULTY_READ), 0);
	assert_int_equal(faulty_count(rig->config.upper, FAULTY_WRITE | FAULTY_FSYNC), 0);
}

RIG_CASE(appending_to_a_huge_file_stores_little_and_waits_for_no_disk)
{
	const uint64_t size = 2 * DN_GIB + 5;
	uint8_t *zeros = calloc(1, DN_MIB), end[6];

	put_file(rig->disk, "/0/file", "");
	assert_int_equal(write_path(rig->disk, "/0/file", "hello", 5, size - 5), 5);
	rig_mount(rig);
	faulty_reset_counts(rig->config.upper);

	assert_int_equal(write_path(rig->mount, "/file", zeros, DN_MIB, size), DN_MIB);

	assert_int_equal(faulty_count(rig->config.upper, FAULTY_FSYNC), 0);
	assert_in_range(stored_bytes(rig), DN_MIB, DN_MIB + 2 * BLOCK);
	assert_int_equal(read_path(rig_remount(rig), "/file", end, 6, size - 5), 6);
	assert_memory_equal(end, "hello", 6);
	free(zeros);
}

RIG_CASE(what_was_truncated_away_comes_back_as_zeros)
{
	uint8_t *bytes = put_pattern(rig->disk, "/0/file", SIZE);

	assert_ok(truncate_path(rig_mount(rig), "/file", BLOCK + 10));
	assert_ok(truncate_path(rig_remount(rig), "/file", SIZE));

	memset(bytes + BLOCK + 10, 0, SIZE - BLOCK - 10);
	assert_file_bytes(rig->mount, "/file", bytes, SIZE);
	assert_file_bytes(rig_remount(rig), "/file", bytes, SIZE);
	free(bytes);
}

RIG_CASE(zeros_that_a_program_wrote_or_punched_stay_zeros)
{
	uint8_t *bytes = put_pattern(rig->disk, "/0/file", SIZE);

	rig_mount(rig);
	write_both(rig, bytes, 0, DN_PAGE_BYTES, 0);
	write_both(rig, bytes, 1, 1, BLOCK);
	write_both(rig, bytes, 0, DN_PAGE_BYTES / 2, BLOCK);
	write_both(rig, bytes, 0, DN_PAGE_BYTES / 2, BLOCK + DN_PAGE_BYTES / 2);
	assert_ok(fallocate_path(rig->mount, "/file", FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				 2 * BLOCK - 5, BLOCK + 5));
	memset(bytes + 2 * BLOCK - 5, 0, BLOCK + 5);
	/* The cut leaves only the zeros of a write that had more. */
	assert_int_equal(write_path(rig->mount, "/file", "\0\0\1", 3, 4 * BLOCK), 3);
	assert_ok(truncate_path(rig->mount, "/file", 4 * BLOCK + 2));
	memset(bytes + 4 * BLOCK, 0, 2);

	assert_file_bytes(rig_remount(rig), "/file", bytes, 4 * BLOCK + 2);
	assert_int_equal(seek_path(rig->mount, "/file", 2 * BLOCK, SEEK_DATA), 3 * BLOCK);
	free(bytes);
}

RIG_CASE(seek_finds_the_holes_of_both_halves)
{
	put_file(rig->disk, "/0/file", "start");
	assert_int_equal(write_path(rig->disk, "/0/file", "end", 3, 8 * BLOCK), 3);
	assert_int_equal(write_path(rig_mount(rig), "/file", "mid", 3, 4 * BLOCK), 3);

	assert_in_range(seek_path(rig->mount, "/file", 0, SEEK_HOLE), 5, BLOCK);
	assert_int_equal(seek_path(rig->mount, "/file", BLOCK, SEEK_DATA), 4 * BLOCK);
	assert_int_equal(seek_path(rig->mount, "/file", 5 * BLOCK, SEEK_DATA), 8 * BLOCK);
	assert_int_equal(seek_path(rig->mount, "/file", 8 * BLOCK, SEEK_HOLE), 8 * BLOCK + 3);
	assert_int_equal(seek_path(rig->mount, "/file", 8 * BLOCK + 3, SEEK_DATA), -ENXIO);
}

RIG_CASE(locate_names_the_key_of_each_block)
{
	uint8_t *bytes = put_pattern(rig->disk, "/0/file", DN_SPAN_BYTES + SIZE);
	struct dn_node *held = node_at(rig_mount(rig), "/file");
	uint64_t shared = source_at(rig->lowers[0], 0).key;
	struct dn_source source = source_at(rig->mount, 0);

	assert_int_equal(source.key, shared);
	assert_int_equal(source.base_key, 0);

	write_both(rig, bytes, 1, 1, BLOCK);
	assert_int_equal(write_path(rig->mount, "/file", "more", 4, DN_SPAN_BYTES + SIZE), 4);
	source = source_at(rig->mount, 0);
	assert_true(source.key && source.key != shared);
	assert_int_equal(source.base_key, shared);
	assert_int_equal(source.base_blocks, ~(uint64_t)2);
	assert_int_equal(source_at(rig->mount, DN_SPAN_BYTES).base_blocks, 0xf);

	assert_ok(truncate_path(rig->mount, "/file", 0));
	assert_int_equal(source_at(rig->mount, 0).base_key, 0);
	DN_CALL(rig->mount, put, held);
	free(bytes);
}

RIG_CASE(a_copy_that_has_all_its_blocks_loses_its_map)
{
	struct dn_attr attr;

	put_file(rig->disk, "/0/file", "hello");
	assert_int_equal(write_path(rig_mount(rig), "/file", "j", 1, 0), 1);

	assert_ok(fsync_path(rig->mount, "/file"));

	assert_int_equal(stat_path(rig->disk, index_path(rig, "/file", "map"), &attr), -ENOENT);
	assert_file_holds(rig->disk, index_path(rig, "/file", "file"), "jello");
}

RIG_CASE(a_failure_that_our_own_fsync_met_reaches_the_program_s)
{
	uint8_t *bytes = put_pattern(rig->disk, "/0/file", SIZE);

	rig_mount(rig);
	write_both(rig, bytes, 1, 1, 0);
	faulty_fail(rig->config.upper, FAULTY_FSYNC, 1, -ENOSPC);

	assert_int_equal(write_path(rig->mount, "/file", "", 1, 0), -ENOSPC);

	assert_int_equal(fsync_path(rig->mount, "/file"), -ENOSPC);
	assert_ok(fsync_path(rig->mount, "/file"));
	assert_file_bytes(rig_remount(rig), "/file", bytes, SIZE);
	free(bytes);
}

static void lose_page(struct rig *rig, const char *copy, uint64_t offset)
{
	assert_ok(fallocate_path(rig->disk, copy, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				 offset, DN_PAGE_BYTES));
}

RIG_CASE(blocks_are_written_again_after_a_failed_fsync_of_the_whole_layer)
{
	uint8_t *bytes = put_pattern(rig->disk, "/0/file", SIZE);

	rig_mount(rig);
	write_both(rig, bytes, 1, 1, 0);
	faulty_fail(rig->config.upper, FAULTY_FSYNC, 1, -EIO);
	assert_int_equal(DN_CALL(rig->mount, fsync, NULL), -EIO);
	lose_page(rig, index_path(rig, "/file", "file"), DN_PAGE_BYTES);

	assert_ok(fsync_path(rig->mount, "/file"));

	assert_file_bytes(rig_remount(rig), "/file", bytes, SIZE);
	free(bytes);
}

RIG_CASE(pages_that_a_crash_lost_show_the_lower_bytes_again)
{
	uint8_t *bytes = put_pattern(rig->disk, "/0/file", SIZE);
	const char *copy;

	rig_mount(rig);
	write_both(rig, bytes, 1, 10, BLOCK);
	assert_int_equal(write_path(rig->mount, "/file", "lost", 4, 2 * BLOCK), 4);
	copy = strdupa(index_path(rig, "/file", "file"));
	rig_unmount(rig);
	lose_page(rig, copy, BLOCK + DN_PAGE_BYTES);
	lose_page(rig, copy, 2 * BLOCK);

	rig->config.read_only = true;
	assert_file_bytes(rig_mount(rig), "/file", bytes, SIZE);
	assert_int_equal(source_at(rig->mount, 0).key, 0);
	rig->config.read_only = false;
	assert_ok(fsync_path(rig_remount(rig), "/file"));
	assert_file_bytes(rig_remount(rig), "/file", bytes, SIZE);
	assert_int_not_equal(source_at(rig->mount, 0).key, 0);
	free(bytes);
}

RIG_CASE(an_append_that_outran_its_map_keeps_the_last_block)
{
	uint8_t *bytes = pattern_create(SIZE + 4, 1);
	const char *map;

	put_bytes(rig->disk, "/0/file", bytes, SIZE);
	rig_mount(rig);
	write_both(rig, bytes, 1, 4, SIZE);
	map = strdupa(index_path(rig, "/file", "map"));
	rig_unmount(rig);
	assert_ok(truncate_path(rig->disk, map, 0));

	assert_file_bytes(rig_mount(rig), "/file", bytes, SIZE + 4);
	assert_int_equal(source_at(rig->mount, 0).base_blocks, 0xf);

	write_both(rig, bytes, 2, 4, SIZE - 4);
	assert_ok(truncate_path(rig->mount, "/file", SIZE));
	assert_file_bytes(rig_remount(rig), "/file", bytes, SIZE);
	free(bytes);
}

RIG_CASE(a_size_that_a_crash_lost_is_not_taken_for_a_truncation)
{
	uint8_t *bytes = put_pattern(rig->disk, "/0/file", SIZE);
	const char *copy;
	char *before;

	assert_ok(chmod_path(rig_mount(rig), "/file", 0600));
	before = describe(rig->mount, "/", DESCRIBE_MTIMES);
	copy = strdupa(index_path(rig, "/file", "file"));
	rig_unmount(rig);
	assert_ok(truncate_path(rig->disk, copy, 0));

	rig->config.read_only = true;
	assert_file_bytes(rig_mount(rig), "/file", bytes, SIZE);
	rig->config.read_only = false;
	assert_same_tree(describe(rig_remount(rig), "/", DESCRIBE_MTIMES), before);
	free(bytes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_write_stores_only_its_own_blocks),
		RIG_TEST(attributes_names_and_emptying_copy_no_data),
		RIG_TEST(appending_to_a_huge_file_stores_little_and_waits_for_no_disk),
		RIG_TEST(what_was_truncated_away_comes_back_as_zeros),
		RIG_TEST(zeros_that_a_program_wrote_or_punched_stay_zeros),
		RIG_TEST(seek_finds_the_holes_of_both_halves),
		RIG_TEST(locate_names_the_key_of_each_block),
		RIG_TEST(a_copy_that_has_all_its_blocks_loses_its_map),
		RIG_TEST(a_failure_that_our_own_fsync_met_reaches_the_program_s),
		RIG_TEST(blocks_are_written_again_after_a_failed_fsync_of_the_whole_layer),
		RIG_TEST(pages_that_a_crash_lost_show_the_lower_bytes_again),
		RIG_TEST(an_append_that_outran_its_map_keeps_the_last_block),
		RIG_TEST(a_size_that_a_crash_lost_is_not_taken_for_a_truncation),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
