/* What the ceph libservice promises beyond the contract. */
#include <cephfs/libcephfs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "cluster.h"
#include "common/cleanup.h"
#include "common/util.h"
#include "libservices/ceph/internal.h"
#include "support/scratch.h"

static const char *admin_path(char path[static PATH_MAX], struct tenant *tenant, const char *rest)
{
	snprintf(path, PATH_MAX, "%s%s", tenant->path, rest);
	return path;
}

#define ADMIN_PATH(tenant, rest) admin_path((char[PATH_MAX]){0}, tenant, rest)

static void assert_frozen(struct dn_layer *layer, struct dn_node *file)
{
	assert_int_equal(write_path(layer, "/.snap/then/file", "x", 1, 0), -EROFS);
	assert_int_equal(truncate_path(layer, "/.snap/then/file", 0), -EROFS);
	assert_int_equal(DN_CALL(layer, fallocate, file, 0, 0, 100), -EROFS);
	assert_int_equal(DN_CALL(layer, setxattr, file, "user.a", "", 0, 0), -EROFS);
	assert_int_equal(DN_CALL(layer, removexattr, file, "user.a"), -EROFS);
	assert_int_equal(mknod_path(layer, "/.snap/then/new", S_IFREG), -EROFS);
	assert_int_equal(link_path(layer, "/.snap/then/file", "/link"), -EROFS);
	assert_int_equal(unlink_path(layer, "/.snap/then/file"), -EROFS);
	assert_int_equal(rename_path(layer, "/file", "/.snap/then/file", 0), -EROFS);
	assert_int_equal(rename_path(layer, "/file", "/.snap", 0), -EROFS);
	assert_int_equal(mknod_path(layer, "/.snap/another", S_IFDIR), -EROFS);
	assert_int_equal(rmdir_path(layer, "/.snap/then"), -EROFS);
	assert_int_equal(mknod_path(layer, "/.snap", S_IFDIR), -EEXIST);
	assert_ok(DN_CALL(layer, fsync, file));
}

static void a_snapshot_is_a_file_of_its_own_and_cannot_be_changed(void **state)
{
	struct tenant *tenant = *state;
	struct dn_layer *layer = tenant->layer;

	put_file(layer, "/file", "then");
	assert_ok(DN_CALL(layer, commit));
	assert_ok(ceph_mkdir(admin_mount(), ADMIN_PATH(tenant, "/.snap/then"), 0755));
	put_file(layer, "/file", "and now");

	struct dn_node *live = node_at(layer, "/file"), *old = node_at(layer, "/.snap/then/file");

	assert_ptr_not_equal(live, old);
	assert_int_not_equal(attr_of(layer, live).ino, attr_of(layer, old).ino);
	assert_int_not_equal(attr_at(layer, "/.snap").ino, attr_at(layer, "/.snap/then").ino);
	assert_frozen(layer, old);
	assert_node_holds(layer, old, "then", 4);
	assert_node_holds(layer, live, "and now", 7);
	assert_lists(layer, "/", "file");
	assert_lists(layer, "/.snap", "then");
	assert_lists(layer, "/.snap/then", "file");
	DN_CALL(layer, put, live);
	DN_CALL(layer, put, old);
	assert_ok(ceph_rmdir(admin_mount(), ADMIN_PATH(tenant, "/.snap/then")));
}

static void directories_look_like_local_ones(void **state)
{
	struct dn_layer *layer = ((struct tenant *)*state)->layer;

	put_file(layer, "/dir/a/file", "data");
	put_dir(layer, "/dir/b");

	assert_int_equal(attr_at(layer, "/dir").nlink, 4);
	assert_int_equal(attr_at(layer, "/dir").size, 4096);
	assert_ok(rmdir_path(layer, "/dir/b"));
	assert_int_equal(attr_at(layer, "/dir").nlink, 3);
}

static void a_quota_holds_and_cannot_be_seen_or_lifted(void **state)
{
	struct tenant *tenant = *state;
	struct dn_layer *layer = tenant->layer;
	const char *quota = "ceph.quota.max_bytes";
	char names[64];

	assert_ok(ceph_mkdir(admin_mount(), ADMIN_PATH(tenant, "/small"), 0755));
	assert_ok(ceph_setxattr(admin_mount(), ADMIN_PATH(tenant, "/small"), quota, "4096", 4, 0));
	put_file(layer, "/small/file", "fits");

	struct dn_node *dir = node_at(layer, "/small");

	assert_int_equal(write_path(layer, "/small/file", "x", 1, DN_MIB), -EDQUOT);
	assert_int_equal(truncate_path(layer, "/small/file", DN_MIB), -EDQUOT);
	assert_file_holds(layer, "/small/file", "fits");
	assert_int_equal(DN_CALL(layer, listxattr, dir, names, sizeof(names)), 0);
	assert_int_equal(DN_CALL(layer, setxattr, dir, quota, "0", 1, 0), -EPERM);
	assert_int_equal(DN_CALL(layer, removexattr, dir, quota), -EPERM);
	DN_CALL(layer, put, dir);
}

static void another_clients_changes_are_seen_at_once(void **state)
{
	struct tenant *tenant = *state;

	put_file(tenant->layer, "/file", "ours");
	assert_file_holds(tenant->layer, "/file", "ours");
	assert_missing(tenant->layer, "/moved");

	int fd = ceph_open(admin_mount(), ADMIN_PATH(tenant, "/file"), O_WRONLY, 0);

	assert_int_equal(ceph_write(admin_mount(), fd, "theirs", 6, 0), 6);
	assert_ok(ceph_close(admin_mount(), fd));
	assert_ok(ceph_rename(admin_mount(), ADMIN_PATH(tenant, "/file"),
			      ADMIN_PATH(tenant, "/moved")));

	assert_missing(tenant->layer, "/file");
	assert_file_holds(tenant->layer, "/moved", "theirs");
}

/* How many replies the client has had from the metadata server, by its admin socket. */
static long replies_count(const struct sockaddr_un *address)
{
	static const char request[] = "{\"prefix\": \"perf dump\", \"logger\": \"client\"}";
	dn_autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char answer[8192] = {0};

	assert_ok(connect(fd, (const struct sockaddr *)address, sizeof(*address)));
	assert_int_equal(write(fd, request, sizeof(request)), sizeof(request));
	assert_true(recv(fd, answer, sizeof(answer) - 1, MSG_WAITALL) > 4);

	const char *counter = strstr(answer + 4, "\"lat\"");

	assert_non_null(counter);
	return strtol(counter + strcspn(counter, "0123456789"), NULL, 10);
}

static void create_and_unlink_cost_one_request_each_and_questions_none(void **state)
{
	struct tenant *tenant = *state;
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	char *scratch = scratch_create(), more[256], value;

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/asok", scratch);
	snprintf(more, sizeof(more), "[client]\nadmin socket = %s\n", address.sun_path);
	snprintf(tenant->conf, sizeof(tenant->conf), "%s/ceph.conf", scratch);
	conf_derive(tenant->conf, more);
	tenant_disconnect(tenant);
	tenant_connect(tenant);

	struct dn_layer *layer = tenant->layer;

	put_dir(layer, "/dir");

	long before = replies_count(&address);

	for (int i = 0; i < 20; i++) {
		assert_missing(layer, "/dir/file");
		put_file(layer, "/dir/file", "data");
		assert_file_holds(layer, "/dir/file", "data");

		struct dn_node *file = node_at(layer, "/dir/file");

		assert_int_equal(DN_CALL(layer, getxattr, file, "user.a", &value, 1), -ENODATA);
		assert_ok(unlink_path(layer, "/dir/file"));
		DN_CALL(layer, put, file);
	}
	assert_int_equal(replies_count(&address) - before, 2 * 20);
	scratch_remove(scratch);
}

static void (*real_flush)(void *context);
static _Atomic int flushes;

static void counted_flush(void *context)
{
	real_flush(context);
	flushes++;
}

static bool has_flushed_and_sleeps(struct dn_layer *layer, int count)
{
	struct cfs_stalls *stalls = &cfs_of(layer)->stalls;
	DN_GUARD(&stalls->lock);

	return stalls->idle && flushes == count;
}

/* The listing stands for a request that the server has left waiting. */
static int change_and_await_flush(void *layer, const char *name, uint64_t ino, uint32_t type)
{
	(void)name, (void)ino, (void)type;
	for (int i = 0; i < 2; i++) {
		assert_ok(i ? unlink_path(layer, "/made") : mknod_path(layer, "/made", S_IFREG));
		for (int tries = 0; !has_flushed_and_sleeps(layer, i + 1); usleep(10000))
			assert_true(++tries < 6000);
	}
	return 0;
}

static void a_request_that_outlives_a_change_has_the_journal_flushed(void **state)
{
	struct dn_layer *layer = ((struct tenant *)*state)->layer;

	put_file(layer, "/dir/file", "data");
	assert_false(cfs_of(layer)->stalls.started);
	real_flush = cfs_of(layer)->stalls.flush;
	cfs_of(layer)->stalls.flush = counted_flush;

	struct dn_node *dir = node_at(layer, "/dir");

	assert_ok(DN_CALL(layer, list, dir, change_and_await_flush, layer));
	assert_int_equal(flushes, 2);
	DN_CALL(layer, put, dir);
}

static const struct dn_attr stamped = {
	.mode = 0604, .uid = 1234, .gid = 5678, .atime = {1000, 1}, .mtime = {2000, 2}};

/* The life of a process that is killed. It leaves a token for /written in /token. */
static void victim_live(const char *path)
{
	struct tenant tenant;
	struct dn_token token;

	tenant_describe(&tenant);
	snprintf(tenant.path, sizeof(tenant.path), "%s", path);
	tenant_connect(&tenant);

	struct dn_layer *layer = tenant.layer;

	put_file(layer, "/written", "data");
	assert_ok(DN_CALL(layer, token_make, node_at(layer, "/written"), &token));
	put_bytes(layer, "/token", &token, sizeof(token));
	put_file(layer, "/stamped", "data");
	assert_ok(
		setattr_path(layer, "/stamped", &stamped,
			     DN_SET_MODE | DN_SET_UID | DN_SET_GID | DN_SET_ATIME | DN_SET_MTIME));
	assert_ok(DN_CALL(layer, commit));

	/* These need no commit. */
	assert_ok(rename_path(layer, "/written", "/moved", 0));
	put_file(layer, "/grown", "");
	assert_ok(truncate_path(layer, "/grown", 12345));
	assert_ok(DN_CALL(layer, setxattr, node_at(layer, "/grown"), "user.a", "1", 1, 0));
	raise(SIGKILL);
}

static void what_was_committed_survives_kill_9(void **state)
{
	struct tenant *tenant = *state;
	struct dn_token token;
	struct dn_node *node;
	struct dn_attr attr;

	tenant_disconnect(tenant);

	int end = program_run((const char *[]){"/proc/self/exe", tenant->path, NULL}, NULL, 0);

	assert_true(WIFSIGNALED(end) && WTERMSIG(end) == SIGKILL);
	tenant_connect(tenant);

	struct dn_layer *layer = tenant->layer;

	assert_int_equal(read_path(layer, "/token", &token, sizeof(token), 0), sizeof(token));
	assert_ok(DN_CALL(layer, token_find, &token, &node, &attr));
	assert_node_holds(layer, node, "data", 4);
	assert_int_equal(write_path(layer, "/moved", "D", 1, 0), 1);
	assert_node_holds(layer, node, "Data", 4);
	DN_CALL(layer, put, node);
	node = node_at(layer, "/grown");
	assert_int_equal(attr_of(layer, node).size, 12345);
	assert_int_equal(DN_CALL(layer, getxattr, node, "user.a", NULL, 0), 1);
	DN_CALL(layer, put, node);
	assert_file_holds(layer, "/stamped", "data");
	attr = attr_at(layer, "/stamped");
	assert_int_equal(attr.mode, S_IFREG | stamped.mode);
	assert_int_equal(attr.uid, stamped.uid);
	assert_int_equal(attr.gid, stamped.gid);
	assert_memory_equal(&attr.atime, &stamped.atime, sizeof(attr.atime));
	assert_memory_equal(&attr.mtime, &stamped.mtime, sizeof(attr.mtime));
}

static void an_evicted_client_does_not_claim_to_have_committed(void **state)
{
	struct tenant *tenant = *state;
	struct dn_layer *evicted = tenant->layer;

	put_file(evicted, "/file", "data");

	struct dn_node *node = node_at(evicted, "/file");

	tenant_connect(tenant);

	assert_true(DN_CALL(evicted, commit) < 0);
	assert_true(DN_CALL(evicted, write, node, "late", 4, 0, DN_AUDIENCE_PRIVATE) < 0);
	DN_CALL(evicted, put, node);
	DN_CALL(evicted, destroy);
	assert_file_holds(tenant->layer, "/file", "data");
}

static void replacing_one_name_of_a_file_leaves_its_others(void **state)
{
	struct dn_layer *layer = ((struct tenant *)*state)->layer;

	put_file(layer, "/old", "old");
	put_file(layer, "/new", "new");
	put_dir(layer, "/listed");
	put_dir(layer, "/unlisted");
	assert_ok(link_path(layer, "/old", "/listed/link"));
	assert_ok(link_path(layer, "/old", "/unlisted/link"));
	assert_lists(layer, "/listed", "link");

	assert_ok(rename_path(layer, "/new", "/old", 0));
	assert_ok(DN_CALL(layer, commit));

	assert_file_holds(layer, "/listed/link", "old");
	assert_file_holds(layer, "/unlisted/link", "old");
	assert_lists(layer, "/listed", "link");
}

#define TENANT_TEST(function)                                                                      \
	cmocka_unit_test_setup_teardown(function, tenant_setup, tenant_teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TENANT_TEST(a_snapshot_is_a_file_of_its_own_and_cannot_be_changed),
		TENANT_TEST(directories_look_like_local_ones),
		TENANT_TEST(a_quota_holds_and_cannot_be_seen_or_lifted),
		TENANT_TEST(another_clients_changes_are_seen_at_once),
		TENANT_TEST(create_and_unlink_cost_one_request_each_and_questions_none),
		TENANT_TEST(replacing_one_name_of_a_file_leaves_its_others),
		TENANT_TEST(a_request_that_outlives_a_change_has_the_journal_flushed),
		TENANT_TEST(what_was_committed_survives_kill_9),
		TENANT_TEST(an_evicted_client_does_not_claim_to_have_committed),
	};

	if (argc == 2)
		victim_live(argv[1]);
	return cluster_leave(cmocka_run_group_tests(tests, NULL, NULL));
}
