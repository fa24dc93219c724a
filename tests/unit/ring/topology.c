/* Core groups, read from made-up sysfs trees. */
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "fixture.h"
#include "ring/topology.h"

struct machine {
	char sysfs[64];
	struct dn_topology topology;
};

static int machine_create(void **state)
{
	struct machine *machine = *state = calloc(1, sizeof(*machine));

	assert_non_null(machine);
	strcpy(machine->sysfs, "/tmp/danaus-sysfs-XXXXXX");
	assert_non_null(mkdtemp(machine->sysfs));
	return 0;
}

static int entry_remove(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static int machine_destroy(void **state)
{
	struct machine *machine = *state;
	int result = nftw(machine->sysfs, entry_remove, 8, FTW_DEPTH | FTW_PHYS);

	free(machine);
	return result;
}

static void put(const struct machine *machine, int cpu, const char *name, const char *text)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/cpu%d/%s", machine->sysfs, cpu, name);
	for (char *slash = path + strlen(machine->sysfs); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}

	FILE *file = fopen(path, "we");

	assert_non_null(file);
	fprintf(file, "%s\n", text);
	fclose(file);
}

/* Each core has a first-level cache of its own, and a last-level one that sharers lists. */
static void cores_add(const struct machine *machine, int first, int last, const char *sharers,
		      const char *node)
{
	for (int cpu = first; cpu <= last; cpu++) {
		char own[16];

		snprintf(own, sizeof(own), "%d", cpu);
		put(machine, cpu, "cache/index0/level", "1");
		put(machine, cpu, "cache/index0/shared_cpu_list", own);
		put(machine, cpu, "cache/index1/level", "3");
		put(machine, cpu, "cache/index1/shared_cpu_list", sharers);
		put(machine, cpu, node, "");
	}
}

/* Reads the topology for a pool of these cores, and checks what must hold of any. */
static const struct dn_topology *pool_of(struct machine *machine, int first, int last)
{
	const struct dn_topology *topology = &machine->topology;
	cpu_set_t allowed;

	CPU_ZERO(&allowed);
	for (int cpu = first; cpu <= last; cpu++)
		CPU_SET(cpu, &allowed);
	dn_topology_read(&machine->topology, machine->sysfs, &allowed);
	for (int cpu = 0; cpu < DN_CPUS_MAX; cpu++) {
		struct dn_route route = topology->routes[cpu];

		assert_in_range(route.group, 0, topology->count - 1);
		assert_in_range(route.station, 0, topology->groups[route.group].count - 1);

		int server = topology->groups[route.group].cpus[route.station];

		assert_in_range(server, first, last);
		assert_int_equal(route.local, server == cpu);
	}
	return topology;
}

static void two_sockets_add(const struct machine *machine)
{
	cores_add(machine, 0, 1, "0-1,4-5", "node0");
	cores_add(machine, 2, 3, "2-3,6-7", "node1");
	cores_add(machine, 4, 5, "0-1,4-5", "node0");
	cores_add(machine, 6, 7, "2-3,6-7", "node1");
}

static void cores_that_share_a_last_level_cache_form_a_group(void **state)
{
	two_sockets_add(*state);

	const struct dn_topology *topology = pool_of(*state, 0, 7);

	assert_int_equal(topology->count, 2);
	assert_memory_equal(topology->groups[0].cpus, ((uint16_t[]){0, 1, 4, 5, 0}), 10);
	assert_memory_equal(topology->groups[1].cpus, ((uint16_t[]){2, 3, 6, 7, 0}), 10);
	assert_int_equal(topology->groups[0].node, 0);
	assert_int_equal(topology->groups[1].node, 1);
}

static void a_core_outside_the_pool_goes_to_one_that_shares_its_cache(void **state)
{
	two_sockets_add(*state);

	const struct dn_topology *topology = pool_of(*state, 1, 2);

	assert_int_equal(topology->count, 2);
	assert_int_equal(topology->routes[5].group, topology->routes[1].group);
	assert_int_equal(topology->routes[7].group, topology->routes[2].group);
}

static void a_large_cache_is_split_evenly(void **state)
{
	cores_add(*state, 0, 35, "0-35", "node0");

	const struct dn_topology *topology = pool_of(*state, 0, 35);

	assert_int_equal(topology->count, 3);
	for (unsigned group = 0; group < 3; group++)
		assert_int_equal(topology->groups[group].count, 12);
}

static void a_core_keeps_its_station_as_others_come_and_go(void **state)
{
	struct machine *machine = *state;
	const struct dn_route *routes = machine->topology.routes;
	cpu_set_t allowed;

	cores_add(machine, 0, 3, "0-3", "node0");
	cores_add(machine, 4, 7, "4-7", "node1");
	pool_of(machine, 2, 3);
	CPU_ZERO(&allowed);
	CPU_SET(0, &allowed);
	CPU_SET(3, &allowed);
	CPU_SET(5, &allowed);

	dn_topology_follow(&machine->topology, machine->sysfs, &allowed);

	assert_int_equal(machine->topology.count, 2);
	assert_true(routes[3].local && routes[3].group == 0 && routes[3].station == 1);
	assert_true(routes[0].local && routes[0].group == 0 && routes[0].station == 2);
	assert_true(!routes[2].local && routes[2].group == 0 && routes[2].station != 0);
	assert_true(routes[5].local && routes[5].group == 1 && routes[6].group == 1);

	CPU_ZERO(&allowed);
	CPU_SET(5, &allowed);
	dn_topology_follow(&machine->topology, machine->sysfs, &allowed);

	for (int cpu = 0; cpu < DN_CPUS_MAX; cpu++)
		assert_true(routes[cpu].group == 1 && routes[cpu].local == (cpu == 5));
}

static void without_sysfs_all_cores_are_taken_to_share_a_cache(void **state)
{
	const struct dn_topology *topology = pool_of(*state, 2, 5);

	assert_int_equal(topology->count, 1);
	assert_int_equal(topology->groups[0].count, 4);
	assert_int_equal(topology->groups[0].node, -1);
}

static void nonsense_in_sysfs_still_gives_every_core_a_station(void **state)
{
	cores_add(*state, 0, 0, "banana", "node0");
	cores_add(*state, 1, 1, "9-2,,-", "node0");
	cores_add(*state, 2, 3, "3-99999999999999999999999", "node0");

	const struct dn_topology *topology = pool_of(*state, 0, 3);

	for (int cpu = 0; cpu <= 3; cpu++)
		assert_true(topology->routes[cpu].local);
}

static void cores_beyond_the_last_group_are_served_by_others(void **state)
{
	for (int cpu = 0; cpu <= DN_GROUPS_MAX; cpu++)
		cores_add(*state, cpu, cpu, "", "node0");

	const struct dn_topology *topology = pool_of(*state, 0, DN_GROUPS_MAX);

	assert_int_equal(topology->count, DN_GROUPS_MAX);
	assert_false(topology->routes[DN_GROUPS_MAX].local);
}

#define MACHINE_TEST(test) cmocka_unit_test_setup_teardown(test, machine_create, machine_destroy)

int main(void)
{
	const struct CMUnitTest tests[] = {
		MACHINE_TEST(cores_that_share_a_last_level_cache_form_a_group),
		MACHINE_TEST(a_core_outside_the_pool_goes_to_one_that_shares_its_cache),
		MACHINE_TEST(a_large_cache_is_split_evenly),
		MACHINE_TEST(a_core_keeps_its_station_as_others_come_and_go),
		MACHINE_TEST(without_sysfs_all_cores_are_taken_to_share_a_cache),
		MACHINE_TEST(nonsense_in_sysfs_still_gives_every_core_a_station),
		MACHINE_TEST(cores_beyond_the_last_group_are_served_by_others),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
