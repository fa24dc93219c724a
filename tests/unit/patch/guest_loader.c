/* Scenarios for installation and its refusals, and for what the hook learns from the loader. */
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "guest.h"

static void environment_and_clock(void)
{
	struct timespec before, ours, after;

	CHECK(hook->getenv(PROBE_SOCKET_VARIABLE) == getenv(PROBE_SOCKET_VARIABLE));
	CHECK(!hook->getenv("PROBE_SOCKE") && setenv("PROBE_SOCKE", "later", 1) == 0);
	CHECK(hook->getenv("PROBE_SOCKE") == getenv("PROBE_SOCKE"));
	clock_gettime(CLOCK_MONOTONIC, &before);
	CHECK(hook->clock_gettime(CLOCK_MONOTONIC, &ours) == 0);
	clock_gettime(CLOCK_MONOTONIC, &after);
	CHECK(before.tv_sec <= ours.tv_sec && ours.tv_sec <= after.tv_sec);
	CHECK(hook->clock_gettime(1000, &ours) == -EINVAL);
}

static void check_refusal(int error)
{
	CHECK(hook->install() == -error);
	CHECK(access("/", F_OK) == 0 && syscall(SYS_getpid) == getpid());
	for (int number = 0; number < DN_SYSCALLS_MAX; number++)
		CHECK(hook->calls[number] == 0);
}

/* Denies mprotect for memory both writable and executable, and hides the newer ways to look about.
 */
static void install_filter(long denied_protection)
{
	/* musl has no kernel headers. */
	enum {
		LOAD = 0x20,
		IF_EQUAL = 0x15,
		RETURN = 0x06,
		FAIL = 0x50000,
		ALLOW = 0x7fff0000
	};
	struct {
		uint16_t code;
		uint8_t then, otherwise;
		uint32_t value;
	} rules[] = {
		{LOAD, 0, 0, 0},
		{IF_EQUAL, 4, 0, SYS_process_vm_readv},
		{IF_EQUAL, 3, 0, SYS_prctl},
		{IF_EQUAL, 0, 3, SYS_mprotect},
		{LOAD, 0, 0, 32},
		{IF_EQUAL, 0, 1, denied_protection},
		{RETURN, 0, 0, FAIL | EPERM},
		{RETURN, 0, 0, ALLOW},
	};
	struct {
		unsigned short count;
		void *rules;
	} filter = {sizeof(rules) / sizeof(rules[0]), rules};

	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	      prctl(PR_SET_SECCOMP, 2, &filter) == 0);
}

static void protection_denied(void)
{
	install_filter(PROT_READ | PROT_WRITE | PROT_EXEC);
	check_refusal(EPERM);
}

/* Runs the rest of the arguments as a command. */
static void filtered(void)
{
	install_filter(-1);
	unsetenv(PROBE_LATE_VARIABLE);
	CHECK(execv(guest_arguments[0], guest_arguments) == 0);
}

static void file_size_limit(void)
{
	struct rlimit limit = {4096, RLIM_INFINITY};

	CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
	check_refusal(EFBIG);
}

static void service_gone(void)
{
	const char *number = getenv(PROBE_SOCKET_VARIABLE);

	CHECK(number && syscall(SYS_shutdown, strtol(number, NULL, 10), 2) == 0);
	check_refusal(EPIPE);
	CHECK(hook->foreign_syscalls());
}

static void second_install(void)
{
	CHECK(hook->install() == -ESTALE);
	CHECK(access("/", F_OK) == 0 && hook->calls[SYS_access] == 1);
}

/* The arguments are a library without system calls, and one with. */
static void late_loading(void)
{
	CHECK(hook->objects_changed() && !hook->foreign_syscalls() && !hook->objects_changed());

	unsigned notices = hook->calls[SYS_getpid];
	void *quiet = dlopen(guest_arguments[0], RTLD_NOW);

	CHECK(quiet && hook->objects_changed() && hook->calls[SYS_getpid] > notices);
	CHECK(!hook->foreign_syscalls() && !hook->objects_changed());
	CHECK(dlclose(quiet) == 0 && !hook->foreign_syscalls());
	CHECK(dlopen(guest_arguments[1], RTLD_NOW) && hook->foreign_syscalls());
	CHECK(hook->foreign_syscalls() && !hook->objects_changed());
}

const struct scenario loader_scenarios[] = {
	SCENARIO(environment_and_clock),
	SCENARIO(protection_denied),
	SCENARIO(filtered),
	SCENARIO(file_size_limit),
	SCENARIO(service_gone),
	SCENARIO(second_install),
	SCENARIO(late_loading),
	{0},
};
