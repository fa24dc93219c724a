#include "engine/cgroup_live.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "engine/units.h"

enum {
	/* A container may be made meanwhile, and pages may be under write-back. */
	TRIES = 5,
	PAUSE_US = 10000,
};

static bool is_unified(const char *dir)
{
	return dn_cgroup_is_unified(dn_cgroup_parent(dir).text);
}

/* Stops at the first failure. */
static int children_visit(const char *dir, int (*visit)(const char *child, void *context),
			  void *context)
{
	DIR *listing = opendir(dir);
	int status = 0;

	if (!listing)
		return 0;
	for (const struct dirent *entry; !status && (entry = readdir(listing));)
		if (entry->d_type == DT_DIR && *entry->d_name != '.')
			status = visit(dn_pathname("%s/%s", dir, entry->d_name).text, context);
	closedir(listing);
	return status;
}

static int list_read(const char *dir, const char *file, cpu_set_t *set)
{
	char text[DN_CGROUP_VALUE_BYTES];
	int status = dn_cgroup_read(dir, file, text);

	text[strcspn(text, "\n")] = '\0';
	CPU_ZERO(set);
	return status < 0 || !*text ? status : dn_cpus_parse(text, set);
}

int dn_cgroup_cpus_available(const char *dir, cpu_set_t *cpus)
{
	struct dn_pathname parent = dn_cgroup_parent(dir);

	return list_read(parent.text, "cpuset.cpus.effective", cpus) < 0
		       ? list_read(parent.text, "cpuset.effective_cpus", cpus)
		       : 0;
}

struct change {
	const char *file;
	const cpu_set_t *wanted;
	bool changed;
};

static int list_change(const char *dir, struct change *change, const cpu_set_t *from,
		       const cpu_set_t *to)
{
	if (CPU_EQUAL(from, to))
		return 0;

	char *text = dn_cpus_format(to);
	int status = text ? dn_cgroup_write(dir, change->file, text) : -ENOMEM;

	change->changed = true;
	free(text);
	return status;
}

/* In version 1 a cgroup's list must lie within its parent's at every moment. So each widens to both
 * the old and the new before its children change, and narrows after them. */
static int tree_change(const char *dir, void *context)
{
	struct change *change = context;
	cpu_set_t present, both;
	int status = list_read(dir, change->file, &present);

	CPU_OR(&both, &present, change->wanted);
	if (!status)
		status = list_change(dir, change, &present, &both);
	if (!status)
		status = children_visit(dir, tree_change, change);
	if (!status)
		status = list_change(dir, change, &both, change->wanted);
	/* Its container has ended. */
	return status == -ENOENT || status == -ENODEV ? 0 : status;
}

/* In version 2 those beneath it follow by themselves. */
static int change_apply(const char *dir, struct change *change)
{
	cpu_set_t present;
	int status = list_read(dir, change->file, &present);

	if (status < 0 || is_unified(dir))
		return status ?: list_change(dir, change, &present, change->wanted);
	for (int tries = 1; (status = tree_change(dir, change)) < 0 && tries < TRIES; tries++)
		usleep(PAUSE_US);
	return status;
}

int dn_cgroup_change_cpus(const char *dir, const cpu_set_t *cpus, const char *nodes,
			  struct dn_error *error)
{
	cpu_set_t mems;
	struct change change = {.file = "cpuset.mems", .wanted = &mems};
	int status = nodes ? dn_cpus_parse(nodes, &mems) ?: change_apply(dir, &change) : 0;

	if (!status) {
		change.file = "cpuset.cpus";
		change.wanted = cpus;
		status = change_apply(dir, &change);
	}
	if (status < 0)
		return dn_fail(error, status,
			       "cannot change %s/%s: %s; run this as the pool's owner, and choose "
			       "cores that the cgroup above it has",
			       dir, change.file, strerror(-status));
	return change.changed;
}

static int number_read(const char *dir, const char *file, uint64_t *number)
{
	char text[DN_CGROUP_VALUE_BYTES];
	int status = dn_cgroup_read(dir, file, text);

	*number = strtoull(text, NULL, 10);
	return status;
}

/* A line of memory.stat, other than the first. */
static uint64_t figure_find(const char *figures, const char *name)
{
	struct dn_pathname key = dn_pathname("\n%s ", name);
	const char *line = strstr(figures, key.text);

	return line ? strtoull(line + strlen(key.text), NULL, 10) : 0;
}

int dn_cgroup_firm_memory(const char *dir, uint64_t *bytes)
{
	char figures[DN_CGROUP_VALUE_BYTES];
	uint64_t loose;
	int status = dn_cgroup_read(dir, "memory.stat", figures);

	if (status < 0)
		return status;
	if (is_unified(dir)) {
		status = number_read(dir, "memory.current", bytes);
		loose = figure_find(figures, "inactive_file") +
			figure_find(figures, "active_file") +
			figure_find(figures, "slab_reclaimable");
	} else {
		status = number_read(dir, "memory.usage_in_bytes", bytes);
		/* Version 1 does not say how much of the kernel's own can go: say half. */
		number_read(dir, "memory.kmem.usage_in_bytes", &loose);
		loose = loose / 2 + figure_find(figures, "total_inactive_file") +
			figure_find(figures, "total_active_file");
	}
	*bytes -= dn_min(*bytes, loose);
	return status;
}

/* Lowering memory.max kills what does not fit. Lowering memory.high only reclaims, and slows those
 * who would take the room again. */
static int unified_limit_set(const char *dir, uint64_t bytes, const char *value)
{
	char high[DN_CGROUP_VALUE_BYTES];
	uint64_t used;
	int status = dn_cgroup_read(dir, "memory.high", high);

	if (status < 0 || (status = dn_cgroup_write(dir, "memory.high", value)) < 0)
		return status;
	status = number_read(dir, "memory.current", &used);
	if (!status)
		status = used > bytes ? -EBUSY : dn_cgroup_write(dir, "memory.max", value);
	dn_cgroup_write(dir, "memory.high", high);
	return status;
}

int dn_cgroup_change_memory(const char *dir, uint64_t bytes, struct dn_error *error)
{
	char value[24];
	int status;

	snprintf(value, sizeof(value), "%" PRIu64, bytes);
	for (int tries = 1;; tries++) {
		status = is_unified(dir) ? unified_limit_set(dir, bytes, value)
					 : dn_cgroup_write(dir, "memory.limit_in_bytes", value);
		if (status != -EBUSY || tries == TRIES)
			break;
		usleep(PAUSE_US);
	}
	if (status == -EBUSY)
		return dn_fail(error, status,
			       "the pool uses more than %s of memory; end some of its programs, or "
			       "give a larger --memory",
			       dn_size_format(bytes).text);
	if (status < 0)
		return dn_fail(error, status,
			       "cannot change the memory limit of %s: %s; run this as the pool's "
			       "owner",
			       dir, strerror(-status));
	return 0;
}

struct census {
	const char *file;
	void (*visit)(void *context, pid_t thread);
	void *context;
};

static int tree_count(const char *dir, void *context)
{
	const struct census *census = context;
	FILE *members = fopen(dn_pathname("%s/%s", dir, census->file).text, "re");
	char line[32];

	if (!members)
		return 0;
	while (fgets(line, sizeof(line), members))
		census->visit(census->context, (pid_t)strtol(line, NULL, 10));
	fclose(members);
	return children_visit(dir, tree_count, context);
}

void dn_cgroup_threads_visit(const char *dir, void (*visit)(void *context, pid_t thread),
			     void *context)
{
	tree_count(dir,
		   &(struct census){is_unified(dir) ? "cgroup.threads" : "tasks", visit, context});
}
