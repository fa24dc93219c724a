/* Sizes, lists of cores and names. */
#include <errno.h>
#include <stdlib.h>

#include "common/util.h"
#include "engine/units.h"
#include "support/test.h"

static void sizes_are_read_as_people_write_them(void **state)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} cases[] = {
		{"0", 0},
		{"4096", 4096},
		{"010B", 10},
		{"64k", 64 * DN_KIB},
		{"512M", 512 * DN_MIB},
		{"512MB", 512 * DN_MIB},
		{"512mib", 512 * DN_MIB},
		{"1.5g", 1536 * DN_MIB},
		{"2TiB", 2048 * DN_GIB},
	};

	(void)state;
	for (size_t i = 0; i < DN_COUNT(cases); i++) {
		uint64_t bytes;

		assert_int_equal(dn_size_parse(cases[i].text, &bytes), 0);
		assert_int_equal(bytes, cases[i].bytes);
	}
}

static void what_is_no_size_is_refused(void **state)
{
	static const char *const cases[] = {"",	   "M",	  "-1M", "+1M",	 " 1M", "1M ",
					    "1.M", ".5M", "1.5", "1,5G", "1e3", "0x10",
					    "inf", "1Mi", "1MM", "1P"};
	uint64_t bytes;

	(void)state;
	for (size_t i = 0; i < DN_COUNT(cases); i++)
		assert_int_equal(dn_size_parse(cases[i], &bytes), -EINVAL);
	assert_int_equal(dn_size_parse("16777216T", &bytes), -ERANGE);
}

static void sizes_are_shown_in_their_largest_unit(void **state)
{
	(void)state;
	assert_string_equal(dn_size_format(0).text, "0");
	assert_string_equal(dn_size_format(1023).text, "1023");
	assert_string_equal(dn_size_format(256 * DN_MIB).text, "256M");
	assert_string_equal(dn_size_format(1536 * DN_MIB).text, "1.5G");
}

static void lists_of_cores_come_back_in_their_shortest_form(void **state)
{
	static const char *const cases[][2] = {
		{"3", "3"},	      {"8,0-2,3", "0-3,8"}, {"1,1,0", "0-1"},
		{"0-1023", "0-1023"}, {"1023,5", "5,1023"},
	};

	(void)state;
	for (size_t i = 0; i < DN_COUNT(cases); i++) {
		cpu_set_t cpus;

		assert_int_equal(dn_cpus_parse(cases[i][0], &cpus), 0);

		char *text = dn_cpus_format(&cpus);

		assert_string_equal(text, cases[i][1]);
		free(text);
	}
}

static void what_is_no_list_of_cores_is_refused(void **state)
{
	static const char *const cases[] = {"",	   ",",	  "0,",	   "-1", "1-",
					    "2-1", "0 1", "1-2-3", "all"};
	cpu_set_t cpus;

	(void)state;
	for (size_t i = 0; i < DN_COUNT(cases); i++)
		assert_int_equal(dn_cpus_parse(cases[i], &cpus), -EINVAL);
	assert_int_equal(dn_cpus_parse("0-1024", &cpus), -ERANGE);
}

static void a_name_is_safe_in_paths_and_options(void **state)
{
	static const char *const bad[] = {"",	 ".",	"..",  "-a",	  "a/b",
					  "a b", "a,b", "a:b", "\xc3\xa9"};

	(void)state;
	assert_true(dn_name_valid("0web_1.a-B"));
	for (size_t i = 0; i < DN_COUNT(bad); i++)
		assert_false(dn_name_valid(bad[i]));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_are_read_as_people_write_them),
		cmocka_unit_test(what_is_no_size_is_refused),
		cmocka_unit_test(sizes_are_shown_in_their_largest_unit),
		cmocka_unit_test(lists_of_cores_come_back_in_their_shortest_form),
		cmocka_unit_test(what_is_no_list_of_cores_is_refused),
		cmocka_unit_test(a_name_is_safe_in_paths_and_options),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
