/* Regions, the messages that carry them, and the keepers that hold them. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/cleanup.h"
#include "common/keeper.h"
#include "common/message.h"
#include "common/region.h"
#include "common/util.h"
#include "support/test.h"

static int ends[2];
static struct dn_region region;

static int setup(void **state)
{
	(void)state;
	return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ||
	       dn_region_create(&region, "test", 5000, DN_REGION_KEPT);
}

static int teardown(void **state)
{
	(void)state;
	dn_close_at(&ends[0]);
	dn_close_at(&ends[1]);
	dn_region_close(&region);
	return 0;
}

static void assert_is_the_region(int fd)
{
	struct dn_region again;

	assert_ok(dn_region_open(&again, fd, DN_REGION_KEPT));
	assert_int_equal(again.size, region.size);

	char written = ++((char *)again.base)[4999];

	dn_region_close(&again);
	assert_int_equal(((char *)region.base)[4999], written);
}

static void a_region_is_zeroed_aligned_and_of_fixed_size(void **state)
{
	(void)state;
	assert_int_equal((uintptr_t)region.base % (2 * DN_MIB), 0);
	assert_memory_equal(region.base, (char[5000]){0}, 5000);
	assert_int_equal(ftruncate(region.fd, 0), -1);
	assert_int_equal(ftruncate(region.fd, DN_MIB), -1);
	assert_is_the_region(region.fd);
}

static void only_its_creator_can_write_to_a_published_region(void **state)
{
	struct dn_region published, view;

	(void)state;
	assert_ok(dn_region_create(&published, "test", 4096, DN_REGION_PUBLISHED));
	assert_int_equal(dn_region_open(&view, published.fd, DN_REGION_KEPT), -EPERM);
	assert_int_equal(pwrite(published.fd, "x", 1, 0), -1);
	assert_ok(dn_region_open(&view, published.fd, DN_REGION_PUBLISHED));
	assert_int_equal(mprotect(view.base, view.size, PROT_WRITE), -1);
	strcpy(published.base, "news");
	assert_string_equal(view.base, "news");
	dn_region_close(&view);
	dn_region_close(&published);
}

static void a_message_carries_descriptors(void **state)
{
	int fds[4];
	size_t count = DN_COUNT(fds);
	char text[8];

	(void)state;
	assert_ok(dn_message_send(ends[0], "hi", 3, (int[]){region.fd, region.fd}, 2));

	assert_int_equal(dn_message_receive(ends[1], text, sizeof(text), fds, &count), 3);
	assert_string_equal(text, "hi");
	assert_int_equal(count, 2);
	for (size_t i = 0; i < count; i++) {
		assert_int_equal(fcntl(fds[i], F_GETFD), FD_CLOEXEC);
		assert_is_the_region(fds[i]);
		close(fds[i]);
	}
}

static void a_message_that_does_not_fit_leaks_no_descriptor(void **state)
{
	int pipe_ends[2], fd;
	size_t count = 1;
	char text[2];

	(void)state;
	assert_ok(pipe2(pipe_ends, O_NONBLOCK));
	assert_ok(dn_message_send(ends[0], "long", 5, &pipe_ends[1], 1));
	assert_ok(dn_message_send(ends[0], "", 1, &pipe_ends[1], 1));
	close(pipe_ends[1]);

	assert_int_equal(dn_message_receive(ends[1], text, sizeof(text), &fd, &count), -EMSGSIZE);
	assert_int_equal(dn_message_receive(ends[1], text, sizeof(text), NULL, NULL), -EMSGSIZE);
	assert_int_equal(read(pipe_ends[0], text, 1), 0);
	close(pipe_ends[0]);
}

static void a_peer_that_has_gone_raises_no_signal(void **state)
{
	char text;

	(void)state;
	dn_close_at(&ends[1]);
	assert_int_equal(dn_message_send(ends[0], "", 1, NULL, 0), -EPIPE);
	assert_int_equal(dn_message_receive(ends[0], &text, 1, NULL, NULL), 0);
}

static void the_next_service_gets_what_the_last_one_kept(void **state)
{
	const char *names[] = {"dropped", "cache/swept", "cache/dirty/1", "files"};
	struct dn_keeper *service = dn_keeper_create(ends[0]), *supervisor = dn_keeper_create(-1);
	int status;

	(void)state;
	assert_ok(dn_keeper_put(service, "files", STDERR_FILENO));
	for (size_t i = 0; i < DN_COUNT(names); i++)
		assert_ok(dn_keeper_put(service, names[i], region.fd));
	dn_keeper_drop(service, "dropped");
	dn_keeper_sweep(service, "cache/", "cache/dirty/");
	dn_keeper_destroy(service);
	assert_ok(shutdown(ends[0], SHUT_WR));
	while ((status = dn_keeper_receive(supervisor, ends[1])) == 1)
		continue;
	assert_int_equal(status, -EPIPE);

	service = dn_keeper_create(-1);
	assert_ok(dn_keeper_hand_over(supervisor, ends[1]));
	while ((status = dn_keeper_receive(service, ends[0])) == 1)
		continue;
	assert_ok(status);
	assert_int_equal(dn_keeper_get(service, "dropped"), -ENOENT);
	assert_int_equal(dn_keeper_get(service, "cache/swept"), -ENOENT);
	assert_is_the_region(dn_keeper_get(service, "cache/dirty/1"));
	assert_is_the_region(dn_keeper_get(service, "files"));
	dn_keeper_destroy(service);
	dn_keeper_destroy(supervisor);
}

static void a_keeper_refuses_what_it_could_not_hand_over(void **state)
{
	struct dn_keeper *keeper = dn_keeper_create(ends[0]);
	char name[DN_KEEPER_NAME_MAX + 2] = {0};

	(void)state;
	assert_int_equal(dn_keeper_put(keeper, name, region.fd), -EINVAL);
	memset(name, 'n', sizeof(name) - 1);
	assert_int_equal(dn_keeper_put(keeper, name, region.fd), -EINVAL);
	assert_ok(dn_message_send(ends[1], "unterminated", 4, NULL, 0));
	assert_int_equal(dn_keeper_receive(keeper, ends[0]), -EPROTO);
	dn_close_at(&ends[1]);
	assert_int_equal(dn_keeper_put(keeper, "unheard", region.fd), -EPIPE);
	assert_int_equal(dn_keeper_get(keeper, "unheard"), -ENOENT);
	dn_keeper_destroy(keeper);
}

#define PAIR_TEST(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(a_region_is_zeroed_aligned_and_of_fixed_size),
		PAIR_TEST(only_its_creator_can_write_to_a_published_region),
		PAIR_TEST(a_message_carries_descriptors),
		PAIR_TEST(a_message_that_does_not_fit_leaks_no_descriptor),
		PAIR_TEST(a_peer_that_has_gone_raises_no_signal),
		PAIR_TEST(the_next_service_gets_what_the_last_one_kept),
		PAIR_TEST(a_keeper_refuses_what_it_could_not_hand_over),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
