/* Scenarios for calls, verdicts and processes. */
#include "guest.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

struct probe *hook;
char **guest_arguments;

int guest_wait(pid_t child)
{
	int status = 0;

	CHECK(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void use_files(void)
{
	char path[PATH_MAX];
	FILE *file = fopen("/proc/self/status", "r");
	DIR *root = opendir("/");

	CHECK(file && fgets(path, sizeof(path), file) && !strncmp(path, "Name:", 5));
	CHECK(fclose(file) == 0);
	CHECK(root && readdir(root) && closedir(root) == 0);
	CHECK(realpath("/proc/self/..", path) && !strcmp(path, "/proc"));
	CHECK(syscall(SYS_faccessat, AT_FDCWD, "/proc/absent", F_OK) == -1 && errno == ENOENT);
}

static void inner_calls(void)
{
	use_files();
	CHECK(hook->calls[SYS_open] + hook->calls[SYS_openat] == 2);
	CHECK(hook->calls[SYS_read] + hook->calls[SYS_readv] == 1);
	CHECK(hook->calls[SYS_getdents64] == 1 && hook->calls[SYS_close] == 2);
	CHECK(hook->calls[SYS_readlink] > 0 && hook->calls[SYS_faccessat] == 1);
}

static void unwanted_calls(void)
{
	CHECK(getppid() == syscall(SYS_getppid) && hook->calls[SYS_getppid] == 0);
	hook->wanted[SYS_fsync] = DN_WANT_IF_OURS;
	CHECK(fsync(PROBE_IGNORED_FD) == -1 && hook->calls[SYS_fsync] == 0);
	CHECK(fsync(-1) == -1 && hook->calls[SYS_fsync] == 1);
	CHECK(syscall(100000) == -1 && errno == ENOSYS);
	CHECK(syscall(-1) == -1 && errno == ENOSYS);
}

static enum dn_verdict invent(struct dn_syscall *call)
{
	switch (call->number) {
	case SYS_read:
		call->number = call->args[0] == 1000 ? call->args[2] - 1 : -EXDEV;
		return DN_ANSWERED;
	case SYS_chdir:
		call->args[0] = (long)"/proc";
		return DN_PASS;
	case SYS_write:
		call->args[2] = 1;
		return DN_PASS;
	default:
		return call->number == SYS_dup ? DN_PASS_THEN : DN_PASS;
	}
}

static long explain(const struct dn_syscall *call, long result)
{
	return result == -EBADF ? call->args[0] + 1 : result;
}

static void verdicts(void)
{
	char text[16];
	int ends[2];

	hook->dispatch = invent;
	hook->after = explain;
	CHECK(read(1000, text, 8) == 7);
	CHECK(read(1001, text, 8) == -1 && errno == EXDEV);
	CHECK(chdir("/proc/absent") == 0 && getcwd(text, sizeof(text)) && !strcmp(text, "/proc"));
	CHECK(pipe(ends) == 0 && write(ends[1], "abc", 3) == 1);
	CHECK(dup(1000) == 1001 && hook->returns[SYS_dup] == 1);
}

static unsigned returns_from_new_processes(void)
{
	return hook->returns[SYS_fork] + hook->returns[SYS_vfork] + hook->returns[SYS_clone] +
	       hook->returns[SYS_clone3];
}

static void forks(void)
{
	pid_t child = fork();

	if (child == 0)
		_exit(40 + (int)returns_from_new_processes());
	CHECK(guest_wait(child) == 41 && returns_from_new_processes() == 1);
}

__attribute__((noinline)) static void trample_and_exit(void)
{
	volatile char junk[8192];

	for (size_t i = 0; i < sizeof(junk); i++)
		junk[i] = (char)0xee;
	_exit(42);
}

static void vforks(void)
{
	for (volatile unsigned round = 1; round <= 100; round++) {
		pid_t child = vfork();

		if (child == 0)
			trample_and_exit(); // NOLINT(clang-analyzer-unix.Vfork): as real programs
					    // do
		CHECK(guest_wait(child) == 42 && hook->returns[SYS_vfork] == round);
	}
}

static int cloned(void *argument)
{
	return *(int *)argument + (int)returns_from_new_processes();
}

static void spawns(void)
{
	static char stack[64 << 10];
	char *command[] = {"sh", "-c", "exit 43", NULL};
	int status = 44;
	pid_t child;

	CHECK(guest_wait(clone(cloned, stack + sizeof(stack), SIGCHLD, &status)) == 44);
	CHECK(returns_from_new_processes() == 1);
	CHECK(posix_spawn(&child, "/bin/sh", NULL, NULL, command, command + 3) == 0);
	CHECK(guest_wait(child) == 43 && hook->calls[SYS_execve] == 1);
	CHECK(posix_spawn(&child, "/proc/absent", NULL, NULL, command, command + 3) == ENOENT);
	CHECK(returns_from_new_processes() >= 3);
	CHECK(syscall(SYS_clone3, NULL, 0) == -1);
}

static _Atomic unsigned *tally;

static enum dn_verdict count_everywhere(struct dn_syscall *call)
{
	tally[call->number]++;
	return DN_PASS;
}

static void *use_files_in_thread(void *unused)
{
	use_files();
	return unused;
}

/* Prints how often each call was dispatched between two calls of getsid, for a tracer to confirm.
 */
static void traced(void)
{
	pthread_t thread;
	struct stat status;

	tally = mmap(NULL, DN_SYSCALLS_MAX * sizeof(*tally), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	memset(hook->wanted, 1, DN_SYSCALLS_MAX);
	CHECK(tally != MAP_FAILED && hook->install() == 0);
	getsid(0);
	hook->dispatch = count_everywhere;
	use_files();
	CHECK(stat("/", &status) == 0 && fcntl(0, F_GETFD) >= 0 && close(dup(0)) == 0);
	if (fork() == 0) {
		use_files();
		_exit(0);
	}
	CHECK(wait(NULL) > 0);
	CHECK(pthread_create(&thread, NULL, use_files_in_thread, NULL) == 0);
	CHECK(pthread_join(thread, NULL) == 0);
	hook->dispatch = NULL;
	getsid(0);
	for (int number = 0; number < DN_SYSCALLS_MAX; number++)
		printf("%u\n", tally[number]);
}

static const struct scenario call_scenarios[] = {
	SCENARIO(inner_calls), SCENARIO(unwanted_calls), SCENARIO(verdicts), SCENARIO(forks),
	SCENARIO(vforks),      SCENARIO(spawns),	 SCENARIO(traced),   {0},
};

int main(int argc, char **argv)
{
	const struct scenario *lists[] = {call_scenarios, thread_scenarios, step_scenarios,
					  loader_scenarios};

	hook = dlsym(RTLD_DEFAULT, "probe");
	CHECK(hook && argc >= 2);
	guest_arguments = argv + 2;
	for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
		for (const struct scenario *scenario = lists[i]; scenario->name; scenario++) {
			if (strcmp(scenario->name, argv[1]) != 0)
				continue;
			scenario->run();
			return 0;
		}
	}
	return 2;
}
