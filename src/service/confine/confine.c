/* The steps of confinement, and capabilities. */
#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/util.h"
#include "service/confine/internal.h"

#define BIT(capability) ((uint64_t)1 << (capability))

enum {
	FOR_DIR = 1,
	FOR_CEPH = 2,
};

static const struct {
	const char *name;
	int number;
	unsigned needed;
} capabilities[] = {
	/* To keep any user's files, of any type and with any attributes. */
	{"chown", CAP_CHOWN, FOR_DIR},
	{"dac_override", CAP_DAC_OVERRIDE, FOR_DIR},
	{"fowner", CAP_FOWNER, FOR_DIR},
	{"fsetid", CAP_FSETID, FOR_DIR},
	{"mknod", CAP_MKNOD, FOR_DIR},
	{"setfcap", CAP_SETFCAP, FOR_DIR},
	{"sys_admin", CAP_SYS_ADMIN, FOR_DIR}, /* trusted.* and security.* */
	/* For a keyring that is another user's. */
	{"dac_read_search", CAP_DAC_READ_SEARCH, FOR_CEPH},
	/* Descriptors in flight are counted by user. Without it, a client that read no replies
	 * could stop every pool of root's from passing any. */
	{"sys_resource", CAP_SYS_RESOURCE, FOR_DIR | FOR_CEPH},
};

static uint64_t capabilities_needed(const struct dn_confinement *confinement)
{
	unsigned kinds = (confinement->dir ? FOR_DIR : 0) | (confinement->ceph ? FOR_CEPH : 0);
	uint64_t set = 0;

	for (size_t i = 0; i < DN_COUNT(capabilities); i++)
		set |= capabilities[i].needed & kinds ? BIT(capabilities[i].number) : 0;
	return set;
}

/* Any process of root's may trace one that is permitted no more than itself, and could then write
 * to the cache. So CAP_SYS_PTRACE stays permitted, though not effective: seccomp refuses capset. */
static int capabilities_drop(struct dn_confinement *confinement)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	uint64_t needed = capabilities_needed(confinement);

	/* This fails for an ordinary user, and after the last that the kernel knows. */
	for (unsigned long number = 0; !prctl(PR_CAPBSET_DROP, number, 0, 0, 0); number++)
		continue;
	if (syscall(SYS_capget, &header, sets) < 0)
		return -errno;
	for (unsigned half = 0; half < DN_COUNT(sets); half++) {
		sets[half].effective &= needed >> 32 * half;
		sets[half].permitted &= (needed | BIT(CAP_SYS_PTRACE)) >> 32 * half;
		sets[half].inheritable = 0;
		confinement->capabilities |= (uint64_t)sets[half].effective << 32 * half;
	}
	return syscall(SYS_capset, &header, sets) < 0 ? -errno : 0;
}

static void lack_note(struct dn_confinement *confinement, const char *what, int status)
{
	const struct dn_error before = confinement->lacks;
	const char *why = strerror(-status);

	if (status == -ENOSYS)
		why = "the kernel lacks it, or a filter hides it";
	else if (status == -EOPNOTSUPP)
		why = "the kernel was booted without it";
	else if (status == -EPROTONOSUPPORT)
		why = "it needs Linux 5.19";
	dn_error_set(&confinement->lacks, "%.500s%sno %s: %s", before.text,
		     *before.text ? "; " : "", what, why);
}

void dn_confinement_begin(struct dn_confinement *confinement, bool dir, bool ceph)
{
	*confinement = (struct dn_confinement){.dir = dir, .ceph = ceph, .ruleset = -1};

	int status = confine_paths_begin(confinement);

	if (status < 0)
		lack_note(confinement, "Landlock", status);
}

int dn_confinement_enter(struct dn_confinement *confinement, struct dn_error *error)
{
	int status = prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) < 0
			     ? -errno
			     : capabilities_drop(confinement);

	if (status < 0)
		return dn_fail(error, status, "cannot give up the service's privileges: %s",
			       strerror(-status));
	if ((status = confine_paths_enter(confinement)) < 0)
		lack_note(confinement, "Landlock", status);
	if ((status = confine_calls_enter(confinement)) < 0)
		lack_note(confinement, "seccomp", status);
	confinement->seccomp = !status;
	return 0;
}

json_t *dn_confinement_describe(const struct dn_confinement *confinement)
{
	json_t *names = json_array();

	for (size_t i = 0; i < DN_COUNT(capabilities); i++)
		if (confinement->capabilities & BIT(capabilities[i].number))
			json_array_append_new(names, json_string(capabilities[i].name));
	return json_pack("{so, sb, sb, ss?}", "capabilities", names, "seccomp",
			 confinement->seccomp, "landlock", confinement->landlock > 0, "lacks",
			 *confinement->lacks.text ? confinement->lacks.text : NULL);
}
