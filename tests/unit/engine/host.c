/* The engine's dealings with the host that the end-to-end tests cannot reach on every machine: both
 * versions of cgroups, NUMA nodes, fusermount3, and large messages. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "engine/cgroup_live.h"
#include "engine/channel.h"
#include "engine/kernel_mount.h"
#include "engine/nodes.h"
#include "engine/units.h"
#include "support/scratch.h"
#include "support/test.h"

#define POOL "unit-test"

static struct dn_pathname scratch;
static struct dn_error error;

static struct dn_pathname at(const char *name)
{
	return dn_pathname("%s/%s", scratch.text, name);
}

static int set_up(void **state)
{
	*state = scratch_create();
	return dn_pathname_resolve(*state, &scratch);
}

static int tear_down(void **state)
{
	struct dn_pathname point = at("a b");

	dn_kernel_unmount(POOL, point.text, dn_kernel_mount_find(POOL, point.text), true, NULL);
	scratch_remove(*state);
	return 0;
}

static void text_put(const char *name, const char *text)
{
	dn_autoclose int fd = open(at(name).text, O_WRONLY | O_CREAT | O_TRUNC, 0600);

	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

static void assert_text(const char *name, const char *expected)
{
	dn_autoclose int fd = open(at(name).text, O_RDONLY);
	char text[64] = "";

	assert_true(read(fd, text, sizeof(text) - 1) >= 0);
	assert_string_equal(text, expected);
}

/* Returns the directory, or "". */
static struct dn_pathname cgroup_of(const char *controller, const char *parent)
{
	struct dn_pathname mountinfo = at("mountinfo"), membership = at("membership"), dir;
	const struct dn_cgroup_sources sources = {mountinfo.text, membership.text};

	if (dn_cgroup_find(&sources, controller, parent, &dir, &error) < 0)
		*dir.text = '\0';
	return dir;
}

static void each_controller_is_found_in_its_own_hierarchy(void **state)
{
	(void)state;
	text_put("membership", "0::/unified\n4:memory:/a:b\n3:cpu,cpuacct:/c\n2:cpuset:/box/in\n");
	text_put("mountinfo",
		 "1 0 0:1 / /cg/unified rw shared:1 - cgroup2 cgroup2 rw\n"
		 "2 0 0:2 / /cg/my\\040memory rw - cgroup cgroup rw,memory\n"
		 "3 0 0:3 /box /cg/cpuset rw shared:2 master:3 - cgroup cgroup rw,cpuset\n"
		 "4 0 0:4 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n");

	assert_string_equal(cgroup_of("memory", NULL).text, "/cg/my memory/a:b");
	assert_string_equal(cgroup_of("memory", "/").text, "/cg/my memory");
	assert_string_equal(cgroup_of("cpuset", NULL).text, "/cg/cpuset/in");
	assert_string_equal(cgroup_of("cpuset", "/outside").text, "");
}

static void both_controllers_share_the_unified_hierarchy(void **state)
{
	(void)state;
	text_put("membership", "0::/user.slice/s.scope\n");
	text_put("mountinfo", "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw,memory_recursiveprot\n");

	assert_string_equal(cgroup_of("memory", NULL).text, "/cg/user.slice/s.scope");
	assert_string_equal(cgroup_of("cpuset", "pools.slice/").text, "/cg/pools.slice");
	assert_string_equal(cgroup_of("cpuset", "/..").text, "");

	text_put("membership", "0::/danaus-web-0a/programs\n");
	assert_string_equal(cgroup_of("memory", NULL).text, "/cg/danaus-web-0a");
	text_put("membership", "0::/other/programs\n");
	assert_string_equal(cgroup_of("memory", NULL).text, "/cg/other/programs");
}

static void a_unified_cgroup_is_given_its_controllers_and_limits(void **state)
{
	(void)state;
	assert_int_equal(dn_pathname_make_dirs(at("pool").text, 0700), 0);
	text_put("cgroup.controllers", "cpuset memory\n");
	text_put("cgroup.subtree_control", "cpuset\n");
	text_put("pool/cpuset.cpus", "");
	text_put("pool/cpuset.mems", "");
	text_put("pool/memory.max", "");

	assert_int_equal(dn_cgroup_limit_cpus(at("pool").text, "0-3", "1", &error), 0);
	assert_text("cgroup.subtree_control", "cpuset\n");
	assert_int_equal(dn_cgroup_limit_memory(at("pool").text, DN_GIB, &error), 0);

	assert_text("cgroup.subtree_control", "+memory");
	assert_text("pool/cpuset.cpus", "0-3");
	assert_text("pool/cpuset.mems", "1");
	assert_text("pool/memory.max", "1073741824");

	text_put("pool/programs/cgroup.procs", "");
	assert_int_equal(dn_cgroup_join(at("pool").text, &error), 0);
	assert_text("pool/programs/cgroup.procs", "0");
}

/* Version 2 would kill for a limit below what is in use, so that must never be written. */
static void a_unified_cgroup_is_resized_without_killing(void **state)
{
	cpu_set_t cpus;
	uint64_t firm;

	(void)state;
	assert_int_equal(dn_pathname_make_dirs(at("pool/programs").text, 0700), 0);
	text_put("cgroup.controllers", "cpuset memory\n");
	text_put("cpuset.cpus.effective", "0-7\n");
	text_put("pool/cpuset.cpus", "0-3");
	text_put("pool/programs/cpuset.cpus", "");
	text_put("pool/memory.max", "9000");
	text_put("pool/memory.high", "8000");
	text_put("pool/memory.current", "5000\n");
	text_put("pool/memory.stat",
		 "anon 1\ninactive_file 700\nactive_file 20\nslab_reclaimable 3\n");

	assert_int_equal(dn_cgroup_firm_memory(at("pool").text, &firm), 0);
	assert_int_equal(firm, 5000 - 723);
	assert_int_equal(dn_cgroup_change_memory(at("pool").text, 4000, &error), -EBUSY);
	assert_text("pool/memory.max", "9000");
	assert_int_equal(dn_cgroup_change_memory(at("pool").text, 6000, &error), 0);
	assert_text("pool/memory.max", "6000");
	assert_text("pool/memory.high", "8000");

	assert_int_equal(dn_cgroup_cpus_available(at("pool").text, &cpus), 0);
	assert_int_equal(dn_cgroup_change_cpus(at("pool").text, &cpus, NULL, &error), 1);
	assert_int_equal(dn_cgroup_change_cpus(at("pool").text, &cpus, NULL, &error), 0);
	assert_text("pool/cpuset.cpus", "0-7");
	assert_text("pool/programs/cpuset.cpus", "");
}

static void a_limit_that_cannot_be_set_is_an_error(void **state)
{
	(void)state;
	assert_int_equal(dn_cgroup_limit_memory(at("pool").text, DN_GIB, &error), -ENOENT);
	assert_non_null(strstr(error.text, "memory.limit_in_bytes"));
}

/* Four nodes in a row, of two cores each. The third has no memory, and lies nearer the fourth. */
static int node_of_cpu(int cpu)
{
	return cpu < 8 ? cpu / 2 : -1;
}

static bool node_has_memory(int node)
{
	return node != 2;
}

static int node_distance(int from, int to)
{
	return 10 + abs(from * 10 - to * 10) - (from + to == 5);
}

static void assert_nodes(const char *cores, const char *expected)
{
	const struct dn_numa numa = {3, node_of_cpu, node_has_memory, node_distance};
	cpu_set_t cpus, nodes;

	assert_int_equal(dn_cpus_parse(cores, &cpus), 0);
	dn_nodes_choose(&numa, &cpus, &nodes);

	char *list = dn_cpus_format(&nodes);

	assert_string_equal(list, expected);
	free(list);
}

static void memory_comes_from_the_nodes_nearest_the_cores(void **state)
{
	(void)state;
	assert_nodes("2-3", "1");
	assert_nodes("1,7", "0,3");
	assert_nodes("4", "3");
	assert_nodes("0-8", "0-1,3");
}

static void fusermount3_mounts_and_hands_over_the_device(void **state)
{
	struct dn_pathname point = at("a b");
	const struct dn_kernel_mount_spec spec = {POOL, point.text, .unprivileged = true};
	char request[64 * DN_KIB];
	dev_t dev;

	(void)state;
	assert_int_equal(dn_pathname_make_dirs(point.text, 0700), 0);

	dn_autoclose int device = dn_kernel_mount(&spec, &dev, &error);

	if (device < 0)
		fail_msg("%s", error.text);
	assert_true(read(device, request, sizeof(request)) > 0);
	assert_int_equal(dn_kernel_mount_check(point.text, &error), -EBUSY);
	assert_int_equal(dn_kernel_unmount("another", point.text, dev, false, &error), 0);
	assert_int_equal(dn_kernel_mount_find(POOL, point.text), dev);
	assert_int_equal(dn_kernel_unmount(POOL, point.text, dev, false, &error), 0);
	assert_int_equal(dn_kernel_mount_check(point.text, &error), 0);
}

static json_t *large_message(void)
{
	json_t *message = json_array();

	for (int i = 0; i < 200000; i++)
		json_array_append_new(message, json_integer(i));
	return message;
}

static void *large_message_send(void *socket)
{
	json_auto_t *message = large_message();

	dn_socket_send(*(int *)socket, message, STDERR_FILENO);
	shutdown(*(int *)socket, SHUT_WR);
	return NULL;
}

static void a_message_may_be_larger_than_the_socket_holds(void **state)
{
	json_auto_t *expected = large_message(), *received = NULL;
	dn_autoclose int passed = -1;
	pthread_t sender;
	int sockets[2];

	(void)state;
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
	assert_int_equal(pthread_create(&sender, NULL, large_message_send, &sockets[0]), 0);

	assert_int_equal(dn_socket_receive(sockets[1], &received, &passed), 0);

	pthread_join(sender, NULL);
	assert_true(json_equal(received, expected));
	assert_true(passed > STDERR_FILENO);
	assert_int_equal(dn_socket_receive(sockets[1], &received, NULL), -EPIPE);
	close(sockets[0]);
	close(sockets[1]);
}

#define scratch_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(each_controller_is_found_in_its_own_hierarchy),
		scratch_test(both_controllers_share_the_unified_hierarchy),
		scratch_test(a_unified_cgroup_is_given_its_controllers_and_limits),
		scratch_test(a_unified_cgroup_is_resized_without_killing),
		scratch_test(a_limit_that_cannot_be_set_is_an_error),
		cmocka_unit_test(memory_comes_from_the_nodes_nearest_the_cores),
		scratch_test(fusermount3_mounts_and_hands_over_the_device),
		cmocka_unit_test(a_message_may_be_larger_than_the_socket_holds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
