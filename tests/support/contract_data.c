/* The contract: file data. */
#include <fcntl.h>

#include "support/contract_cases.h"

CONTRACT(a_read_is_short_only_at_the_end)
{
	char found[8];

	put_file(layer, "/file", "hello");

	assert_int_equal(read_path(layer, "/file", found, 3, 1), 3);
	assert_memory_equal(found, "ell", 3);
	assert_int_equal(read_path(layer, "/file", found, sizeof(found), 3), 2);
	assert_int_equal(read_path(layer, "/file", found, sizeof(found), 5), 0);
	assert_int_equal(read_path(layer, "/file", found, sizeof(found), DN_GIB), 0);
	assert_int_equal(read_path(layer, "/file", found, 0, 0), 0);
}

CONTRACT(a_large_file_reads_back)
{
	size_t size = DN_SPAN_BYTES + DN_BLOCK_BYTES + 123;
	uint8_t *bytes = pattern_create(size, 1);

	put_bytes(layer, "/file", bytes, size);
	assert_file_bytes(layer, "/file", bytes, size);

	struct dn_node *node = contract_hold(test, "/file");

	assert_ok(DN_CALL(layer, fsync, node));
	assert_ok(DN_CALL(layer, fsync, contract_hold(test, "/")));
	DN_CALL(layer, idle, node);
	assert_file_bytes(layer, "/file", bytes, size);
	free(bytes);
}

CONTRACT(aligned_and_unaligned_changes_mix)
{
	const size_t room = 8 * DN_BLOCK_BYTES;
	uint8_t *source = pattern_create(room, 2), *model = calloc(1, room);
	size_t end = 0;

	assert_non_null(model);
	put_file(layer, "/file", "");

	struct dn_node *node = contract_hold(test, "/file");

	for (uint64_t i = 1; i <= 40; i++) {
		uint64_t unit = i % 2 ? DN_PAGE_BYTES : 1;
		size_t offset = dn_mix(i) % (room / 2) / unit * unit;
		size_t size = dn_round_up(1 + dn_mix(~i) % (room / 4), unit);
		const uint8_t *bytes = source + i * unit;

		assert_int_equal(
			DN_CALL(layer, write, node, bytes, size, offset, DN_AUDIENCE_PRIVATE),
			size);
		memcpy(model + offset, bytes, size);
		end = dn_max(end, offset + size);
		if (i % 7 == 0) {
			end = offset + size / 2;
			memset(model + end, 0, room - end);
			assert_ok(truncate_path(layer, "/file", end));
		}
		assert_node_holds(layer, node, model, end);
	}
	free(source);
	free(model);
}

CONTRACT(what_was_never_written_reads_as_zeros)
{
	char found[4];

	put_file(layer, "/file", "secret");
	assert_ok(truncate_path(layer, "/file", 2));
	assert_ok(truncate_path(layer, "/file", 6));
	assert_file_bytes(layer, "/file", "se\0\0\0", 6);
	assert_int_equal(write_path(layer, "/file", "x", 1, 5 * DN_GIB), 1);
	assert_int_equal(attr_at(layer, "/file").size, 5 * DN_GIB + 1);
	assert_int_equal(read_path(layer, "/file", found, sizeof(found), 5 * DN_GIB - 2), 3);
	assert_memory_equal(found, "\0\0x", 3);
}

CONTRACT(a_write_moves_mtime_and_ctime)
{
	put_file(layer, "/file", "data");
	assert_ok(setattr_path(layer, "/file", &(struct dn_attr){.mtime = {5, 0}}, DN_SET_MTIME));

	struct dn_attr before = attr_at(layer, "/file");

	contract_outwait(before.ctime);
	assert_int_equal(write_path(layer, "/file", "D", 1, 0), 1);
	assert_true(attr_at(layer, "/file").mtime.tv_sec > 5);
	assert_true(contract_ns(attr_at(layer, "/file").ctime) > contract_ns(before.ctime));
}

CONTRACT(fallocate_grows_and_punches)
{
	const int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

	put_file(layer, "/file", "abcdef");

	struct dn_node *node = contract_hold(test, "/file");

	assert_ok(DN_CALL(layer, fallocate, node, FALLOC_FL_KEEP_SIZE, 0, 100));
	assert_ok(DN_CALL(layer, fallocate, node, 0, 0, 3));
	assert_node_holds(layer, node, "abcdef", 6);
	assert_ok(DN_CALL(layer, fallocate, node, punch, 1, 2));
	assert_ok(DN_CALL(layer, fallocate, node, punch, 5, 100));
	assert_node_holds(layer, node, "a\0\0de", 6);
	assert_ok(DN_CALL(layer, fallocate, node, 0, 4, 4));
	assert_node_holds(layer, node, "a\0\0de\0\0", 8);
}

CONTRACT(seek_never_takes_data_for_a_hole)
{
	put_file(layer, "/file", "head");
	assert_int_equal(write_path(layer, "/file", "tail", 4, DN_MIB), 4);

	struct dn_node *node = contract_hold(test, "/file");

	assert_int_equal(DN_CALL(layer, seek, node, 1, SEEK_DATA), 1);
	assert_in_range(DN_CALL(layer, seek, node, 0, SEEK_HOLE), 4, DN_MIB + 4);
	assert_in_range(DN_CALL(layer, seek, node, DN_MIB / 2, SEEK_DATA), DN_MIB / 2, DN_MIB);
	assert_int_equal(DN_CALL(layer, seek, node, DN_MIB, SEEK_HOLE), DN_MIB + 4);
	assert_int_equal(DN_CALL(layer, seek, node, DN_MIB + 4, SEEK_DATA), -ENXIO);
	assert_int_equal(DN_CALL(layer, seek, node, DN_MIB + 4, SEEK_HOLE), -ENXIO);
}

const struct contract_case contract_data[] = {
	CONTRACT_CASE(a_read_is_short_only_at_the_end),
	CONTRACT_CASE(a_large_file_reads_back),
	CONTRACT_CASE(aligned_and_unaligned_changes_mix),
	CONTRACT_CASE(what_was_never_written_reads_as_zeros),
	CONTRACT_CASE(a_write_moves_mtime_and_ctime),
	CONTRACT_CASE(fallocate_grows_and_punches),
	CONTRACT_CASE(seek_never_takes_data_for_a_hole),
	{0},
};
