/* Reading sysfs never fails: a container may hide it, and any grouping is correct, if slower. */
#include "ring/topology.h"

#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"

_Static_assert(DN_CPUS_MAX <= CPU_SETSIZE, "a cpu_set_t holds every core that has a route");

/* Returns the first line of an attribute of a cache, or false. */
static bool cache_attribute(const char *sysfs, int cpu, int index, const char *name, char *text,
			    size_t size)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/cpu%d/cache/index%d/%s", sysfs, cpu, index, name);

	dn_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	if (length <= 0)
		return false;
	text[length] = '\0';
	return true;
}

/* Adds a list such as "0-3,8" to cpus, as far as it makes sense. */
static void cpus_parse(const char *list, cpu_set_t *cpus)
{
	for (char *end;; list = end + 1) {
		unsigned long first = strtoul(list, &end, 10);

		if (end == list)
			return;

		unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

		for (; first <= last && first < DN_CPUS_MAX; first++)
			CPU_SET(first, cpus);
		if (*end != ',')
			return;
	}
}

/* Finds the cores that share the last-level cache of cpu. */
static void cache_sharers(const char *sysfs, int cpu, cpu_set_t *sharers)
{
	char text[4096];
	long highest = 0;

	memset(sharers, 0xff, sizeof(*sharers));
	for (int index = 0; cache_attribute(sysfs, cpu, index, "level", text, sizeof(text));
	     index++) {
		long level = strtol(text, NULL, 10);

		if (level <= highest ||
		    !cache_attribute(sysfs, cpu, index, "shared_cpu_list", text, sizeof(text)))
			continue;
		highest = level;
		CPU_ZERO(sharers);
		cpus_parse(text, sharers);
	}
	CPU_SET(cpu, sharers);
}

static int cpu_node(const char *sysfs, int cpu)
{
	char path[PATH_MAX];
	int node = -1;

	snprintf(path, sizeof(path), "%s/cpu%d", sysfs, cpu);

	DIR *folder = opendir(path);

	if (!folder)
		return -1;
	for (const struct dirent *entry; node < 0 && (entry = readdir(folder));)
		if (!strncmp(entry->d_name, "node", 4))
			node = (int)strtol(entry->d_name + 4, NULL, 10);
	closedir(folder);
	return node;
}

static void member_add(struct dn_core_group *group, int cpu, cpu_set_t *left)
{
	group->cpus[group->count++] = cpu;
	CPU_CLR(cpu, left);
}

/* Makes a group of the cores in members, or of an even share of them if they are too many. */
static void group_add(struct dn_topology *topology, const char *sysfs, const cpu_set_t *members,
		      cpu_set_t *left)
{
	unsigned total = CPU_COUNT(members);
	unsigned groups = (total + DN_GROUP_CORES_MAX - 1) / DN_GROUP_CORES_MAX;
	unsigned size = (total + groups - 1) / groups;
	struct dn_core_group *group = &topology->groups[topology->count++];

	for (int cpu = 0; cpu < DN_CPUS_MAX && group->count < size; cpu++)
		if (CPU_ISSET(cpu, members))
			member_add(group, cpu, left);
	group->node = cpu_node(sysfs, group->cpus[0]);
}

/* One of the first count groups that has room for a core with these sharers, or NULL. */
static struct dn_core_group *group_find(struct dn_topology *topology, unsigned count,
					const cpu_set_t *near)
{
	for (struct dn_core_group *group = topology->groups; count--; group++)
		if (group->count < DN_GROUP_CORES_MAX && CPU_ISSET(group->cpus[0], near))
			return group;
	return NULL;
}

/* Gives a station to each allowed core that has none. */
static void stations_add(struct dn_topology *topology, const char *sysfs, const cpu_set_t *allowed)
{
	cpu_set_t left = *allowed, near;
	unsigned before = topology->count;

	for (unsigned group = 0; group < before; group++)
		for (unsigned member = 0; member < topology->groups[group].count; member++)
			CPU_CLR(topology->groups[group].cpus[member], &left);
	for (int cpu = 0; cpu < DN_CPUS_MAX; cpu++) {
		if (!CPU_ISSET(cpu, &left))
			continue;
		cache_sharers(sysfs, cpu, &near);

		struct dn_core_group *group = group_find(topology, before, &near);

		CPU_AND(&near, &near, &left);
		if (group)
			member_add(group, cpu, &left);
		else if (topology->count < DN_GROUPS_MAX)
			group_add(topology, sysfs, &near, &left);
	}
}

/* Routes a group's allowed cores to their stations, and spreads over those the cores that are near
 * and have no station. Returns false if it has none. */
static bool group_route(struct dn_topology *topology, unsigned index, const cpu_set_t *allowed,
			const cpu_set_t *near)
{
	const struct dn_core_group *group = &topology->groups[index];
	uint8_t open[DN_GROUP_CORES_MAX];
	unsigned count = 0;

	for (unsigned member = 0; member < group->count; member++) {
		if (!CPU_ISSET(group->cpus[member], allowed))
			continue;
		topology->routes[group->cpus[member]] =
			(struct dn_route){.group = index, .station = member, .local = true};
		open[count++] = member;
	}
	for (int cpu = 0; count && cpu < DN_CPUS_MAX; cpu++)
		if (CPU_ISSET(cpu, near) && !topology->routes[cpu].local)
			topology->routes[cpu] =
				(struct dn_route){.group = index, .station = open[cpu % count]};
	return count;
}

void dn_topology_follow(struct dn_topology *topology, const char *sysfs, const cpu_set_t *allowed)
{
	bool routed = false;
	cpu_set_t near;

	stations_add(topology, sysfs, allowed);
	assert(topology->count);
	memset(topology->routes, 0, sizeof(topology->routes));
	for (unsigned group = 0; group < topology->count; group++) {
		/* The first group also takes the cores that are near to none. */
		if (routed)
			cache_sharers(sysfs, topology->groups[group].cpus[0], &near);
		else
			memset(&near, 0xff, sizeof(near));
		routed |= group_route(topology, group, allowed, &near);
	}
}

void dn_topology_read(struct dn_topology *topology, const char *sysfs, const cpu_set_t *allowed)
{
	memset(topology, 0, sizeof(*topology));
	dn_topology_follow(topology, sysfs, allowed);
}
