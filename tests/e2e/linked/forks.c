/* Descriptors and the working directory, among processes and threads. */
#include <pthread.h>

#include "scenarios.h"

enum {
	THREADS = 3,
	ROUNDS = 25,
};

static bool reads(int fd, const char *text)
{
	char got[16];
	ssize_t size = (ssize_t)strlen(text);

	return danaus_read(fd, got, size) == size && !memcmp(got, text, size);
}

/* Returns in the child, once the parent has exited. The grandparent waits for both. */
static void outlive_parent(void (*last_act)(void))
{
	int parent_gone[2];
	char nothing;

	CHECK(pipe(parent_gone) == 0);
	if (fork()) {
		if (last_act)
			last_act();
		_exit(0);
	}
	CHECK(close(parent_gone[1]) == 0 && read(parent_gone[0], &nothing, 1) == 0);
}

static int writer, reader, twin;

static void use_and_close(void)
{
	CHECK(reads(reader, "a") && danaus_write(writer, "d", 1) == 1);
	CHECK(danaus_close(reader) == 0 && danaus_close(writer) == 0);
}

static void unlinked_files_and_their_offsets_outlive_the_parent(void)
{
	int verdict[2];
	char byte;

	CHECK(pipe(verdict) == 0);

	pid_t child = fork();

	if (!child) {
		writer = new_file("f", 0);
		CHECK(danaus_write(writer, "abc", 3) == 3);
		reader = danaus_open("f", O_RDONLY);
		twin = danaus_dup(reader);
		CHECK(danaus_unlink("f") == 0);
		outlive_parent(use_and_close);
		outlive_parent(NULL);
		CHECK(reads(twin, "b") && danaus_write(writer, "e", 1) == 1 &&
		      reads(reader, "cde"));
		_exit(write(verdict[1], "", 1) != 1);
	}
	await_success(child);
	CHECK(close(verdict[1]) == 0 && read(verdict[0], &byte, 1) == 1);
}

static void processes_that_share_an_offset_never_overwrite_each_other(void)
{
	int fd = new_file("f", 0);
	unsigned char all[THREADS * 200];
	unsigned counts[THREADS] = {0};
	pid_t children[THREADS];

	for (int i = 0; i < THREADS; i++) {
		if ((children[i] = fork()))
			continue;
		for (int n = 0; n < 200; n++)
			CHECK(danaus_write(fd, &(char){(char)i}, 1) == 1);
		_exit(0);
	}
	for (unsigned i = 0; i < THREADS; i++)
		await_success(children[i]);
	CHECK(danaus_lseek(fd, 0, SEEK_CUR) == sizeof(all));
	CHECK(danaus_pread(fd, all, sizeof(all), 0) == sizeof(all));
	for (size_t i = 0; i < sizeof(all); i++)
		CHECK(all[i] < THREADS && ++counts[all[i]] <= 200);
}

static void (*before_fork)(void);

static void prepare(void)
{
	if (before_fork)
		before_fork();
}

/* The library's handlers are registered later, and so have prepared when this one runs. */
static __attribute__((constructor)) void register_handler(void)
{
	CHECK(pthread_atfork(prepare, NULL, NULL) == 0);
}

static _Atomic int newest;
static _Thread_local int newest_at_fork;
static _Atomic bool enough;

static void note_newest(void)
{
	usleep(300);
	newest_at_fork = newest;
}

static void *keep_opening(void *unused)
{
	for (int opened = 0; opened < 700 && !enough; opened++) {
		newest = danaus_open("f", O_RDWR);
		CHECK(newest >= 0);
		danaus_buffer_free(danaus_buffer_alloc(1));
		usleep(100);
	}
	return unused;
}

static void *keep_forking(void *unused)
{
	for (int round = 0; round < ROUNDS; round++) {
		pid_t child = fork();
		char byte;

		if (!child)
			_exit(danaus_pread(newest_at_fork, &byte, 1, 0) != 1 ||
			      !danaus_buffer_alloc(1));
		await_success(child);
	}
	return unused;
}

static void a_child_has_what_other_threads_opened_during_the_fork(void)
{
	pthread_t opener, forker;

	before_fork = note_newest;
	newest = new_file("f", 0);
	CHECK(danaus_write(newest, "a", 1) == 1);
	CHECK(pthread_create(&opener, NULL, keep_opening, NULL) == 0);
	CHECK(pthread_create(&forker, NULL, keep_forking, NULL) == 0);
	keep_forking(NULL);
	CHECK(pthread_join(forker, NULL) == 0);
	enough = true;
	CHECK(pthread_join(opener, NULL) == 0);
}

static int opened_by_handler;

static void open_in_handler(void)
{
	opened_by_handler = new_file("f", 0);
}

static void a_child_has_what_a_fork_handler_opened(void)
{
	before_fork = open_in_handler;

	pid_t child = fork();

	if (!child)
		_exit(danaus_write(opened_by_handler, "ab", 2) != 2);
	await_success(child);
	CHECK(danaus_lseek(opened_by_handler, 0, SEEK_CUR) == 2);
}

static void *move_about(void *argument)
{
	char name[] = {(char)('a' + (uintptr_t)argument), 0}, block[BLOCK];

	for (unsigned round = 0; round < 4 * ROUNDS; round++) {
		int fd = new_file(name, 0);

		fill(block, BLOCK, round);
		CHECK(danaus_write(fd, block, BLOCK) == BLOCK && danaus_unlink(name) == 0);
		CHECK(file_is_filled(fd, 0, BLOCK, round) && danaus_close(fd) == 0);
		CHECK(danaus_chdir(".") == 0);
	}
	return NULL;
}

static void threads_use_the_working_directory_while_others_set_it(void)
{
	pthread_t threads[THREADS];

	for (uintptr_t i = 0; i < THREADS; i++)
		CHECK(pthread_create(&threads[i], NULL, move_about, (void *)i) == 0);
	for (unsigned i = 0; i < THREADS; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
}

static void a_child_inherits_the_working_directory_and_moves_alone(void)
{
	char path[4096];

	CHECK(danaus_mkdir("d", 0755) == 0 && danaus_chdir("d") == 0);
	CHECK(danaus_rename("../d", "../e") == 0);

	pid_t child = fork();

	if (!child) {
		CHECK(danaus_close(new_file("f", 0)) == 0 && danaus_chdir("..") == 0);
		_exit(danaus_access("e/f", F_OK));
	}
	await_success(child);
	CHECK(danaus_access("f", F_OK) == 0 && danaus_getcwd(path, sizeof(path)));
	CHECK(!strcmp(strrchr(path, '/'), "/e"));
}

static void a_child_may_read_a_file_that_it_could_no_longer_open(void)
{
	char path[4096];

	CHECK(danaus_chmod(".", 0777) == 0 && danaus_getcwd(path, sizeof(path)));
	CHECK(setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
	danaus_refresh();
	CHECK(danaus_chdir(path) == 0);
	writer = new_file("f", 0);
	CHECK(danaus_write(writer, "ab", 2) == 2 && danaus_close(writer) == 0);
	CHECK(danaus_close(danaus_open("f", O_RDONLY)) == 0);
	reader = danaus_open("f", O_RDONLY);
	CHECK(danaus_chmod("f", 0) == 0);

	pid_t child = fork();

	if (!child)
		_exit(!reads(reader, "a"));
	await_success(child);
	CHECK(reads(reader, "b"));
}

const struct scenario fork_scenarios[] = {
	ANYWHERE(unlinked_files_and_their_offsets_outlive_the_parent),
	ANYWHERE(processes_that_share_an_offset_never_overwrite_each_other),
	ANYWHERE(a_child_has_what_other_threads_opened_during_the_fork),
	ANYWHERE(a_child_has_what_a_fork_handler_opened),
	ANYWHERE(threads_use_the_working_directory_while_others_set_it),
	ANYWHERE(a_child_inherits_the_working_directory_and_moves_alone),
	ANYWHERE(a_child_may_read_a_file_that_it_could_no_longer_open),
	{0},
};
