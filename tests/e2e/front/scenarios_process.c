/* Children, identities and limits. */
#include <dirent.h>
#include <grp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "scenarios.h"

enum {
	NOBODY = 65534
};

static void fork_shares_offsets_and_flags(void)
{
	int fd = make_file("f", "abcdef"), copy = dup(fd);

	CHECK(reads(fd, "a"));
	if (in_child()) {
		CHECK(reads(copy, "bc") && fcntl(fd, F_SETFL, O_APPEND) == 0);
		CHECK(close(make_file("child", "mine")) == 0);
		_exit(0);
	}
	CHECK(reads(fd, "d") && reads(copy, "e") && fcntl(copy, F_GETFL) & O_APPEND);
	CHECK(holds("child", "mine"));
}

static void fork_keeps_files_that_lost_their_names(void)
{
	int unlinked = make_file("unlinked", "one"), moved = make_file("moved", "two");

	CHECK(close(make_file("replaced", "three")) == 0 && mkdir("gone", 0755) == 0);

	int replaced = open("replaced", O_RDONLY), gone = open("gone", O_RDONLY);
	struct stat status;

	CHECK(unlink("unlinked") == 0 && rename("moved", "replaced") == 0 && rmdir("gone") == 0);
	if (in_child()) {
		CHECK(reads(unlinked, "one") && reads(moved, "two") && reads(replaced, "three"));
		CHECK(fstat(gone, &status) == 0 && S_ISDIR(status.st_mode));
		CHECK(write(unlinked, "!", 1) == 1);
		FAILS(write(replaced, "!", 1), EBADF);
		_exit(0);
	}
	CHECK(fstat(unlinked, &status) == 0 && status.st_size == 4 && status.st_nlink == 0);
}

static void fork_keeps_a_listing_in_its_place(void)
{
	char entries[64];
	int count = 0;

	CHECK(mkdir("d", 0755) == 0 && mkdir("d/a", 0755) == 0 && mkdir("d/b", 0755) == 0);

	int dir = open("d", O_RDONLY | O_DIRECTORY);

	FAILS(syscall(SYS_getdents64, dir, entries, 8), EINVAL);
	CHECK(syscall(SYS_getdents64, dir, entries, 24) == 24);
	if (in_child())
		_exit(syscall(SYS_getdents64, dir, entries, 24) != 24);
	while (syscall(SYS_getdents64, dir, entries, 24) == 24)
		count++;
	CHECK(count == 2 && mkdirat(dir, "c", 0755) == 0 && rmdir("d/c") == 0);
}

static void clone3_shares_offsets_as_fork_does(void)
{
	const uint64_t arguments[8] = {[4] = SIGCHLD};
	int fd = make_file("f", "abc");

	CHECK(reads(fd, "a"));

	pid_t child = (pid_t)syscall(SYS_clone3, arguments, sizeof(arguments));

	if (!child)
		_exit(!reads(fd, "b") || close(make_file("child", "mine")));
	await_success(child);
	CHECK(reads(fd, "c") && holds("child", "mine"));
}

static void a_vfork_child_has_descriptors_of_its_own(void)
{
	int fd = make_file("f", "abc"), other = make_file("g", "xyz");
	// NOLINTBEGIN(clang-analyzer-*fork): it is what programs do
	pid_t child = vfork();

	if (!child)
		_exit(!reads(fd, "a") || dup2(other, fd) != fd || close(other) || !reads(fd, "x"));
	// NOLINTEND(clang-analyzer-*fork)
	await_success(child);
	CHECK(reads(fd, "bc") && reads(other, "yz"));
}

static void *open_and_exit(void *fd)
{
	*(int *)fd = make_file("f", "text");
	pthread_exit(NULL);
}

static void *outlive_main(void *main_thread)
{
	CHECK(pthread_join(*(pthread_t *)main_thread, NULL) == 0);

	int fd = make_file("g", "more");

	if (in_child())
		_exit(!reads(fd, "more"));
	_exit(!holds("f", "text"));
}

static void files_outlive_the_threads_that_opened_them(void)
{
	static pthread_t main_thread, thread;
	int fd;

	CHECK(pthread_create(&thread, NULL, open_and_exit, &fd) == 0);
	CHECK(pthread_join(thread, NULL) == 0 && reads(fd, "text"));
	main_thread = pthread_self();
	CHECK(pthread_create(&thread, NULL, outlive_main, &main_thread) == 0);
	pthread_exit(NULL);
}

static void a_closed_directory_is_forgotten(void)
{
	CHECK(mkdir("a", 0755) == 0 && mkdir("b", 0755) == 0 && mkdir("a/x", 0755) == 0);

	int a = open("a", O_PATH), b = open("b", O_PATH);

	CHECK(faccessat(a, "x", F_OK, 0) == 0 && dup2(b, a) == a);
	FAILS(faccessat(a, "x", F_OK, 0), ENOENT);
	CHECK(close(a) == 0 && open("a", O_PATH) == a && faccessat(a, "x", F_OK, 0) == 0);
}

static void exec_keeps_offsets_and_closes_on_exec(void)
{
	CHECK(dup2(make_file("kept", "xyz\n"), 7) == 7 && reads(7, "x"));
	CHECK(dup3(make_file("closed", ""), 8, O_CLOEXEC) == 8);
	FAILS(execl("absent", "absent", NULL), ENOENT);
	execl("/bin/sh", "sh", "-c", "read x <&7 && [ $x = yz ] && [ ! -e /dev/fd/8 ]", NULL);
	CHECK(!"exec");
}

static void spawn_redirects_without_disturbing_its_parent(void)
{
	int fd = open("out", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
	char *words[] = {"sh", "-c", "printf b; printf c >&5", NULL};
	posix_spawn_file_actions_t actions;
	pid_t child;

	CHECK(write(fd, "a", 1) == 1 && posix_spawn_file_actions_init(&actions) == 0);
	CHECK(posix_spawn_file_actions_adddup2(&actions, fd, 1) == 0);
	CHECK(posix_spawn_file_actions_addclose(&actions, fd) == 0);
	CHECK(posix_spawn_file_actions_addopen(&actions, 5, "new", O_WRONLY | O_CREAT, 0644) == 0);
	CHECK(posix_spawn_file_actions_addchdir_np(&actions, "/") == 0);
	CHECK(posix_spawnp(&child, "sh", &actions, NULL, words, environ) == 0);
	await_success(child);
	CHECK(write(fd, "d", 1) == 1 && holds("out", "abd") && holds("new", "c"));
	FAILS(fcntl(5, F_GETFD), EBADF);
}

static void a_file_open_for_writing_cannot_be_run(void)
{
	int fd = open("program", O_WRONLY | O_CREAT | O_CLOEXEC, 0755);

	CHECK(write(fd, "#!/bin/sh\nexit 1\n", 17) == 17);
	FAILS(execl("./program", "program", NULL), ETXTBSY);
}

static void every_descriptor_may_be_closed_or_replaced(void)
{
	int null = open("/dev/null", O_RDONLY);

	CHECK(close(make_file("f", "text")) == 0);
	for (int fd = null + 1; fd < 1024; fd++)
		FAILS(close(fd), EBADF);
	CHECK(holds("f", "text"));
	for (int fd = 1000; fd < 1024; fd++)
		CHECK(dup2(null, fd) == fd && holds("f", "text"));

	int fd = open("f", O_RDWR);

	CHECK(syscall(SYS_close_range, fd + 1, ~0U, 0) == 0 && reads(fd, "text"));
	CHECK(syscall(SYS_close_range, 3, ~0U, 0) == 0);
	FAILS(write(fd, "x", 1), EBADF);
	CHECK(make_file("g", "more") == 3 && holds("g", "more"));
}

static void thousands_of_files_may_be_open(void)
{
	struct rlimit limit = {2048, 2048};
	int first = make_file("f", "text"), last = first;

	CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
	for (int fd; (fd = open("f", O_RDONLY)) >= 0; last = fd)
		CHECK(reads(fd, "t"));
	CHECK(errno == EMFILE && last == 2047);
	FAILS(open("never", O_WRONLY | O_CREAT, 0644), EMFILE);
	FAILS(access("never", F_OK), ENOENT);
	CHECK(unlink("f") == 0 && reads(first + 1, "e"));
	if (in_child())
		_exit(!reads(first + 1, "x") || !reads(last, "e"));
}

static void dropping_root_keeps_open_files_and_nothing_else(void)
{
	int secret = make_file("secret", "text");
	struct stat status;

	CHECK(chmod("secret", 0600) == 0 && holds("secret", "text") && chmod(".", 0777) == 0);
	CHECK(mkdir("closed", 0700) == 0 && mkdir("closed/d", 0755) == 0);
	CHECK(stat("closed/d", &status) == 0);
	CHECK(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
	CHECK(reads(secret, "text"));
	FAILS(open("secret", O_RDONLY), EACCES);
	FAILS(stat("closed/d", &status), EACCES);
	FAILS(stat("closed/.", &status), EACCES);
	FAILS(chmod("secret", 0666), EPERM);

	int own = open("own", O_RDWR | O_CREAT, 0);

	CHECK(fstat(own, &status) == 0 && status.st_uid == NOBODY && status.st_gid == NOBODY);
	if (in_child())
		_exit(write(own, "x", 1) != 1);
}

static void access_uses_the_real_user(void)
{
	CHECK(fchmod(make_file("secret", "text"), 0600) == 0 && access("secret", R_OK) == 0);
	CHECK(setresuid(NOBODY, 0, 0) == 0 && holds("secret", "text"));
	FAILS(access("secret", R_OK), EACCES);
	CHECK(setresuid(0, NOBODY, 0) == 0 && access("secret", R_OK) == 0);
	FAILS(open("secret", O_RDONLY), EACCES);
	CHECK(seteuid(0) == 0 && holds("secret", "text"));
}

static void chroot_moves_the_root(void)
{
	int outside = make_file("f", "outer");

	CHECK(mkdir("jail", 0755) == 0 && close(make_file("jail/f", "inner")) == 0);
	CHECK(symlink("/f", "jail/link") == 0 && chroot("jail") == 0 && chdir("/") == 0);
	CHECK(holds("/f", "inner") && holds("../f", "inner") && holds("link", "inner"));
	CHECK(reads(outside, "outer"));
}

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
	(void)number;
	signals++;
}

static void the_file_size_limit_holds(void)
{
	struct rlimit limit = {4, RLIM_INFINITY};
	int fd = make_file("f", ""), other = make_file("g", "");

	CHECK(signal(SIGXFSZ, count_signal) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &limit) == 0);
	CHECK(write(fd, "abc", 3) == 3 && write(fd, "def", 3) == 1 && !signals);
	FAILS(write(fd, "ef", 2), EFBIG);
	FAILS(ftruncate(other, 5), EFBIG);
	CHECK(signals == 2 && holds("f", "abcd"));
}

const struct scenario process_scenarios[] = {
	SCENARIO(fork_shares_offsets_and_flags),
	SCENARIO(fork_keeps_files_that_lost_their_names),
	SCENARIO(fork_keeps_a_listing_in_its_place),
	SCENARIO(clone3_shares_offsets_as_fork_does),
	SCENARIO(a_vfork_child_has_descriptors_of_its_own),
	SCENARIO(files_outlive_the_threads_that_opened_them),
	SCENARIO(a_closed_directory_is_forgotten),
	SCENARIO(exec_keeps_offsets_and_closes_on_exec),
	SCENARIO(spawn_redirects_without_disturbing_its_parent),
	SCENARIO(a_file_open_for_writing_cannot_be_run),
	SCENARIO(every_descriptor_may_be_closed_or_replaced),
	SCENARIO(thousands_of_files_may_be_open),
	SCENARIO(dropping_root_keeps_open_files_and_nothing_else),
	SCENARIO(access_uses_the_real_user),
	SCENARIO(chroot_moves_the_root),
	SCENARIO(the_file_size_limit_holds),
	{0},
};
