#include "container/confinement.h"

#include <errno.h>
#include <sched.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

#define CAPABILITIES                                                                               \
	"CAP_AUDIT_WRITE CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_KILL CAP_MKNOD "     \
	"CAP_NET_BIND_SERVICE CAP_NET_RAW CAP_SETFCAP CAP_SETGID CAP_SETPCAP CAP_SETUID "          \
	"CAP_SYS_CHROOT"

#define MASKED_PATHS                                                                               \
	"/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats "     \
	"/proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats "                         \
	"/sys/devices/virtual/powercap /sys/firmware"

#define READ_ONLY_PATHS "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"

/* The filter names what is refused, not what is allowed: the runtime compiles it at every start, in
 * a time that grows with its length. */
#define CALLS_REFUSED                                                                              \
	/* The host's kernel, clock, devices and accounting. */                                    \
	"acct clock_settime clock_settime64 delete_module finit_module init_module ioperm iopl "   \
	"kexec_file_load kexec_load quotactl quotactl_fd reboot setdomainname sethostname "        \
	"settimeofday stime swapoff swapon syslog vhangup " /* Mounts and namespaces, and ways     \
							       round them. */                      \
	"fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_by_handle_at "         \
	"open_tree pivot_root setns umount umount2 unshare " /* What has no namespace, or opens    \
								much of the kernel. */             \
	"add_key bpf fanotify_init kcmp keyctl lookup_dcookie migrate_pages move_pages "           \
	"perf_event_open pidfd_getfd process_madvise request_key sysfs uselib userfaultfd ustat "  \
	"vm86 vm86old"

/* Programs fall back on other calls when they find these missing. A filter cannot see the flags of
 * clone3, nor the operations of an io_uring. */
#define CALLS_HIDDEN "clone3 io_uring_enter io_uring_register io_uring_setup"

#if defined(__x86_64__)
#define ARCHITECTURES "SCMP_ARCH_X86_64 SCMP_ARCH_X86"
#elif defined(__aarch64__)
#define ARCHITECTURES "SCMP_ARCH_AARCH64 SCMP_ARCH_ARM"
#else
#define ARCHITECTURES ""
#endif

static json_t *words_of(const char *text)
{
	json_t *words = json_array();

	for (size_t length; words && *text; text += length + (text[length] != '\0')) {
		length = strcspn(text, " ");
		if (json_array_append_new(words, json_stringn(text, length)) < 0) {
			json_decref(words);
			return NULL;
		}
	}
	return words;
}

json_t *dn_confinement_capabilities(void)
{
	json_auto_t *set = words_of(CAPABILITIES);

	/* A user other than root loses the last two at exec. */
	return json_pack("{sO, sO, sO}", "bounding", set, "permitted", set, "effective", set);
}

static json_t *rule(const char *calls, int error)
{
	return json_pack("{so, ss, si}", "names", words_of(calls), "action", "SCMP_ACT_ERRNO",
			 "errnoRet", error);
}

/* Refuses a call whose first argument, under mask, is value. */
static json_t *rule_when(const char *call, json_int_t mask, json_int_t value)
{
	return json_pack("{s[s], ss, si, s[{si, sI, sI, ss}]}", "names", call, "action",
			 "SCMP_ACT_ERRNO", "errnoRet", EPERM, "args", "index", 0, "value", mask,
			 "valueTwo", value, "op", "SCMP_CMP_MASKED_EQ");
}

json_t *dn_confinement_linux(void)
{
	json_t *filter = json_pack("{ss, so, s[oooo]}", "defaultAction", "SCMP_ACT_ALLOW",
				   "architectures", words_of(ARCHITECTURES), "syscalls",
				   rule(CALLS_REFUSED, EPERM), rule(CALLS_HIDDEN, ENOSYS),
				   rule_when("clone", CLONE_NEWUSER, CLONE_NEWUSER),
				   rule_when("socket", UINT32_MAX, AF_VSOCK));

	/* The runtime allows the devices that it puts in /dev. */
	return json_pack("{s{s[{sb, ss}]}, so, so, so}", "resources", "devices", "allow", 0,
			 "access", "rwm", "seccomp", filter, "maskedPaths", words_of(MASKED_PATHS),
			 "readonlyPaths", words_of(READ_ONLY_PATHS));
}
