/* Permissions, and what a client gains by making requests up. */
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include "fixture.h"

static void guessed_id_of_an_unreachable_file_is_refused(void **state)
{
	struct table *t = *state;
	struct dn_opened opened;
	char byte;

	put_file(t->below, "/private/f", "secret");
	set_mode(t, "private", 0700, 0, 0);

	dn_node_id node = walk(t, ROOT, "private/f").id;
	dn_handle_id roots = open_path(t, ROOT, "private/f", O_RDWR);

	assert_int_equal(CALL(t, USER, lookup, walk(t, USER, "private").id, "f", &opened.info),
			 -EACCES);
	assert_int_equal(CALL(t, USER, open, node, O_RDONLY, &opened), -ESTALE);
	assert_int_equal(CALL(t, USER, read, NODE(node), &byte, 1, 0), -ESTALE);
	assert_int_equal(CALL(t, USER, read, HANDLE(roots), &byte, 1, 0), -EBADF);
	CALL(t, USER, close, roots);
	assert_reads(t, ROOT, HANDLE(roots), "secret");
}

static void pin_gives_no_right_to_an_unreadable_file(void **state)
{
	struct table *t = *state;
	char byte;

	put_file(t->below, "/f", "secret");
	set_mode(t, "f", 0600, 0, 0);

	struct dn_node_info info = walk(t, USER, "f");

	page_of(t, USER)->pin_limit = 1;
	page_of(t, USER)->pins[0] = info.id;
	set_mode(t, "f", 0640, 0, 0);
	assert_int_equal(info.flags, 0);
	assert_int_equal(CALL(t, USER, read, NODE(info.id), &byte, 1, 0), -EBADF);
}

static void chmod_spares_a_pinned_reader_and_no_other(void **state)
{
	struct table *t = *state;
	char byte;

	put_file(t->below, "/open", "a");
	put_file(t->below, "/closed", "b");

	dn_node_id open = walk(t, USER, "open").id, closed = walk(t, USER, "closed").id;

	page_of(t, USER)->pin_limit = 1;
	page_of(t, USER)->pins[0] = open;
	set_mode(t, "open", 0600, 0, 0);
	set_mode(t, "closed", 0600, 0, 0);
	assert_reads(t, USER, NODE(open), "a");
	assert_int_equal(CALL(t, USER, read, NODE(closed), &byte, 1, 0), -EBADF);
}

static void handle_allows_only_what_it_was_opened_for(void **state)
{
	struct table *t = *state;
	uint64_t offset = 0;
	char byte;

	put_file(t->below, "/f", "x");
	assert_int_equal(
		CALL(t, ROOT, write, open_path(t, ROOT, "f", O_RDONLY), "y", 1, &offset, 0),
		-EBADF);
	assert_int_equal(
		CALL(t, ROOT, read, HANDLE(open_path(t, ROOT, "f", O_WRONLY)), &byte, 1, 0),
		-EBADF);
}

static void acl_decides_for_named_users(void **state)
{
	struct table *t = *state;
	struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[5];
	} acl = {{POSIX_ACL_XATTR_VERSION},
		 {{ACL_USER_OBJ, 6, -1},
		  {ACL_USER, 2, USER_ID},
		  {ACL_GROUP_OBJ, 4, -1},
		  {ACL_MASK, 6, -1},
		  {ACL_OTHER, 4, -1}}};

	put_file(t->below, "/f", "");
	assert_int_equal(walk(t, USER, "f").flags, DN_MAY_READ | DN_NODE_PINNABLE);
	assert_int_equal(CALL(t, ROOT, setxattr, walk(t, ROOT, "f").id, "system.posix_acl_access",
			      &acl, sizeof(acl), 0),
			 0);
	assert_int_equal(walk(t, USER, "f").flags, DN_MAY_WRITE);
}

static void sticky_directory_protects_other_peoples_files(void **state)
{
	struct table *t = *state;

	put_file(t->below, "/tmp/f", "");
	set_mode(t, "tmp", 01777, 0, 0);
	assert_int_equal(CALL(t, USER, remove, walk(t, USER, "tmp").id, "f", false), -EPERM);
	set_mode(t, "tmp/f", 0644, USER_ID, 0);
	assert_int_equal(CALL(t, USER, remove, walk(t, USER, "tmp").id, "f", false), 0);
}

static void new_file_takes_a_setgid_directorys_group_and_the_umask(void **state)
{
	struct table *t = *state;
	const struct dn_new_file dir = {.mode = S_IFDIR | 0777};
	struct dn_node_info info;

	put_dir(t->below, "/team");
	set_mode(t, "team", 02770, 0, USER_GROUP);
	assert_int_equal(CALL(t, USER, make, walk(t, USER, "team").id, "d", &dir, 027, &info), 0);
	assert_int_equal(info.attr.mode, S_IFDIR | 02750);
	assert_int_equal(info.attr.uid, USER_ID);
	assert_int_equal(info.attr.gid, USER_GROUP);
}

static void write_by_an_ordinary_user_clears_set_id_bits(void **state)
{
	struct table *t = *state;
	uint64_t offset = 0;

	put_file(t->below, "/f", "");
	set_mode(t, "f", 06777, 0, 0);
	CALL(t, ROOT, write, open_path(t, ROOT, "f", O_WRONLY), "x", 1, &offset, 0);
	assert_int_equal(attr_at(t->below, "/f").mode, S_IFREG | 06777);
	CALL(t, USER, write, open_path(t, USER, "f", O_WRONLY), "x", 1, &offset, 0);
	assert_int_equal(attr_at(t->below, "/f").mode, S_IFREG | 0777);
}

static void kernels_truncate_by_an_outsider_clears_setgid_without_group_execute(void **state)
{
	struct table *t = *state;
	struct dn_call outsider = call_of(t, KERNEL);

	put_file(t->below, "/f", "x");
	set_mode(t, "f", 02666, 0, 0);

	struct dn_node_info info = walk(t, KERNEL, "f");

	outsider.uid = outsider.gid = USER_ID;
	dn_call_setattr(&outsider, NODE(info.id), &(struct dn_attr){0}, DN_SET_SIZE, &info);
	assert_int_equal(info.attr.mode, S_IFREG | 0666);
}

static void owner_may_give_a_file_only_to_a_group_of_theirs(void **state)
{
	struct table *t = *state;
	struct dn_attr wanted = {.gid = USER_GROUP + 1};

	put_file(t->below, "/f", "");
	set_mode(t, "f", 0644, USER_ID, USER_ID);

	struct dn_node_info info = walk(t, USER, "f");

	assert_int_equal(CALL(t, USER, setattr, NODE(info.id), &wanted, DN_SET_UID, &info), -EPERM);
	assert_int_equal(CALL(t, USER, setattr, NODE(info.id), &wanted, DN_SET_GID, &info), -EPERM);
	wanted.gid = USER_GROUP;
	assert_int_equal(CALL(t, USER, setattr, NODE(info.id), &wanted, DN_SET_GID, &info), 0);
}

static void names_that_would_escape_are_refused(void **state)
{
	struct table *t = *state;
	struct dn_node_info info;

	assert_int_equal(CALL(t, ROOT, lookup, t->root, "..", &info), -EXDEV);
	assert_int_equal(CALL(t, ROOT, lookup, t->root, "../x", &info), -EINVAL);
	assert_int_equal(CALL(t, ROOT, remove, t->root, "..", true), -EINVAL);
	assert_int_equal(CALL(t, ROOT, setxattr, t->root, "ceph.quota.max_bytes", "1", 1, 0),
			 -EOPNOTSUPP);
}

int access_tests(void)
{
	const struct CMUnitTest tests[] = {
		TABLE_TEST(guessed_id_of_an_unreachable_file_is_refused),
		TABLE_TEST(pin_gives_no_right_to_an_unreadable_file),
		TABLE_TEST(chmod_spares_a_pinned_reader_and_no_other),
		TABLE_TEST(handle_allows_only_what_it_was_opened_for),
		TABLE_TEST(acl_decides_for_named_users),
		TABLE_TEST(sticky_directory_protects_other_peoples_files),
		TABLE_TEST(new_file_takes_a_setgid_directorys_group_and_the_umask),
		TABLE_TEST(write_by_an_ordinary_user_clears_set_id_bits),
		TABLE_TEST(kernels_truncate_by_an_outsider_clears_setgid_without_group_execute),
		TABLE_TEST(owner_may_give_a_file_only_to_a_group_of_theirs),
		TABLE_TEST(names_that_would_escape_are_refused),
	};

	return cmocka_run_group_tests_name("permissions", tests, NULL, NULL);
}
