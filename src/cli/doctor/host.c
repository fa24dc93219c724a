/* What Danaus needs of the host, other than FUSE. Where it can, each check tries the thing. */
#include <libgen.h>
#include <linux/io_uring.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "cli/doctor/findings.h"
#include "common/cleanup.h"
#include "common/region.h"
#include "container/runtime.h"
#include "engine/cgroup.h"
#include "engine/places.h"
#include "engine/units.h"
#include "ring/segment.h"

static void kernel_check(json_t *findings)
{
	struct utsname host;
	char *rest;

	uname(&host);

	unsigned long version = 1000 * strtoul(host.release, &rest, 10);

	version += strtoul(rest + (*rest == '.'), NULL, 10);
	if (version < 5009)
		dn_findings_add(findings, "kernel", DN_FAILURE, "use Linux 5.9 or later",
				"Linux %s is too old", host.release);
	else if (version < 6009)
		dn_findings_add(findings, "kernel", DN_WARNING, "use Linux 6.9 or later",
				"under Linux %s, a FUSE call that is in progress when the service "
				"dies never returns",
				host.release);
	else if (strcmp(host.machine, "x86_64"))
		dn_findings_add(findings, "kernel", DN_WARNING, "link them with libdanaus",
				"on %s, preloaded programs stay on FUSE", host.machine);
	else
		dn_findings_add(findings, "kernel", DN_SOUND, NULL, "Linux %s", host.release);
}

/* Or the nearest directory above it that exists. */
static int place_check(const struct dn_pathname *place, const char *variable,
		       struct dn_error *error)
{
	struct dn_pathname dir = *place;

	while (access(dir.text, F_OK) < 0 && errno == ENOENT)
		dirname(dir.text);
	if (!eaccess(dir.text, W_OK))
		return 0;
	return dn_fail(error, -errno,
		       "cannot write in %s: %m; set $%s to a directory that you may write",
		       dir.text, variable);
}

static void installation_check(json_t *findings)
{
	static const char *const files[] = {DN_SUPERVISOR_FILE, DN_SERVICE_FILE, DN_IMPORT_FILE,
					    DN_PRELOAD_FILE};
	struct dn_pathname path;
	struct dn_places places;
	struct dn_error error;
	int status = dn_places_find(&places, &error)
			     ?: place_check(&places.state, DN_STATE_VARIABLE, &error)
			     ?: place_check(&places.runtime, DN_RUNTIME_VARIABLE, &error);

	for (size_t i = 0; !status && i < DN_COUNT(files); i++)
		status = dn_places_own_file(files[i], &path, &error);
	if (status < 0)
		dn_findings_add(findings, "files", DN_FAILURE, NULL, "%s", error.text);
	else
		dn_findings_add(findings, "files", DN_SOUND, NULL,
				"the daemons are installed; pools are kept in %s",
				places.state.text);
}

/* Version 2 lets no cgroup but the root both hold processes and pass the memory controller on. */
static int controller_check(const char *controller, struct dn_pathname *dir, struct dn_error *error)
{
	char value[DN_CGROUP_VALUE_BYTES];
	int status = dn_cgroup_find(DN_CGROUP_SOURCES_SELF, controller, NULL, dir, error);

	if (status < 0)
		return status;
	if (eaccess(dir->text, W_OK) < 0)
		return dn_fail(error, -errno, "cannot write in %s: %m", dir->text);
	if (!dn_cgroup_is_unified(dir->text))
		return 0;
	if (dn_cgroup_read(dir->text, "cgroup.controllers", value) < 0 ||
	    !strstr(value, controller))
		return dn_fail(error, -ENOENT, "%s lacks the %s controller", dir->text, controller);
	if (!strcmp(controller, "memory") && !dn_cgroup_read(dir->text, "cgroup.type", value))
		return dn_fail(error, -EBUSY,
			       "%s holds processes, and so takes no memory limit beneath it",
			       dir->text);
	return 0;
}

static void cgroups_check(json_t *findings)
{
	struct dn_pathname dir;
	struct dn_error error;

	if (controller_check("cpuset", &dir, &error) || controller_check("memory", &dir, &error))
		dn_findings_add(findings, "cgroups", DN_WARNING,
				"with --cpus or --memory, give --cgroup-parent / as root, or a "
				"cgroup that is delegated to you",
				"%s", error.text);
	else
		dn_findings_add(findings, "cgroups", DN_SOUND, NULL,
				"version %d; --cpus and --memory can be used",
				1 + dn_cgroup_is_unified(dir.text));
}

static void shared_memory_check(json_t *findings)
{
	const size_t size = sizeof(struct dn_ring_segment);
	int shmid = shmget(IPC_PRIVATE, size, IPC_CREAT | SHM_NORESERVE | 0600);
	char policy[DN_CGROUP_VALUE_BYTES];

	if (shmid < 0) {
		/* A new IPC namespace has the kernel's own limits, which are ample. */
		dn_findings_add(findings, "shared memory", geteuid() ? DN_FAILURE : DN_WARNING,
				"raise kernel.shmmax, kernel.shmall and kernel.shmmni, or as root "
				"keep --ipc private",
				"cannot make a segment of %s for the rings: %m",
				dn_size_format(size).text);
		return;
	}
	shmctl(shmid, IPC_RMID, NULL);
	if (!dn_cgroup_read("/proc/sys/vm", "overcommit_memory", policy) && *policy == '2')
		dn_findings_add(findings, "shared memory", DN_WARNING,
				"set vm.overcommit_memory to 0",
				"strict overcommit charges all %s of each user's rings, though "
				"little is used",
				dn_size_format(size).text);
	else
		dn_findings_add(findings, "shared memory", DN_SOUND, NULL,
				"the limits allow the rings");
}

static void huge_pages_check(json_t *findings)
{
	struct dn_region region = {0};
	int status = dn_region_create(&region, "danaus-doctor", 2 * DN_MIB, DN_REGION_PUBLISHED);

	if (status < 0)
		dn_findings_add(findings, "huge pages", DN_FAILURE,
				"allow memfd_create(2), and sealing",
				"cannot make memory for a cache: %s", strerror(-status));
	else if ((status = dn_region_collapse(&region)) < 0)
		dn_findings_add(findings, "huge pages", DN_WARNING,
				"use Linux 6.1 or later, and do not set "
				"/sys/kernel/mm/transparent_hugepage/shmem_enabled to deny",
				"the cache gets none (%s), so a new process reads it more slowly",
				strerror(-status));
	else
		dn_findings_add(findings, "huge pages", DN_SOUND, NULL, "the cache gets them");
	dn_region_close(&region);
}

static void uring_check(json_t *findings)
{
	dn_autoclose int ring = (int)syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});

	if (ring < 0)
		dn_findings_add(findings, "io_uring", DN_WARNING,
				"set kernel.io_uring_disabled to 0, and let seccomp allow it; Ceph "
				"does not need it",
				"it is refused (%m), so a dir backend uses plain calls");
	else
		dn_findings_add(findings, "io_uring", DN_SOUND, NULL, "a dir backend can use it");
}

static void runtime_check(json_t *findings, const char *wanted)
{
	struct dn_pathname program;
	struct dn_error error;

	if (dn_runtime_find(wanted, &program, &error) < 0)
		dn_findings_add(findings, "runtime", DN_FAILURE, NULL, "no container can run: %s",
				error.text);
	else if (geteuid())
		dn_findings_add(findings, "runtime", DN_WARNING, "run containers as root",
				"%s needs root", program.text);
	else
		dn_findings_add(findings, "runtime", DN_SOUND, NULL, "%s", program.text);
}

void dn_doctor_host(json_t *findings, const char *runtime)
{
	kernel_check(findings);
	installation_check(findings);
	dn_doctor_fuse(findings);
	cgroups_check(findings);
	shared_memory_check(findings);
	huge_pages_check(findings);
	uring_check(findings);
	runtime_check(findings, runtime);
}
