/* Calls that a signal handler interrupts, and then abandons or pulls the descriptor from under. */
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "scenarios.h"

static const char script[] = "#!/bin/sh\n";

static int subject, replacement;
static atomic_int progress;

static void interrupt_soon(long microseconds)
{
	CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = microseconds}, NULL) ==
	      0);
}

static void open_program(void)
{
	subject = open("program", O_WRONLY | O_CREAT, 0755);
	CHECK(write(subject, script, strlen(script)) > 0);
}

static void *rewrite_program(void *unused)
{
	for (;; progress++)
		CHECK(pwrite(subject, script, strlen(script), 0) > 0);
	return unused;
}

/* It cannot be run while anybody has it open for writing. */
static void close_and_run_program(void)
{
	CHECK(close(subject) == 0);
	if (in_child())
		_exit(execl("./program", "program", NULL));
}

static sigjmp_buf escape;

static void leave_by_longjmp(int number)
{
	siglongjmp(escape, number);
}

static void a_call_left_by_longjmp_does_not_keep_its_file_open(void)
{
	CHECK(signal(SIGALRM, leave_by_longjmp) != SIG_ERR);
	for (volatile int round = 0; round < 5; round++) {
		open_program();
		if (!sigsetjmp(escape, true)) {
			interrupt_soon(1000);
			rewrite_program(NULL);
		}
		close_and_run_program();
	}
}

/* Only a process's first cancellation comes unannounced. */
static void a_cancelled_call_does_not_keep_its_file_open(void)
{
	for (int round = 0; round < 5; round++) {
		pthread_t writer;

		if (!in_child())
			continue;
		open_program();
		CHECK(pthread_create(&writer, NULL, rewrite_program, NULL) == 0);
		while (progress < 10)
			usleep(100);
		CHECK(pthread_cancel(writer) == 0 && pthread_join(writer, NULL) == 0);
		close_and_run_program();
		_exit(0);
	}
}

static void replace_subject(int number)
{
	if (number != SIGALRM || dup2(replacement, subject) != subject)
		abort();
	progress = true;
}

static int make_real_file(const char *path, char byte)
{
	static char text[4096];
	struct pollfd watch = {.fd = make_file(path, memset(text, byte, sizeof(text) - 1))};

	CHECK(poll(&watch, 1, 0) == 0);
	return watch.fd;
}

static void a_read_moves_the_offset_of_the_file_that_it_reads(void)
{
	int original = make_real_file("a", 'a');

	replacement = make_real_file("b", 'b');
	subject = dup(original);
	CHECK(signal(SIGALRM, replace_subject) != SIG_ERR);
	for (int round = 0; round < 1000; round++) {
		int from_replacement = 0;

		CHECK(lseek(original, 0, SEEK_SET) == 0 && lseek(replacement, 0, SEEK_SET) == 0);
		CHECK(dup2(original, subject) == subject);
		progress = false;
		interrupt_soon(20);
		for (char byte = 0; !progress; from_replacement += byte == 'b')
			CHECK(read(subject, &byte, 1) >= 0);
		CHECK(lseek(replacement, 0, SEEK_CUR) == from_replacement);
	}
}

static void replace_under_a_read(const char *path, int flags)
{
	struct sigaction action = {.sa_handler = replace_subject, .sa_flags = SA_RESTART | flags};
	int ends[2];

	CHECK(pipe(ends) == 0 && sigaction(SIGALRM, &action, NULL) == 0);
	subject = ends[0];
	replacement = make_file(path, "text");
	interrupt_soon(10000);
	CHECK(reads(subject, "text"));
}

static void a_restarted_read_finds_the_file_that_its_handler_put_there(void)
{
	replace_under_a_read("a", 0);
	replace_under_a_read("b", SA_NODEFER);
	replace_under_a_read("c", SA_NODEFER | SA_RESETHAND);
}

const struct scenario signal_scenarios[] = {
	SCENARIO(a_call_left_by_longjmp_does_not_keep_its_file_open),
	SCENARIO(a_cancelled_call_does_not_keep_its_file_open),
	SCENARIO(a_read_moves_the_offset_of_the_file_that_it_reads),
	SCENARIO(a_restarted_read_finds_the_file_that_its_handler_put_there),
	{0},
};
