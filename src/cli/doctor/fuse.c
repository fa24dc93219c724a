/* Whether FUSE can be mounted, and what the kernel's offers. */
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "cli/doctor/findings.h"
#include "common/cleanup.h"
#include "common/namespace.h"
#include "container/runtime.h"

#define DEVICE "/dev/fuse"
#define DEVICE_REMEDY                                                                              \
	"run `modprobe fuse`, and let this user open " DEVICE                                      \
	" (mode 0666); in a container, allow that device"

/* Exit statuses of the trial, beside an errno. */
enum {
	PASSES_THROUGH = 254,
	DOES_NOT = 255,
	PASSTHROUGH_BIT = 1 << 5, /* of flags2 */
};

/* In a mount namespace that ends with the process. */
static int trial_run(int device)
{
	static uint64_t message[FUSE_MIN_READ_BUFFER];
	const struct fuse_init_in *offer = (void *)((struct fuse_in_header *)message + 1);
	int status = dn_namespace_enter(NULL);

	if (status < 0)
		return -status;
	if (mount("danaus", "/dev", "fuse", 0,
		  dn_pathname("fd=%d,rootmode=40000,user_id=0,group_id=0", device).text) < 0 ||
	    read(device, message, sizeof(message)) < 0)
		return errno;
	return offer->flags & FUSE_INIT_EXT && offer->flags2 & PASSTHROUGH_BIT ? PASSES_THROUGH
									       : DOES_NOT;
}

static void mount_try(json_t *findings, int device)
{
	pid_t child = fork();
	int result = errno, wait_status;

	if (!child)
		_exit(trial_run(device));
	if (child > 0 && waitpid(child, &wait_status, 0) > 0)
		result = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : EINTR;
	if (result < PASSES_THROUGH) {
		dn_findings_add(
			findings, "fuse", DN_FAILURE,
			"run with CAP_SYS_ADMIN, and under no profile that forbids mounting",
			"cannot mount a FUSE filesystem: %s", strerror(result));
		return;
	}
	dn_findings_add(findings, "fuse", DN_SOUND, NULL, "a trial mount succeeded");
	if (result == PASSES_THROUGH)
		dn_findings_add(findings, "passthrough", DN_SOUND, NULL,
				"clones can share their programs' pages");
	else
		dn_findings_add(
			findings, "passthrough", DN_WARNING,
			"use Linux 6.9 or later, with CONFIG_FUSE_PASSTHROUGH",
			"the kernel lacks it, so each clone has its own copy of its programs");
}

static void helper_check(json_t *findings)
{
	struct dn_pathname helper;

	if (dn_runtime_find("fusermount3", &helper, NULL) < 0)
		dn_findings_add(findings, "fuse", DN_FAILURE, "install the package fuse3",
				"there is no fusermount3, which an ordinary user needs to mount");
	else
		dn_findings_add(findings, "fuse", DN_SOUND, NULL,
				DEVICE " is open to this user, and %s is there", helper.text);
	dn_findings_add(findings, "passthrough", DN_WARNING, "create the pool as root",
			"it needs CAP_SYS_ADMIN, so each clone has its own copy of its programs");
}

void dn_doctor_fuse(json_t *findings)
{
	dn_autoclose int device = open(DEVICE, O_RDWR | O_CLOEXEC);
	struct stat info;

	if (device < 0 || fstat(device, &info) < 0)
		dn_findings_add(findings, "fuse", DN_FAILURE, DEVICE_REMEDY,
				"cannot open " DEVICE ": %m");
	else if (!S_ISCHR(info.st_mode) || info.st_rdev != makedev(10, 229))
		dn_findings_add(findings, "fuse", DN_FAILURE, DEVICE_REMEDY,
				DEVICE " is not FUSE's device");
	else if (geteuid())
		helper_check(findings);
	else
		mount_try(findings, device);
}
