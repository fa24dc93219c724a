#include "libservices/path.h"

#include <limits.h>
#include <string.h>

#include "support/faulty.h"
#include "support/layers.h"
#include "support/scratch.h"

static void a_path_has_one_normal_form(void **state)
{
	char normal[PATH_MAX], long_name[NAME_MAX + 2] = {0};

	(void)state;
	assert_ok(dn_path_normalize("", normal, sizeof(normal)));
	assert_string_equal(normal, "/");
	assert_ok(dn_path_normalize("a//./.../b/", normal, sizeof(normal)));
	assert_string_equal(normal, "/a/.../b");
	assert_int_equal(dn_path_normalize("/a/../b", normal, sizeof(normal)), -EINVAL);
	assert_ok(dn_path_normalize("abc", normal, 5));
	assert_int_equal(dn_path_normalize("abc", normal, 4), -ENAMETOOLONG);
	memset(long_name, 'n', NAME_MAX + 1);
	assert_int_equal(dn_path_normalize(long_name, normal, sizeof(normal)), -ENAMETOOLONG);
}

static void a_path_is_within_its_ancestors_only(void **state)
{
	(void)state;
	assert_true(dn_path_within("/a", "/"));
	assert_true(dn_path_within("/a", "/a"));
	assert_true(dn_path_within("/a/b", "/a"));
	assert_false(dn_path_within("/ab", "/a"));
	assert_false(dn_path_within("/", "/a"));
}

static int open_and_put(struct dn_layer *layer, const char *path, bool create)
{
	struct dn_node *dir;
	struct dn_attr attr;
	int status = dn_path_open_dir(layer, path, create, &dir, &attr);

	if (!status)
		DN_CALL(layer, put, dir);
	assert_int_equal(faulty_references(layer), 0);
	return status;
}

static void opening_makes_what_is_missing_and_follows_no_link(void **state)
{
	char *scratch = scratch_create();
	struct dn_layer *below = scratch_layer(scratch), *layer = faulty_create(below);

	(void)state;
	assert_int_equal(open_and_put(layer, "/a/b", false), -ENOENT);
	faulty_fail(layer, FAULTY_MAKE, 2, -ENOSPC);
	assert_int_equal(open_and_put(layer, "/a/b", true), -ENOSPC);
	/* As if another thread made /a just after we looked. */
	faulty_fail(layer, FAULTY_LOOKUP, 1, -ENOENT);
	assert_ok(open_and_put(layer, "/a/b", true));
	assert_int_equal(faulty_count(layer, FAULTY_MAKE), 4);
	assert_int_equal(attr_at(layer, "/a/b").mode, S_IFDIR | 0755);
	put_symlink(layer, "/link", "a");
	assert_int_equal(open_and_put(layer, "/link/b", true), -ENOTDIR);

	DN_CALL(layer, destroy);
	DN_CALL(below, destroy);
	scratch_remove(scratch);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_path_has_one_normal_form),
		cmocka_unit_test(a_path_is_within_its_ancestors_only),
		cmocka_unit_test(opening_makes_what_is_missing_and_follows_no_link),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
