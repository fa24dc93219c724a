/* Open files that several processes share, and that go on being used after the sharing began. */
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "scenarios.h"

enum {
	PROCESSES = 3,
	RECORDS = 1000,
	PAGE = 4096,
};

static int make_shared(const char *path, const char *text)
{
	int fd = make_file(path, text);

	if (in_child())
		_exit(0);
	return fd;
}

static void run_processes(void (*work)(int fd, int number), int fd)
{
	pid_t children[PROCESSES];

	for (int i = 0; i < PROCESSES; i++) {
		if (!(children[i] = fork())) {
			work(fd, i);
			_exit(0);
		}
	}
	for (int i = 0; i < PROCESSES; i++)
		await_success(children[i]);
}

static _Atomic unsigned char *seen;

static void write_records(int fd, int number)
{
	for (int record = number * RECORDS; record < (number + 1) * RECORDS; record++)
		CHECK(write(fd, &record, sizeof(record)) == sizeof(record));
}

static void read_records(int fd, int number)
{
	int records[3];

	(void)number;
	for (ssize_t size; (size = read(fd, records, sizeof(records)));) {
		CHECK(size > 0 && size % sizeof(int) == 0);
		for (size_t i = 0; i < size / sizeof(int); i++)
			CHECK(records[i] >= 0 && records[i] < PROCESSES * RECORDS &&
			      !seen[records[i]]++);
	}
}

static void write_and_read_records(int flags)
{
	const off_t size = sizeof(int) * PROCESSES * RECORDS;
	int fd = open("f", O_RDWR | O_CREAT | flags, 0644);

	seen = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	run_processes(write_records, fd);
	CHECK(lseek(fd, 0, SEEK_END) == size && lseek(fd, 0, SEEK_SET) == 0);
	run_processes(read_records, fd);
	CHECK(lseek(fd, 0, SEEK_CUR) == size);
	for (int record = 0; record < PROCESSES * RECORDS; record++)
		CHECK(seen[record] == 1);
}

static void processes_never_share_an_offset(void)
{
	write_and_read_records(0);
}

static void processes_append_whole_records(void)
{
	write_and_read_records(O_APPEND);
}

static void a_childs_change_of_flags_reaches_its_parent(void)
{
	int fd = make_shared("f", "abc");

	CHECK(write(fd, "A", 1) == 1);
	if (in_child())
		_exit(fcntl(fd, F_SETFL, O_APPEND));
	CHECK(write(fd, "d", 1) == 1 && lseek(fd, 0, SEEK_CUR) == 4 && holds("f", "Abcd"));
}

static void a_mapping_sees_what_was_written_since_the_fork(void)
{
	int fd = make_shared("f", "a"), copy = dup(fd);

	CHECK(pwrite(fd, "b", 1, PAGE) == 1 && close(fd) == 0);

	char *map = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, copy, 0);

	CHECK(map != MAP_FAILED && map[PAGE] == 'b');
	CHECK(pwrite(copy, "c", 1, 2 * PAGE) == 1 && map[2 * PAGE] == 'c');
	map[0] = 'A';
	CHECK(reads(copy, "A"));
}

static void a_childs_mapping_is_seen_by_its_parent(void)
{
	int fd = make_shared("f", "ab"), ready[2], done[2];

	CHECK(pipe(ready) == 0 && pipe(done) == 0 && holds("f", "ab"));

	pid_t child = fork();

	if (!child) {
		char *map = mmap(NULL, 2, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

		map[0] = 'A';
		_exit(write(ready[1], "!", 1) != 1 || !reads(done[0], "!") || map[1] != 'B');
	}
	CHECK(reads(ready[0], "!") && reads(fd, "A") && write(fd, "B", 1) == 1);
	CHECK(write(done[1], "!", 1) == 1);
	await_success(child);
}

/* The heirs have no environment, and so no preload library. */
static void an_heir_appends_after_what_was_written(void)
{
	char *words[] = {"sh", "-c", "printf c >&9", NULL}, *nothing[] = {NULL};
	int spawned = open("f", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
	int forked = open("g", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
	posix_spawn_file_actions_t actions;
	pid_t child;

	if (in_child())
		_exit(write(spawned, "a", 1) != 1 || write(forked, "a", 1) != 1);
	CHECK(write(spawned, "b", 1) == 1 && write(forked, "b", 1) == 1);
	CHECK(posix_spawn_file_actions_init(&actions) == 0);
	CHECK(posix_spawn_file_actions_adddup2(&actions, spawned, 9) == 0);
	CHECK(posix_spawn(&child, "/bin/sh", &actions, NULL, words, nothing) == 0);
	await_success(child);
	if (in_child())
		_exit(dup2(forked, 9) < 0 || execve("/bin/sh", words, nothing));
	CHECK(write(spawned, "d", 1) == 1 && write(forked, "d", 1) == 1);
	CHECK(holds("f", "abcd") && holds("g", "abcd"));
}

static void a_large_append_follows_small_ones(void)
{
	static char large[3 << 20] = "c";
	int fd = make_shared("f", "a");

	CHECK(fcntl(fd, F_SETFL, O_APPEND) == 0 && write(fd, "b", 1) == 1);
	CHECK(write(fd, large, sizeof(large)) == sizeof(large));
	CHECK(lseek(fd, 0, SEEK_END) == sizeof(large) + 2 && reads(open("f", O_RDONLY), "abc"));
}

static bool writes_in_place(int fd, char byte, off_t offset)
{
	const int no_append = 0x20;

	return syscall(SYS_pwritev2, fd, &(struct iovec){&byte, 1}, 1, offset, 0, no_append) == 1;
}

static void an_appender_may_write_in_place(void)
{
	int fd = open("f", O_RDWR | O_CREAT | O_APPEND, 0644);

	CHECK(write(fd, "abcd", 4) == 4);
	/* Linux has the flag from 6.9. */
	if (!writes_in_place(fd, 'A', 0) && errno == EOPNOTSUPP)
		return;
	if (in_child())
		_exit(write(fd, "e", 1) != 1 || !writes_in_place(fd, 'B', 1));
	CHECK(holds("f", "ABcde") && mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0) != MAP_FAILED);
	CHECK(writes_in_place(fd, 'C', 2) && lseek(fd, 3, SEEK_SET) == 3);
	CHECK(writes_in_place(fd, 'D', -1) && reads(fd, "e"));
	CHECK(write(fd, "f", 1) == 1 && holds("f", "ABCDef"));
}

static void a_descriptor_taken_from_another_process_may_be_mapped(void)
{
	int ready[2], done[2], fd;

	CHECK(pipe(ready) == 0 && pipe(done) == 0);

	pid_t child = fork();

	if (!child) {
		fd = make_file("f", "a");
		CHECK(poll(&(struct pollfd){.fd = fd}, 1, 0) == 0 && pwrite(fd, "b", 1, PAGE) == 1);
		CHECK(write(ready[1], &fd, sizeof(fd)) == sizeof(fd) && reads(done[0], "!"));
		_exit(!reads(fd, "A"));
	}
	CHECK(read(ready[0], &fd, sizeof(fd)) == sizeof(fd));
	fd = (int)syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, child, 0), fd, 0);

	char *map = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	CHECK(map != MAP_FAILED && map[PAGE] == 'b');
	map[0] = 'A';
	CHECK(write(done[1], "!", 1) == 1);
	await_success(child);
}

static void a_number_that_is_reused_names_its_new_file(void)
{
	int fd = make_shared("old", "old"), ends[2];

	CHECK(reads(fd, "o") && dup2(make_shared("new", "new"), fd) == fd && reads(fd, "new"));
	CHECK(close(fd) == 0 && pipe(ends) == 0 && ends[0] == fd);
	CHECK(write(ends[1], "pipe", 4) == 4 && reads(fd, "pipe"));
}

const struct scenario sharing_scenarios[] = {
	SCENARIO(processes_never_share_an_offset),
	SCENARIO(processes_append_whole_records),
	SCENARIO(a_childs_change_of_flags_reaches_its_parent),
	SCENARIO(a_mapping_sees_what_was_written_since_the_fork),
	SCENARIO(a_childs_mapping_is_seen_by_its_parent),
	SCENARIO(an_heir_appends_after_what_was_written),
	SCENARIO(a_large_append_follows_small_ones),
	SCENARIO(an_appender_may_write_in_place),
	SCENARIO(a_descriptor_taken_from_another_process_may_be_mapped),
	SCENARIO(a_number_that_is_reused_names_its_new_file),
	{0},
};
