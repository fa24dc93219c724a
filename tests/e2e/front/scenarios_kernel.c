/* Calls that only the kernel can serve, and rules that only it can enforce. */
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "scenarios.h"

static void files_are_ready_and_are_not_terminals(void)
{
	struct pollfd watch = {.fd = make_file("a", ""), .events = POLLIN};
	int selected = make_file("b", ""), fd = make_file("c", "text"), waiting;
	fd_set set;

	FD_ZERO(&set);
	FD_SET(selected, &set);
	CHECK(poll(&watch, 1, 0) == 1 && watch.revents == POLLIN);
	CHECK(select(selected + 1, &set, NULL, NULL, NULL) == 1);
	CHECK(!isatty(fd) && errno == ENOTTY);
	CHECK(ioctl(fd, FIOCLEX) == 0 && fcntl(fd, F_GETFD) == FD_CLOEXEC);
	CHECK(reads(fd, "t") && ioctl(fd, FIONREAD, &waiting) == 0 && waiting == 3);
	CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC);
	FAILS(listen(make_file("d", ""), 1), ENOTSOCK);
}

static void calls_that_suit_no_file_say_so(void)
{
	uint64_t room[8] = {0};

	FAILS(syscall(SYS_epoll_pwait, make_file("a", ""), room, 1, 0, NULL, 8), EINVAL);
	FAILS(epoll_wait(make_file("b", ""), (void *)room, 1, 0), EINVAL);
	FAILS(syscall(SYS_timerfd_gettime, make_file("c", ""), room), EINVAL);
	FAILS(syscall(SYS_timerfd_settime, make_file("d", ""), 0, room, NULL), EINVAL);
	FAILS(syscall(SYS_signalfd4, make_file("e", ""), room, 8, 0), EINVAL);
	FAILS(inotify_rm_watch(make_file("f", ""), 1), EINVAL);
	FAILS(inotify_add_watch(make_file("g", ""), "/", IN_MODIFY), EINVAL);
}

static void mappings_agree_with_reads_and_writes(void)
{
	int fd = make_file("f", "...."), other = open("f", O_RDWR), reader = open("f", O_RDONLY);
	char *map = mmap(NULL, 4, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	CHECK(map != MAP_FAILED && close(fd) == 0);
	map[0] = 'A';
	CHECK(pwrite(other, "B", 1, 1) == 1 && map[1] == 'B' && reads(reader, "AB.."));
	map[2] = 'C';
	CHECK(holds("f", "ABC.") && munmap(map, 4) == 0 && holds("f", "ABC."));
}

static void descriptors_cross_sockets_and_pipes(void)
{
	int fd = make_file("f", "abcdef"), ends[2], pipes[2];
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = "", byte = 0;
	struct iovec part = {&byte, 1};
	struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = control};

	message.msg_controllen = sizeof(control);

	struct cmsghdr *header = (struct cmsghdr *)control;

	header->cmsg_len = CMSG_LEN(sizeof(int));
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && pipe(pipes) == 0);
	CHECK(sendfile(ends[0], fd, NULL, 2) == 2 && reads(ends[1], "ab"));
	CHECK(sendmsg(ends[0], &message, 0) == 1 && recvmsg(ends[1], &message, 0) == 1);
	CHECK(reads(fd, "c"));
	memcpy(&fd, CMSG_DATA(header), sizeof(fd));
	CHECK(reads(fd, "d"));
	CHECK(splice(make_file("g", "xyz"), NULL, pipes[1], NULL, 3, 0) == 3);
	CHECK(reads(pipes[0], "xyz"));
}

static void descriptors_have_names_in_proc(void)
{
	char path[64], target[256] = "";
	int proc = open("/proc/self/fd", O_PATH);

	snprintf(path, sizeof(path), "/proc/self/fd/%d", make_file("named", ""));
	CHECK(readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "/named"));
	snprintf(path, sizeof(path), "/dev/fd/%d", make_file("b", "two"));
	CHECK(holds(path, "two"));
	snprintf(path, sizeof(path), "%d", make_file("c", "three"));
	CHECK(reads(openat(proc, path, O_RDONLY), "three"));
	CHECK(dup2(make_file("d", "four"), 0) == 0 && symlink("/dev/stdin", "in") == 0);
	CHECK(holds("in", "four"));

	struct stat status;

	snprintf(path, sizeof(path), "./%d", make_file("e", "five"));
	CHECK(fstatat(proc, path, &status, 0) == 0 && status.st_size == 4);
	snprintf(path, sizeof(path), "./%d", make_file("f", ""));
	CHECK(fchmodat(proc, path, 0600, 0) == 0);
	CHECK(stat("f", &status) == 0 && status.st_mode == (S_IFREG | 0600));
}

static bool is_locked_for_others(const char *path)
{
	struct flock lock = {.l_type = F_WRLCK};
	int fd = open(path, O_RDWR);

	/* This kind of lock conflicts with the process's own. fd stays open, to drop none. */
	CHECK(fcntl(fd, F_OFD_GETLK, &lock) == 0);
	return lock.l_type != F_UNLCK;
}

static void locks_last_until_a_descriptor_is_closed(void)
{
	struct flock lock = {.l_type = F_WRLCK};
	int fd = make_file("f", "text"), early = open("f", O_RDONLY);

	CHECK(fcntl(fd, F_SETLK, &lock) == 0);

	int late = open("f", O_RDONLY);

	if (in_child())
		_exit(!is_locked_for_others("f"));
	CHECK(is_locked_for_others("f") && close(early) == 0 && !is_locked_for_others("f"));
	CHECK(fcntl(fd, F_SETLK, &lock) == 0 && close(late) == 0 && !is_locked_for_others("f"));
	CHECK(flock(make_file("g", ""), LOCK_EX) == 0);
	FAILS(flock(open("g", O_RDONLY), LOCK_EX | LOCK_NB), EWOULDBLOCK);
}

static void watches_see_the_watchers_own_changes(void)
{
	int early = make_file("f", ""), watcher = inotify_init1(IN_NONBLOCK);
	struct inotify_event events[8];

	CHECK(inotify_add_watch(watcher, ".", IN_MODIFY | IN_CREATE) >= 0);
	CHECK(write(early, "x", 1) == 1);
	CHECK(read(watcher, events, sizeof(events)) > 0 && events->mask == IN_MODIFY);
	CHECK(mkdir("d", 0755) == 0);
	CHECK(read(watcher, events, sizeof(events)) > 0 && events->mask & IN_CREATE);
}

/* musl has no headers for these two, so the structures are spelt out. */
static void asynchronous_reads_find_the_file(void)
{
	char text[5] = "";
	uint64_t context = 0, event[4] = {0};
	uint64_t block[8] = {[2] = (uint64_t)make_file("f", "text") << 32, (uintptr_t)text, 4};
	void *blocks[] = {block};

	CHECK(syscall(SYS_io_setup, 1, &context) == 0);
	CHECK(syscall(SYS_io_submit, context, 1, blocks) == 1);
	CHECK(syscall(SYS_io_getevents, context, 1, 1, event, NULL) == 1);
	CHECK(event[2] == 4 && !strcmp(text, "text"));
}

static void a_seccomp_filter_is_obeyed(void)
{
	struct {
		uint16_t code;
		uint8_t if_true, if_false;
		uint32_t value;
	} steps[] = {
		{0x20, 0, 0, 0},		 /* load the call's number */
		{0x15, 0, 1, SYS_pread64},	 /* if it is this, */
		{0x06, 0, 0, 0x50000 | ENOLINK}, /* fail */
		{0x06, 0, 0, 0x7fff0000},	 /* allow */
	};
	struct {
		unsigned short count;
		void *steps;
	} filter = {4, steps};
	int fd = make_file("f", "text");
	char byte;

	CHECK(pread(fd, &byte, 1, 0) == 1 && prctl(PR_SET_SECCOMP, 2, &filter) == 0);
	FAILS(pread(fd, &byte, 1, 0), ENOLINK);
	FAILS(pread(open("f", O_RDONLY), &byte, 1, 0), ENOLINK);
	CHECK(reads(fd, "text"));
}

static void landlock_rules_are_obeyed_even_after_exec(void)
{
	const uint64_t remove_file = 1 << 5;
	int fd = make_file("f", "text");
	long rules = syscall(SYS_landlock_create_ruleset, &remove_file, sizeof(remove_file), 0);

	/* This takes the library off before the rules come. */
	CHECK(mlockall(MCL_FUTURE) == 0 && munlockall() == 0);
	CHECK(rules >= 0 && syscall(SYS_landlock_restrict_self, rules, 0) == 0);
	FAILS(unlink("f"), EACCES);
	CHECK(reads(fd, "text"));
	execl("/bin/sh", "sh", "-c", ": >g && ! rm g 2>/dev/null", NULL);
	CHECK(!"exec");
}

static void locking_all_memory_does_not_lock_the_pools(void)
{
	/* A peak outlasts exec, so this process has that of the program that started it. */
	if (!in_child())
		return;

	int fd = make_file("f", "text");
	struct rusage usage;

	CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0 && reads(fd, "text") && holds("f", "text"));
	CHECK(getrusage(RUSAGE_SELF, &usage) == 0 && usage.ru_maxrss < 200 << 10);
}

static void mounts_are_seen_as_the_kernel_sees_them(void)
{
	struct stat inner, outer;

	CHECK(mkdir("under", 0755) == 0 && close(make_file("under/f", "hidden")) == 0);
	CHECK(mkdir("source", 0755) == 0 && mkdir("source/d", 0755) == 0 &&
	      mkdir("bound", 0755) == 0);
	CHECK(close(make_file("source/f", "shown")) == 0 && close(make_file("file", "")) == 0);
	CHECK(unshare(CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, NULL) == 0);
	CHECK(holds("under/f", "hidden") && mount("none", "under", "tmpfs", 0, NULL) == 0);
	FAILS(access("under/f", F_OK), ENOENT);
	FAILS(rmdir("under"), EBUSY);
	CHECK(mount("source/f", "file", "", MS_BIND, NULL) == 0 && holds("file", "shown"));
	CHECK(mount("source", "bound", "", MS_BIND, NULL) == 0 && holds("bound/f", "shown"));
	CHECK(stat("bound/d/../..", &inner) == 0 && stat(".", &outer) == 0);
	CHECK(inner.st_ino == outer.st_ino);
	FAILS(rename("bound/f", "g"), EXDEV);

	int named = make_file("bound/new", "one"), nameless = make_file("bound/old", "two");

	CHECK(unlink("bound/old") == 0);
	if (in_child())
		_exit(!reads(named, "one") || !reads(nameless, "two"));
	CHECK(close(named) == 0 && close(nameless) == 0 && chmod("source/f", 0755) == 0);
	CHECK(mount("", "bound", "", MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOEXEC, NULL) == 0);
	FAILS(open("bound/f", O_WRONLY), EROFS);
	FAILS(unlink("bound/f"), EROFS);
	FAILS(fchmod(open("bound/f", O_RDONLY), 0), EROFS);
	FAILS(access("bound/f", X_OK), EACCES);
	CHECK(access("source/f", W_OK | X_OK) == 0);
	CHECK(umount("under") == 0 && holds("under/f", "hidden"));
}

const struct scenario kernel_scenarios[] = {
	SCENARIO(files_are_ready_and_are_not_terminals),
	SCENARIO(calls_that_suit_no_file_say_so),
	SCENARIO(mappings_agree_with_reads_and_writes),
	SCENARIO(descriptors_cross_sockets_and_pipes),
	SCENARIO(descriptors_have_names_in_proc),
	SCENARIO(locks_last_until_a_descriptor_is_closed),
	SCENARIO(watches_see_the_watchers_own_changes),
	SCENARIO(asynchronous_reads_find_the_file),
	SCENARIO(a_seccomp_filter_is_obeyed),
	SCENARIO(landlock_rules_are_obeyed_even_after_exec),
	SCENARIO(locking_all_memory_does_not_lock_the_pools),
	SCENARIO(mounts_are_seen_as_the_kernel_sees_them),
	{0},
};
