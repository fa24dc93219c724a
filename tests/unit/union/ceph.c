/* The union over CephFS. */
#include <cephfs/libcephfs.h>

#include "../ceph/cluster.h"
#include "model.h"

static struct tenant *tenant;

static int ceph_setup(void **state)
{
	tenant_setup(state);
	tenant = *state;
	*state = rig_create(tenant->layer);
	return 0;
}

static int ceph_teardown(void **state)
{
	rig_teardown(state);
	*state = tenant;
	return tenant_teardown(state);
}

RIG_CASE(random_operations_give_what_a_plain_directory_gives)
{
	model_run(rig, 800, false);
}

RIG_CASE(another_client_of_the_cluster_accepts_the_layers)
{
	char *before;

	free(put_pattern(rig->disk, "/0/dir/file", 3 * BLOCK));
	assert_int_equal(write_path(rig_mount(rig), "/dir/file", "new", 3, BLOCK), 3);
	assert_ok(rename_path(rig->mount, "/dir", "/moved", 0));
	before = describe(rig->mount, "/", DESCRIBE_INOS | DESCRIBE_MTIMES);
	rig_unmount(rig);
	tenant_disconnect(tenant);
	tenant_connect(tenant);
	rig->disk = tenant->layer;

	assert_same_tree(describe(rig_mount(rig), "/", DESCRIBE_INOS | DESCRIBE_MTIMES), before);
}

RIG_CASE(a_snapshot_of_the_upper_layer_serves_as_a_lower_one)
{
	const char *snapshot = strdupa(format("%s/upper/.snap/then", tenant->path));

	put_file(rig->disk, "/0/file", "hello");
	assert_int_equal(write_path(rig_mount(rig), "/file", "j", 1, 0), 1);
	put_file(rig->mount, "/new", "then");
	rig_unmount(rig);
	assert_ok(DN_CALL(rig->disk, fsync, NULL));
	assert_ok(ceph_mkdir(admin_mount(), snapshot, 0755));
	put_file(rig_mount(rig), "/new", "now");
	put_file(rig->mount, "/file", "now");
	rig_unmount(rig);

	rig->upper_path = "/next";
	rig->lower_paths[0] = "/upper/.snap/then";
	rig->lower_paths[1] = "/0";
	rig->config.lower_count = 2;
	assert_file_holds(rig_mount(rig), "/file", "jello");
	assert_file_holds(rig->mount, "/new", "then");
	rig_unmount(rig);
	assert_ok(ceph_rmdir(admin_mount(), snapshot));
}

RIG_CASE(a_file_and_its_snapshot_have_different_numbers)
{
	const char *snapshot = strdupa(format("%s/0/.snap/then", tenant->path));

	put_file(rig->disk, "/0/old-name", "same inode");
	assert_ok(DN_CALL(rig->disk, fsync, NULL));
	assert_ok(ceph_mkdir(admin_mount(), snapshot, 0755));
	assert_ok(rename_path(rig->disk, "/0/old-name", "/0/new-name", 0));
	rig->lower_paths[1] = "/0/.snap/then";
	rig->config.lower_count = 2;
	put_file(rig_mount(rig), "/old-name", "changed");

	assert_int_not_equal(attr_at(rig->mount, "/old-name").ino,
			     attr_at(rig->mount, "/new-name").ino);
	assert_file_holds(rig->mount, "/new-name", "same inode");
	rig_unmount(rig);
	assert_ok(ceph_rmdir(admin_mount(), snapshot));
}

#define CEPH_TEST(function) cmocka_unit_test_setup_teardown(function, ceph_setup, ceph_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CEPH_TEST(random_operations_give_what_a_plain_directory_gives),
		CEPH_TEST(another_client_of_the_cluster_accepts_the_layers),
		CEPH_TEST(a_snapshot_of_the_upper_layer_serves_as_a_lower_one),
		CEPH_TEST(a_file_and_its_snapshot_have_different_numbers),
	};

	return cluster_leave(cmocka_run_group_tests(tests, NULL, NULL));
}
