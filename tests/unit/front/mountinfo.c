#include "core/mountinfo.h"

#include <stdlib.h>
#include <string.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define BIND                                                                                       \
	"36 35 0:51 /sub\\040dir /mnt/a\\134b\\012 ro,nosuid,noexec,relatime shared:1 master:2 - " \
	"fuse.danaus danaus:pool rw,user_id=0\n"

static void a_line_gives_its_mount_with_escapes_undone(void **state)
{
	char buffer[] = BIND, *text = buffer;
	struct dn_mountinfo entry;

	(void)state;
	assert_true(dn_mountinfo_next(&text, &entry));

	assert_int_equal(entry.mount.id, 36);
	assert_int_equal(entry.parent_id, 35);
	assert_int_equal(entry.mount.dev_major, 0);
	assert_int_equal(entry.mount.dev_minor, 51);
	assert_int_equal(entry.mount.options, ST_RDONLY | ST_NOSUID | ST_NOEXEC | ST_RELATIME);
	assert_string_equal(entry.root, "/sub dir");
	assert_string_equal(entry.path, "/mnt/a\\b\n");
	assert_true(entry.is_fuse && !entry.is_exotic);
	assert_false(dn_mountinfo_next(&text, &entry));
}

static void the_root_has_an_empty_path(void **state)
{
	char buffer[] = "1 1 8:1 / / rw - fuseblk /dev/sda1 rw", *text = buffer;
	struct dn_mountinfo entry;

	(void)state;
	assert_true(dn_mountinfo_next(&text, &entry));

	assert_string_equal(entry.path, "");
	assert_false(entry.is_fuse);
}

static void the_superblocks_options_count_too(void **state)
{
	char buffer[] = "2 1 0:9 / /a rw - fuse  ro\n"
			"3 1 0:9 / /b rw - fuse x rw,sync\n"
			"4 1 0:9 / /c rw,idmapped - fuse x rw\n";
	char *text = buffer;
	struct dn_mountinfo entry;

	(void)state;
	assert_true(dn_mountinfo_next(&text, &entry));
	assert_true(entry.mount.options == ST_RDONLY && !entry.is_exotic);
	assert_true(dn_mountinfo_next(&text, &entry) && entry.is_exotic);
	assert_true(dn_mountinfo_next(&text, &entry) && entry.is_exotic);
}

static void lines_that_make_no_sense_are_skipped(void **state)
{
	char buffer[] =
		"\nwords\n1 2 3 / /a rw - fuse x rw\n99999999999 1 0:1 / /b rw - fuse x rw\n"
		"5 1 0:1 / relative rw - fuse x rw\n6 1 0:1 / /c rw\n" BIND;
	char *text = buffer;
	struct dn_mountinfo entry;

	(void)state;
	assert_true(dn_mountinfo_next(&text, &entry));

	assert_int_equal(entry.mount.id, 36);
}

static void text_cut_off_anywhere_is_read_to_its_end_and_no_further(void **state)
{
	(void)state;
	for (size_t length = 0; length < sizeof(BIND); length++) {
		char *buffer = strndup(BIND, length), *text = buffer;
		struct dn_mountinfo entry;

		while (dn_mountinfo_next(&text, &entry))
			assert_string_equal(entry.path, "/mnt/a\\b\n");
		assert_ptr_equal(text, buffer + length);
		free(buffer);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_line_gives_its_mount_with_escapes_undone),
		cmocka_unit_test(the_root_has_an_empty_path),
		cmocka_unit_test(the_superblocks_options_count_too),
		cmocka_unit_test(lines_that_make_no_sense_are_skipped),
		cmocka_unit_test(text_cut_off_anywhere_is_read_to_its_end_and_no_further),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
