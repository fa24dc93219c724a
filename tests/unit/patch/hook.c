/* Runs programs under the probe, and serves their plans. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "common/message.h"
#include "common/util.h"
#include "patch/planner.h"
#include "probe.h"

#define LATE (PROBE_LATE_VARIABLE "=1")
#define FOREIGN (PROBE_FOREIGN_VARIABLE "=1")
#define PRELOAD_WITH(library) ("LD_PRELOAD=" PROBE " " library)
#define PRELOAD PRELOAD_WITH("")

/* Runs `env` with these arguments. */
#define RUN(...) run((const char *[]){"timeout", "-sKILL", "30", "env", __VA_ARGS__, NULL})

#define FOR_GUESTS(guest)                                                                          \
	for (const char *const *each = guests, *(guest); ((guest) = *each); each++)

static const char *const guests[] = {GLIBC_GUEST, MUSL_GUEST, NULL};
static struct dn_planner *planner;
static unsigned requests, images; /* in the latest run */
static int output = -1;		  /* where it wrote */

static void serve(int socket)
{
	struct dn_attach_request request;

	for (requests = images = 0;; requests++) {
		dn_autoclose int image = -1;
		size_t count = 1;

		if (dn_message_receive(socket, &request, sizeof(request), &image, &count) <= 0)
			return;
		images += count;

		dn_autoclose int plan = dn_planner_get(planner, 0, request.plan.key, image);
		struct dn_attach_reply reply = {.status = plan < 0 ? plan : 0};

		dn_message_send(socket, &reply, sizeof(reply), &plan, plan >= 0);
	}
}

static int run(const char **command)
{
	char *variables[] = {PROBE_SOCKET_VARIABLE "=9", "PATH=/usr/bin:/bin", NULL};
	posix_spawn_file_actions_t actions;
	int ends[2];
	int status;
	pid_t child;

	dn_close_at(&output);
	output = memfd_create("output", MFD_CLOEXEC);
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], 9);
	assert_int_equal(
		posix_spawnp(&child, command[0], &actions, NULL, (char **)command, variables), 0);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	serve(ends[0]);
	close(ends[0]);
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static int forget_plans(void **state)
{
	(void)state;
	dn_planner_destroy(planner);
	planner = dn_planner_create();
	return !planner;
}

static void run_scenario(void **state)
{
	FOR_GUESTS(guest)
	assert_int_equal(RUN(PRELOAD, guest, *state), 0);
}

static void run_late_scenario(void **state)
{
	FOR_GUESTS(guest)
	assert_int_equal(RUN(PRELOAD, LATE, guest, *state), 0);
}

static void registers_flags_and_red_zone_survive_every_verdict(void **state)
{
	(void)state;
	FOR_GUESTS(guest)
	{
		assert_int_equal(RUN(PRELOAD, LATE, guest, "registers", "fff"), 0);
		assert_int_equal(RUN(PRELOAD, LATE, guest, "registers", "0"), 0);
	}
}

static void unwinding_works_from_every_instruction(void **state)
{
	(void)state;
	assert_int_equal(RUN(PRELOAD, GLIBC_GUEST, "unwinding"), 0);
}

/* The guest's counts and strace's lines share the output; only strace's have brackets. */
static void compare_with_trace(void)
{
	long balance[DN_SYSCALLS_MAX] = {0};
	FILE *file = fdopen(dn_take_fd(&output), "r");
	unsigned markers = 0, counts = 0, traced = 0;
	char line[4096];

	assert_int_equal(fseek(file, 0, SEEK_SET), 0);
	while (fgets(line, sizeof(line), file)) {
		const char *bracket = strchr(line, '[');
		long number = strtol(bracket ? bracket + 1 : line, NULL, 10);

		if (!bracket) {
			assert_in_range(counts, 0, DN_SYSCALLS_MAX - 1);
			balance[counts++] -= number;
		} else if (strstr(line, "resumed>")) {
			continue;
		} else if (number == SYS_getsid) {
			markers++;
		} else if (markers == 1) {
			balance[number % DN_SYSCALLS_MAX]++;
			traced++;
		}
	}
	fclose(file);
	assert_int_equal(counts, DN_SYSCALLS_MAX);
	assert_true(markers == 2 && traced > 30);
	for (int number = 0; number < DN_SYSCALLS_MAX; number++)
		if (balance[number])
			fail_msg("call %d escaped %ld times", number, balance[number]);
}

static void every_call_that_strace_sees_was_dispatched(void **state)
{
	static const char script[] = "trace=$(mktemp) || exit; "
				     "strace -fnqq -e signal=none -o \"$trace\" env \"$@\"; "
				     "status=$?; cat \"$trace\"; rm \"$trace\"; exit $status";

	(void)state;
	FOR_GUESTS(guest)
	{
		assert_int_equal(RUN("sh", "-c", script, "sh", PRELOAD, LATE, guest, "traced"), 0);
		compare_with_trace();
	}
}

static void a_container_filter_does_not_prevent_patching(void **state)
{
	(void)state;
	FOR_GUESTS(guest)
	assert_int_equal(RUN(PRELOAD, LATE, guest, "filtered", guest, "inner_calls"), 0);
}

static void the_loader_may_be_run_as_a_command(void **state)
{
	(void)state;
	assert_int_equal(RUN(PRELOAD, "/lib64/ld-linux-x86-64.so.2", GLIBC_GUEST, "inner_calls"),
			 0);
	assert_int_equal(RUN(PRELOAD, "/lib/ld-musl-x86_64.so.1", MUSL_GUEST, "inner_calls"), 0);
}

static void a_second_start_takes_two_round_trips(void **state)
{
	(void)state;
	assert_int_equal(RUN(PRELOAD, FOREIGN, "ls"), 0);
	assert_true(images >= 3);
	assert_int_equal(RUN(PRELOAD, FOREIGN, "ls"), 0);
	assert_int_equal(requests, 2);
	assert_int_equal(images, 0);
}

static void libraries_with_calls_of_their_own_are_noticed(void **state)
{
	(void)state;
	FOR_GUESTS(guest)
	assert_int_equal(RUN(PRELOAD, guest, "late_loading", QUIET_PLUGIN, LOUD_PLUGIN), 0);
	assert_int_equal(RUN(PRELOAD, FOREIGN, "tar"), 0);
	assert_int_equal(RUN(PRELOAD_WITH(TABLES_PLUGIN), FOREIGN, "true"), 0);
	assert_int_equal(RUN(PRELOAD_WITH("liburing.so.2"), FOREIGN, "true"), 1);
	assert_int_equal(RUN(PRELOAD_WITH(LIBAIO), FOREIGN, "true"), 1);
}

#define SCENARIO(promise, name)                                                                    \
	{                                                                                          \
#promise, run_scenario, NULL, NULL, name                                           \
	}
#define REFUSAL(promise, name)                                                                     \
	{                                                                                          \
#promise, run_late_scenario, forget_plans, NULL, name                              \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(calls_inside_the_library_are_dispatched, "inner_calls"),
		SCENARIO(unwanted_calls_go_straight_to_the_kernel, "unwanted_calls"),
		SCENARIO(each_verdict_is_carried_out, "verdicts"),
		SCENARIO(fork_returns_through_both_processes, "forks"),
		SCENARIO(vfork_survives_a_child_that_tramples_the_stack, "vforks"),
		SCENARIO(clone_and_spawn_return_through_the_parent_alone, "spawns"),
		SCENARIO(threads_start_call_and_end, "threads"),
		SCENARIO(a_blocked_read_can_be_cancelled, "cancel_blocked"),
		SCENARIO(a_rewritten_read_can_be_cancelled,
			 "cancel_blocked_with_changed_arguments"),
		SCENARIO(cancellation_during_dispatch_is_not_lost, "cancel_in_dispatcher"),
		SCENARIO(signals_interrupt_or_restart_a_read, "signals"),
		SCENARIO(environment_and_clock_agree_with_the_library, "environment_and_clock"),
		SCENARIO(code_that_differs_from_the_plan_is_left_alone, "second_install"),
		cmocka_unit_test(registers_flags_and_red_zone_survive_every_verdict),
		cmocka_unit_test(unwinding_works_from_every_instruction),
		cmocka_unit_test(every_call_that_strace_sees_was_dispatched),
		cmocka_unit_test(a_container_filter_does_not_prevent_patching),
		cmocka_unit_test(the_loader_may_be_run_as_a_command),
		cmocka_unit_test(libraries_with_calls_of_their_own_are_noticed),
		cmocka_unit_test_setup(a_second_start_takes_two_round_trips, forget_plans),
		REFUSAL(nothing_changes_beside_a_second_thread, "second_thread"),
		REFUSAL(nothing_changes_where_code_may_not_be_written, "protection_denied"),
		REFUSAL(nothing_changes_under_a_small_file_size_limit, "file_size_limit"),
		REFUSAL(nothing_changes_without_a_service, "service_gone"),
	};
	int failures = cmocka_run_group_tests(tests, forget_plans, NULL);

	dn_planner_destroy(planner);
	return failures;
}
