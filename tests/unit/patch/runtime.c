/* The runtime's functions, which are built here under other names, against the C library's. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/util.h"
#include "runtime/socket.h"

extern __typeof__(memcpy) our_memcpy, our_memmove;
extern __typeof__(memset) our_memset;
extern __typeof__(memcmp) our_memcmp;
extern __typeof__(strcmp) our_strcmp;
extern __typeof__(strncmp) our_strncmp;
extern __typeof__(strnlen) our_strnlen;
extern __typeof__(strchr) our_strchr, our_strrchr;
extern __typeof__(stpcpy) our_stpcpy;

enum {
	HALF = 8192
};

static unsigned char actual[2 * HALF], expected[2 * HALF];

static void for_sizes(void (*check)(size_t size, size_t shift))
{
	static const size_t shifts[] = {0, 1, 15, 16, 33, 63, 64, 65, 1000};

	for (size_t i = 0; i < sizeof(actual); i++)
		actual[i] = expected[i] = dn_mix(i);
	for (size_t size = 0; size < 4200; size += size < 200 ? 1 : 77) {
		for (size_t i = 0; i < DN_COUNT(shifts); i++) {
			check(size, shifts[i]);
			assert_true(!memcmp(actual, expected, sizeof(actual)));
			for (size_t at = 0; at < size + shifts[i]; at++)
				actual[at] = expected[at] = dn_mix(at + size + i);
		}
	}
}

static void check_copy(size_t size, size_t shift)
{
	assert_ptr_equal(our_memcpy(actual + HALF + shift, actual, size), actual + HALF + shift);
	memcpy(expected + HALF + shift, expected, size);
}

static void check_move_up(size_t size, size_t shift)
{
	our_memmove(actual + shift, actual, size);
	memmove(expected + shift, expected, size);
}

static void check_move_down(size_t size, size_t shift)
{
	our_memmove(actual, actual + shift, size);
	memmove(expected, expected + shift, size);
}

static void check_fill(size_t size, size_t shift)
{
	our_memset(actual + shift, 0x1a5, size);
	memset(expected + shift, 0xa5, size);
}

static void copies_and_fills_touch_exactly_their_range(void **state)
{
	(void)state;
	for_sizes(check_copy);
	for_sizes(check_move_up);
	for_sizes(check_move_down);
	for_sizes(check_fill);
}

static void strings_compare_as_unsigned_and_end_at_their_null(void **state)
{
	static const char path[] = "/a/b";
	char copy[sizeof(path)];

	(void)state;
	assert_true(our_memcmp("0123456789\xff", "0123456789a", 11) > 0);
	assert_true(our_memcmp("0123456789\xff", "0123456789a", 10) == 0);
	assert_true(our_strcmp("a", "a\xff") < 0 && our_strncmp("a\0b", "a\0c", 3) == 0);
	assert_true(our_strnlen(path, 2) == 2 && our_strnlen(path, 9) == 4);
	assert_true(our_strchr(path, 0) == path + 4 && !our_strchr(path, 'c'));
	assert_ptr_equal(our_strrchr(path, '/'), path + 2);
	assert_ptr_equal(our_stpcpy(copy, path), copy + 4);
	assert_string_equal(copy, path);
}

static void descriptors_arrive_or_are_closed(void **state)
{
	int ends[2], pipe_ends[2], received[2];
	size_t count = 1;
	char text[4];

	(void)state;
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) | pipe(pipe_ends), 0);
	assert_int_equal(dn_socket_send(ends[0], "two", 4, pipe_ends, 2), 0);
	assert_int_equal(dn_socket_send(ends[0], "one", 4, pipe_ends, 1), 0);
	assert_int_equal(close(pipe_ends[0]) | close(pipe_ends[1]) | close(ends[0]), 0);

	assert_int_equal(dn_socket_receive(ends[1], text, 4, received, &count), -EMSGSIZE);
	assert_int_equal(count, 0);
	count = 2;
	assert_int_equal(dn_socket_receive(ends[1], text, 4, received, &count), 4);
	assert_int_equal(count, 1);
	assert_int_equal(read(received[0], text, 1), 0); /* no writer was left open */
	assert_int_equal(dn_socket_receive(ends[1], text, 4, NULL, NULL), 0);
	assert_int_equal(dn_socket_send(ends[1], "", 1, NULL, 0), -EPIPE);
	assert_int_equal(close(received[0]) | close(ends[1]), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(copies_and_fills_touch_exactly_their_range),
		cmocka_unit_test(strings_compare_as_unsigned_and_end_at_their_null),
		cmocka_unit_test(descriptors_arrive_or_are_closed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
