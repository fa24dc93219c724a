/* The contract: attributes, extended attributes and ACLs. */
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#include "support/contract_cases.h"

static struct dn_new_file foreign_file(uint32_t mode)
{
	return geteuid() ? (struct dn_new_file){.mode = mode, .uid = geteuid(), .gid = getegid()}
			 : (struct dn_new_file){.mode = mode, .uid = 1234, .gid = 5678};
}

static void assert_made_exactly(struct dn_layer *layer, struct dn_node *dir, const char *name,
				struct dn_new_file file)
{
	struct dn_node *node;
	struct dn_attr attrs[2];

	file.target = "target";
	assert_ok(DN_CALL(layer, make, dir, name, &file, &node, &attrs[0]));
	attrs[1] = attr_of(layer, node);
	DN_CALL(layer, put, node);
	for (size_t i = 0; i < DN_COUNT(attrs); i++) {
		assert_int_equal(attrs[i].mode, file.mode);
		assert_int_equal(attrs[i].uid, file.uid);
		assert_int_equal(attrs[i].gid, file.gid);
	}
}

CONTRACT(a_new_file_has_exactly_the_owner_and_mode_asked_for)
{
	struct dn_node *root = contract_hold(test, "/");
	mode_t mask = umask(077);

	assert_made_exactly(layer, root, "open", foreign_file(S_IFREG | 0666));
	umask(mask);
	assert_made_exactly(layer, root, "set-id", foreign_file(S_IFREG | 06755));
	assert_made_exactly(layer, root, "shut", foreign_file(S_IFREG));
	assert_made_exactly(layer, root, "link", foreign_file(S_IFLNK | 0777));
	assert_made_exactly(layer, root, "shared", foreign_file(S_IFDIR | 03777));
}

CONTRACT(a_set_group_id_parent_passes_nothing_on)
{
	struct dn_new_file parent = foreign_file(S_IFDIR | 02775);
	const uint32_t modes[] = {S_IFREG | 0644, S_IFDIR | 0755, S_IFLNK | 0777, S_IFIFO | 0600};

	assert_ok(make_path(layer, "/dir", &parent));

	struct dn_node *dir = contract_hold(test, "/dir");

	for (size_t i = 0; i < DN_COUNT(modes); i++)
		assert_made_exactly(
			layer, dir, (char[]){'a' + i, 0},
			(struct dn_new_file){.mode = modes[i], .uid = geteuid(), .gid = getegid()});
}

CONTRACT(setattr_sets_only_what_it_is_told_to)
{
	struct dn_new_file owner = foreign_file(0);
	const struct dn_attr new = {.mode = 0600,
				    .uid = owner.uid,
				    .gid = owner.gid,
				    .atime = {1000, 123456789},
				    .mtime = {2000, 987654321}};

	put_file(layer, "/file", "data");
	assert_ok(setattr_path(layer, "/file", &new, DN_SET_GID | DN_SET_ATIME));

	struct dn_attr attr = attr_at(layer, "/file");

	assert_int_equal(attr.mode, S_IFREG | 0644);
	assert_int_equal(attr.uid, geteuid());
	assert_int_equal(attr.gid, new.gid);
	assert_true(attr.mtime.tv_sec > 2000);
	assert_ok(setattr_path(layer, "/file", &new, DN_SET_MODE | DN_SET_UID | DN_SET_MTIME));
	assert_file_holds(layer, "/file", "data");
	assert_ok(DN_CALL(layer, fsync, NULL));
	attr = attr_at(layer, "/file");
	assert_int_equal(attr.mode, S_IFREG | 0600);
	assert_int_equal(attr.uid, new.uid);
	assert_int_equal(contract_ns(attr.atime), contract_ns(new.atime));
	assert_int_equal(contract_ns(attr.mtime), contract_ns(new.mtime));
}

CONTRACT(setattr_always_moves_ctime)
{
	const uint32_t fields[] = {0, DN_SET_MODE, DN_SET_UID, DN_SET_SIZE, DN_SET_MTIME};

	put_file(layer, "/file", "data");
	for (size_t i = 0; i < DN_COUNT(fields); i++) {
		struct dn_attr same = attr_at(layer, "/file");

		contract_outwait(same.ctime);
		assert_ok(setattr_path(layer, "/file", &same, fields[i]));
		assert_true(contract_ns(attr_at(layer, "/file").ctime) > contract_ns(same.ctime));
	}
}

CONTRACT(a_size_comes_with_a_new_mtime_unless_one_is_given)
{
	put_file(layer, "/file", "data");
	assert_ok(setattr_path(layer, "/file", &(struct dn_attr){.size = 2, .mtime = {5, 0}},
			       DN_SET_SIZE | DN_SET_MTIME));
	assert_int_equal(attr_at(layer, "/file").mtime.tv_sec, 5);
	assert_ok(truncate_path(layer, "/file", 3));
	assert_true(attr_at(layer, "/file").mtime.tv_sec > 5);
	assert_file_bytes(layer, "/file", "da", 3);
}

CONTRACT(no_change_clears_a_set_id_bit)
{
	struct dn_new_file owner = foreign_file(0);

	assert_ok(mknod_path(layer, "/file", S_IFREG | 06755));
	assert_int_equal(write_path(layer, "/file", "data", 4, 0), 4);
	assert_ok(truncate_path(layer, "/file", 2));
	assert_ok(DN_CALL(layer, fallocate, contract_hold(test, "/file"), 0, 0, 10));
	assert_ok(setattr_path(layer, "/file",
			       &(struct dn_attr){.uid = owner.uid, .gid = owner.gid},
			       DN_SET_UID | DN_SET_GID));
	assert_ok(DN_CALL(layer, fsync, NULL));
	assert_int_equal(attr_at(layer, "/file").mode, S_IFREG | 06755);
}

CONTRACT(modes_deny_nothing)
{
	char value;

	assert_ok(mknod_path(layer, "/dir", S_IFDIR));
	assert_ok(mknod_path(layer, "/dir/sub", S_IFDIR | 0555));
	assert_ok(mknod_path(layer, "/dir/file", S_IFREG));

	struct dn_node *file = contract_hold(test, "/dir/file");

	put_file(layer, "/dir/file", "data");
	assert_ok(DN_CALL(layer, fsync, file));
	assert_file_holds(layer, "/dir/file", "data");
	assert_ok(DN_CALL(layer, setxattr, file, "user.a", "1", 1, 0));
	assert_int_equal(DN_CALL(layer, getxattr, file, "user.a", &value, 1), 1);
	assert_ok(link_path(layer, "/dir/file", "/dir/sub/link"));
	assert_ok(rename_path(layer, "/dir/sub", "/moved", 0));
	assert_lists(layer, "/dir", "file");
	assert_ok(unlink_path(layer, "/dir/file"));
	assert_int_equal(attr_of(layer, file).mode, S_IFREG);
	assert_int_equal(attr_at(layer, "/dir").mode, S_IFDIR);
	assert_int_equal(attr_at(layer, "/moved").mode, S_IFDIR | 0555);
}

static void check_xattr(struct dn_layer *layer, struct dn_node *node, const char *name)
{
	ssize_t listed = (ssize_t)strlen(name) + 1;
	char found[64];

	assert_int_equal(DN_CALL(layer, getxattr, node, name, found, sizeof(found)), -ENODATA);
	assert_int_equal(DN_CALL(layer, setxattr, node, name, "x", 1, XATTR_REPLACE), -ENODATA);
	assert_ok(DN_CALL(layer, setxattr, node, name, "a\0b", 3, XATTR_CREATE));
	assert_int_equal(DN_CALL(layer, setxattr, node, name, "x", 1, XATTR_CREATE), -EEXIST);
	assert_int_equal(DN_CALL(layer, getxattr, node, name, NULL, 0), 3);
	assert_int_equal(DN_CALL(layer, getxattr, node, name, found, 2), -ERANGE);
	assert_int_equal(DN_CALL(layer, getxattr, node, name, found, sizeof(found)), 3);
	assert_memory_equal(found, "a\0b", 3);
	assert_int_equal(DN_CALL(layer, listxattr, node, NULL, 0), listed);
	assert_int_equal(DN_CALL(layer, listxattr, node, found, 2), -ERANGE);
	assert_int_equal(DN_CALL(layer, listxattr, node, found, sizeof(found)), listed);
	assert_string_equal(found, name);
	assert_ok(DN_CALL(layer, setxattr, node, name, "", 0, XATTR_REPLACE));
	assert_int_equal(DN_CALL(layer, getxattr, node, name, found, sizeof(found)), 0);
	assert_ok(DN_CALL(layer, removexattr, node, name));
	assert_int_equal(DN_CALL(layer, removexattr, node, name), -ENODATA);
	assert_int_equal(DN_CALL(layer, listxattr, node, found, sizeof(found)), 0);
}

CONTRACT(extended_attributes_work_as_the_system_calls_do)
{
	put_file(layer, "/dir/file", "");
	put_symlink(layer, "/link", "dir/file");

	check_xattr(layer, contract_hold(test, "/dir/file"), "user.colour");
	check_xattr(layer, contract_hold(test, "/dir"), "user.colour");
	if (!geteuid())
		check_xattr(layer, contract_hold(test, "/link"), "trusted.colour");
}

struct acl {
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry owner, user, group, mask, other;
};

static const struct acl acl_750 = {
	{POSIX_ACL_XATTR_VERSION},
	{ACL_USER_OBJ, 7, ACL_UNDEFINED_ID},
	{ACL_USER, 7, 1234},
	{ACL_GROUP_OBJ, 4, ACL_UNDEFINED_ID},
	{ACL_MASK, 5, ACL_UNDEFINED_ID},
	{ACL_OTHER, 0, ACL_UNDEFINED_ID},
};

static struct acl acl_of(struct contract *test, const char *path, const char *name)
{
	struct acl acl = {0};

	assert_int_equal(
		DN_CALL(test->layer, getxattr, contract_hold(test, path), name, &acl, sizeof(acl)),
		sizeof(acl));
	return acl;
}

CONTRACT(an_acl_and_the_mode_stay_in_step)
{
	put_file(layer, "/file", "");

	assert_ok(DN_CALL(layer, setxattr, contract_hold(test, "/file"), "system.posix_acl_access",
			  &acl_750, sizeof(acl_750), 0));
	assert_int_equal(attr_at(layer, "/file").mode, S_IFREG | 0750);
	assert_ok(setattr_path(layer, "/file", &(struct dn_attr){.mode = 0614}, DN_SET_MODE));

	struct acl acl = acl_of(test, "/file", "system.posix_acl_access");

	assert_int_equal(acl.mask.e_perm, 1);
	assert_int_equal(acl.other.e_perm, 4);
	assert_int_equal(acl.user.e_perm, 7);
}

CONTRACT(new_files_inherit_a_default_acl)
{
	put_dir(layer, "/dir");
	assert_ok(DN_CALL(layer, setxattr, contract_hold(test, "/dir"), "system.posix_acl_default",
			  &acl_750, sizeof(acl_750), 0));

	assert_ok(mknod_path(layer, "/dir/file", S_IFREG | 04666));
	assert_ok(mknod_path(layer, "/dir/sub", S_IFDIR | 0777));

	assert_int_equal(attr_at(layer, "/dir/file").mode, S_IFREG | 04640);
	assert_int_equal(attr_at(layer, "/dir/sub").mode, S_IFDIR | 0750);
	assert_int_equal(acl_of(test, "/dir/file", "system.posix_acl_access").user.e_id, 1234);
	assert_int_equal(acl_of(test, "/dir/sub", "system.posix_acl_default").mask.e_perm, 5);
}

const struct contract_case contract_attrs[] = {
	CONTRACT_CASE(a_new_file_has_exactly_the_owner_and_mode_asked_for),
	CONTRACT_CASE(a_set_group_id_parent_passes_nothing_on),
	CONTRACT_CASE(setattr_sets_only_what_it_is_told_to),
	CONTRACT_CASE(setattr_always_moves_ctime),
	CONTRACT_CASE(a_size_comes_with_a_new_mtime_unless_one_is_given),
	CONTRACT_CASE(no_change_clears_a_set_id_bit),
	CONTRACT_CASE(modes_deny_nothing),
	CONTRACT_CASE(extended_attributes_work_as_the_system_calls_do),
	CONTRACT_CASE(an_acl_and_the_mode_stay_in_step),
	CONTRACT_CASE(new_files_inherit_a_default_acl),
	{0},
};
