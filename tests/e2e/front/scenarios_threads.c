/* Threads and signals. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/time.h>

#include "scenarios.h"

enum {
	THREADS = 4,
	RECORDS = 4000,
};

static int shared;
static atomic_int next_record, finished;
static atomic_uchar seen[RECORDS];

static void run_threads(void *(*work)(void *))
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
	for (int i = 0; i < THREADS; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
}

/* Half way through, the descriptor becomes real under the other threads. */
static void pass_record(int record)
{
	if (record == RECORDS / 2 && in_child())
		_exit(0);
}

static void *write_records(void *unused)
{
	for (int record; (record = next_record++) < RECORDS; pass_record(record))
		CHECK(write(shared, &record, sizeof(record)) == sizeof(record));
	return unused;
}

static void *read_records(void *unused)
{
	for (int record; read(shared, &record, sizeof(record)) == sizeof(record);
	     pass_record(record))
		CHECK(record >= 0 && record < RECORDS && !seen[record]++);
	return unused;
}

static void write_and_read_records(int flags)
{
	struct stat status;

	shared = open("f", O_WRONLY | O_CREAT | flags, 0644);
	run_threads(write_records);
	CHECK(fstat(shared, &status) == 0 && status.st_size == RECORDS * sizeof(int));
	CHECK(close(shared) == 0);
	shared = open("f", O_RDONLY);
	run_threads(read_records);
	for (int record = 0; record < RECORDS; record++)
		CHECK(seen[record] == 1);
}

static void threads_never_share_an_offset(void)
{
	write_and_read_records(0);
}

static void threads_append_whole_records(void)
{
	write_and_read_records(O_APPEND);
}

static void *open_and_fork(void *unused)
{
	char name[16];

	snprintf(name, sizeof(name), "f%d", next_record++);
	CHECK(close(make_file(name, name)) == 0);
	for (int round = 0; round < 300; round++) {
		int fd = open(name, O_RDONLY), copy = dup(fd);

		CHECK(reads(fd, "f") && close(fd) == 0);
		if (round % 30)
			CHECK(reads(copy, name + 1));
		else if (in_child())
			_exit(!reads(copy, name + 1) || !holds(name, name));
		CHECK(lseek(copy, 0, SEEK_CUR) == 2 && close(copy) == 0);
	}
	return unused;
}

static void threads_open_while_others_fork(void)
{
	run_threads(open_and_fork);
}

static void *write_until_finished(void *unused)
{
	for (; !finished; next_record++)
		CHECK(write(shared, "x", 1) == 1);
	return unused;
}

static void a_log_is_rotated_under_its_writer(void)
{
	pthread_t writer;

	shared = open("/dev/null", O_WRONLY);
	CHECK(pthread_create(&writer, NULL, write_until_finished, NULL) == 0);
	for (int round = 0; round < 100 || next_record < 1000; round++) {
		int fd = open(round % 2 ? "log" : "/dev/null", O_WRONLY | O_CREAT | O_APPEND, 0644);

		CHECK(dup2(fd, shared) == shared && close(fd) == 0);
	}
	finished = true;
	CHECK(pthread_join(writer, NULL) == 0);
}

static void root_is_dropped_under_a_writer(void)
{
	pthread_t writer;

	shared = make_file("secret", "");
	CHECK(fchmod(shared, 0600) == 0);
	CHECK(pthread_create(&writer, NULL, write_until_finished, NULL) == 0);
	while (next_record < 100)
		sched_yield();
	CHECK(setuid(65534) == 0);
	FAILS(open("secret", O_RDONLY), EACCES);
	finished = true;
	CHECK(pthread_join(writer, NULL) == 0 && lseek(shared, 0, SEEK_END) == next_record);
}

static void cancelled_threads_leave_files_usable(void)
{
	shared = make_file("f", "");
	/* More rounds than there are request buffers. */
	for (int round = 0; round < 700; round++) {
		pthread_t writer;
		int before = next_record;

		CHECK(pthread_create(&writer, NULL, write_until_finished, NULL) == 0);
		while (next_record == before)
			sched_yield();
		CHECK(pthread_cancel(writer) == 0 && pthread_join(writer, NULL) == 0);
	}
	CHECK(close(shared) == 0 && close(make_file("g", "text")) == 0 && holds("g", "text"));
}

static sigjmp_buf escape;

static void leave_by_longjmp(int number)
{
	siglongjmp(escape, number);
}

static void abandoned_calls_leave_files_usable(void)
{
	struct itimerval soon = {.it_value.tv_usec = 100};

	shared = make_file("f", "");
	CHECK(signal(SIGALRM, leave_by_longjmp) != SIG_ERR);
	sigsetjmp(escape, true);
	if (finished++ < 1000) {
		CHECK(setitimer(ITIMER_REAL, &soon, NULL) == 0);
		for (;;)
			CHECK(pwrite(shared, "x", 1, 0) == 1);
	}
	CHECK(close(make_file("g", "text")) == 0 && holds("g", "text"));
}

static void *duplicate_until_finished(void *unused)
{
	while (!finished)
		CHECK(close(dup(shared)) == 0);
	return unused;
}

static void a_child_never_mistakes_a_racing_duplicate_for_its_own(void)
{
	pthread_t duplicator;

	shared = make_file("f", "text");
	CHECK(pthread_create(&duplicator, NULL, duplicate_until_finished, NULL) == 0);
	for (int round = 0; round < 400; round++)
		if (in_child())
			_exit(pwrite(open("/dev/null", O_WRONLY), "!", 1, 0) != 1);
	finished = true;
	CHECK(pthread_join(duplicator, NULL) == 0 && holds("f", "text"));
}

static void use_files(int number)
{
	int error = errno, fd = open("link", O_RDONLY), copy = dup(fd);

	CHECK(number == SIGALRM && reads(copy, "text") && write(shared, "s", 1) == 1);
	if (finished++ % 8 == 0)
		CHECK(munmap(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0), 1) == 0);
	CHECK(close(fd) == 0 && close(copy) == 0);
	errno = error;
}

/* The stack has the traditional size, over a page that cannot be touched. */
static void handlers_use_files_on_a_small_stack(void)
{
	char *memory = mmap(NULL, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
	stack_t stack = {.ss_sp = memory + 4096, .ss_size = 2 * 4096};
	struct sigaction action = {.sa_handler = use_files, .sa_flags = SA_ONSTACK | SA_RESTART};
	struct itimerval soon = {.it_value.tv_usec = 50};
	long written = 0;

	CHECK(mprotect(memory, 4096, PROT_NONE) == 0 && sigaltstack(&stack, NULL) == 0);
	CHECK(close(make_file("f", "text")) == 0 && symlink("f", "link") == 0);
	CHECK(sigaction(SIGALRM, &action, NULL) == 0);
	shared = make_file("log", "");
	for (int round = 0; round < 200; round++) {
		CHECK(setitimer(ITIMER_REAL, &soon, NULL) == 0);
		for (; finished == round; written++)
			CHECK(write(shared, "m", 1) == 1 && holds("f", "text"));
	}
	CHECK(lseek(shared, 0, SEEK_END) == written + finished);
}

const struct scenario thread_scenarios[] = {
	SCENARIO(threads_never_share_an_offset),
	SCENARIO(threads_append_whole_records),
	SCENARIO(threads_open_while_others_fork),
	SCENARIO(a_log_is_rotated_under_its_writer),
	SCENARIO(root_is_dropped_under_a_writer),
	SCENARIO(cancelled_threads_leave_files_usable),
	SCENARIO(abandoned_calls_leave_files_usable),
	SCENARIO(a_child_never_mistakes_a_racing_duplicate_for_its_own),
	SCENARIO(handlers_use_files_on_a_small_stack),
	{0},
};
