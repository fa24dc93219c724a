/* Shared buffers. */
#include <grp.h>

#include "scenarios.h"

/* test_linked.py fills the files named given-N with it. */
static const char mark[] = "the staged mark.";

static bool is_zero(const char *buffer, size_t size)
{
	return !buffer[0] && !memcmp(buffer, buffer + 1, size - 1);
}

static void a_buffer_is_zeroed_memory_that_any_call_can_use(void)
{
	int fd = new_file("f", 0);

	CHECK(!danaus_buffer_alloc(0) && errno == EINVAL);
	CHECK(!danaus_buffer_alloc(SIZE_MAX) && errno == ENOMEM);
	danaus_buffer_free(NULL);
	for (unsigned round = 0; round < 2; round++) {
		char *buffer = danaus_buffer_alloc(LARGE + 1), *odd = buffer + 1;

		CHECK(buffer && (uintptr_t)buffer % BLOCK == 0 && is_zero(buffer, LARGE + 1));
		fill(odd, LARGE, round);
		CHECK(danaus_pwrite(fd, odd, LARGE, 3) == LARGE &&
		      file_is_filled(fd, 3, LARGE, round));
		memset(odd, 0, LARGE);
		CHECK(danaus_pread(fd, odd, LARGE, 3) == LARGE && is_filled(odd, LARGE, round));
		CHECK(!buffer[0]);
		danaus_buffer_free(buffer);
	}
}

static void a_read_touches_nothing_outside_its_range(void)
{
	char *buffer = danaus_buffer_alloc(LARGE);
	int fd = new_file("f", 0);

	CHECK(danaus_write(fd, "abc", 3) == 3 && danaus_ftruncate(fd, LARGE) == 0);
	fill(buffer + 3, LARGE - 3, 1);
	CHECK(danaus_pread(danaus_open("f", O_RDONLY), buffer, 3, 0) == 3);
	CHECK(!memcmp(buffer, "abc", 3) && is_filled(buffer + 3, LARGE - 3, 1));
}

static void a_vector_may_mix_buffers_with_other_memory(void)
{
	static char flat[LARGE], plain[LARGE];
	char *buffer = danaus_buffer_alloc(LARGE);
	const struct iovec parts[] = {{buffer + 5, 10},
				      {plain, 100000},
				      {NULL, 0},
				      {buffer + 2000000, 1100000},
				      {buffer + 15, 70000},
				      {buffer + 70015, 900000},
				      {plain + 100000, 1}};
	int fd = new_file("f", 0);
	size_t size = 0;

	fill(flat, LARGE, 1);
	for (size_t i = 0; i < DN_COUNT(parts); size += parts[i++].iov_len)
		if (parts[i].iov_len)
			memcpy(parts[i].iov_base, flat + size, parts[i].iov_len);
	CHECK(danaus_writev(fd, parts, DN_COUNT(parts)) == (ssize_t)size);
	memset(buffer, 0, LARGE);
	memset(plain, 0, LARGE);
	CHECK(danaus_preadv(fd, parts, DN_COUNT(parts), 0) == (ssize_t)size);
	CHECK(file_is_filled(fd, 0, size, 1));
	size = 0;
	for (size_t i = 0; i < DN_COUNT(parts); size += parts[i++].iov_len)
		CHECK(!parts[i].iov_len ||
		      !memcmp(parts[i].iov_base, flat + size, parts[i].iov_len));
}

static void a_child_finds_zeros_and_cannot_touch_its_parents_buffer(void)
{
	char *buffer = danaus_buffer_alloc(LARGE);
	int fd = new_file("f", 0);

	fill(buffer, LARGE, 1);

	pid_t child = fork();

	if (!child) {
		char *own = danaus_buffer_alloc(LARGE);

		CHECK(is_zero(buffer, LARGE) && !danaus_buffer_is_shared(buffer, 1));
		fill(buffer, LARGE, 2);
		fill(own, LARGE, 3);
		CHECK(danaus_write(fd, buffer, LARGE) == LARGE &&
		      danaus_write(fd, own, LARGE) == LARGE);
		danaus_buffer_free(buffer);
		_exit(0);
	}
	await_success(child);
	CHECK(is_filled(buffer, LARGE, 1));
	CHECK(file_is_filled(fd, 0, LARGE, 2) && file_is_filled(fd, LARGE, LARGE, 3));
}

static void buffers_beyond_the_shared_area_are_ordinary_memory(void)
{
	char *most = danaus_buffer_alloc(DN_SHARED_BYTES / 4 * 3);
	char *more = danaus_buffer_alloc(DN_SHARED_BYTES / 2);
	int fd = new_file("f", 0);

	CHECK(most && more && !danaus_buffer_is_shared(more, 1));
	fill(more, BLOCK, 1);
	CHECK(danaus_write(fd, more, BLOCK) == BLOCK && file_is_filled(fd, 0, BLOCK, 1));
	danaus_buffer_free(most);
	danaus_buffer_free(more);
}

static bool was_staged(void)
{
	const struct dn_ring_segment *ring = segment();

	return pages_with(ring->payloads, sizeof(ring->payloads), mark);
}

static void check_marked(char *buffer, bool wipe)
{
	for (size_t at = 0; at < LARGE; at++)
		CHECK(buffer[at] == mark[at % strlen(mark)]);
	if (wipe)
		memset(buffer, 0, LARGE);
}

static void nothing_is_staged(void)
{
	static char plain[LARGE];
	char *buffer = danaus_buffer_alloc(LARGE + 1) + 1;
	const struct iovec halves[] = {{buffer, 1000}, {buffer + 1000, LARGE - 1000}};
	int fd = new_file("f", 0);

	CHECK(danaus_buffer_is_shared(buffer, LARGE) && !danaus_buffer_is_shared(plain, 1));
	CHECK(!danaus_buffer_is_shared(buffer, (size_t)2 * LARGE));
	CHECK(danaus_read(danaus_open("given-0", O_RDONLY), buffer, LARGE) == LARGE);
	check_marked(buffer, true);
	CHECK(danaus_readv(danaus_open("given-1", O_RDONLY), halves, 2) == LARGE);
	check_marked(buffer, true);
	step("half way");
	CHECK(result_of(request(DANAUS_OP_READ, danaus_open("given-2", O_RDONLY), buffer, LARGE,
				0)) == LARGE);
	check_marked(buffer, false);
	CHECK(danaus_write(fd, buffer, LARGE) == LARGE && danaus_writev(fd, halves, 2) == LARGE);
	CHECK(result_of(request(DANAUS_OP_WRITE, fd, buffer, LARGE, (off_t)2 * LARGE)) == LARGE);
	CHECK(!was_staged());

	CHECK(danaus_read(danaus_open("given-3", O_RDONLY), plain, LARGE) == LARGE);
	CHECK(was_staged());
	for (off_t copy = 0; copy < 3; copy++) {
		CHECK(danaus_pread(fd, plain, LARGE, copy * LARGE) == LARGE);
		check_marked(plain, true);
	}
}

static void identity_changes(void)
{
	char *buffer = danaus_buffer_alloc(LARGE), path[4096];

	CHECK(danaus_chmod(".", 0777) == 0 && danaus_getcwd(path, sizeof(path)));
	CHECK(danaus_buffer_is_shared(buffer, LARGE));
	fill(buffer, LARGE, 1);
	CHECK(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
	danaus_refresh();
	CHECK(danaus_chdir(path) == 0);

	char *fresh = danaus_buffer_alloc(LARGE);
	int fd = new_file("f", 0);

	step("changed");
	CHECK(!danaus_buffer_is_shared(buffer, 1) && is_filled(buffer, LARGE, 1));
	CHECK(danaus_buffer_is_shared(fresh, LARGE) && is_zero(fresh, LARGE));
	CHECK(danaus_write(fd, buffer, LARGE) == LARGE && file_is_filled(fd, 0, LARGE, 1));
	danaus_buffer_free(buffer);
}

static void socket_is_closed(void)
{
	char *buffer = danaus_buffer_alloc(LARGE);

	CHECK(danaus_buffer_is_shared(buffer, LARGE));
	fill(buffer, LARGE, 1);
	closefrom(3);
	step("closed");
	CHECK(is_filled(buffer, LARGE, 1));
	fill(buffer, LARGE, 2);
	step("stored");
}

static void buffer_is_left_alone(void)
{
	char *buffer = danaus_buffer_alloc(LARGE);

	CHECK(danaus_buffer_is_shared(buffer, LARGE) && is_zero(buffer, LARGE));
	step("ready");
	CHECK(is_zero(buffer, LARGE));
}

/* Takes some of everything, and waits to be killed. */
static void hoard(void)
{
	DANAUS_BATCH *batch = danaus_batch_create(64);
	struct danaus_request requests[64];
	char *buffer = danaus_buffer_alloc(LARGE);
	int fd = new_file("held", 0);

	CHECK(danaus_close(new_file("pinned", 0)) == 0);
	CHECK(danaus_close(danaus_open("pinned", O_RDONLY)) == 0);
	CHECK(danaus_open("pinned", O_RDONLY) >= 0);
	CHECK(danaus_unlink("pinned") == 0 && danaus_unlink("held") == 0);
	fill(buffer, LARGE, 1);
	for (size_t i = 0; i < DN_COUNT(requests); i++)
		requests[i] = request(DANAUS_OP_WRITE, fd, buffer, LARGE, 0);
	CHECK(danaus_batch_submit(batch, requests, DN_COUNT(requests)) == DN_COUNT(requests));
	step("holding");
}

const struct scenario buffer_scenarios[] = {
	ANYWHERE(a_buffer_is_zeroed_memory_that_any_call_can_use),
	ANYWHERE(a_read_touches_nothing_outside_its_range),
	ANYWHERE(a_vector_may_mix_buffers_with_other_memory),
	ANYWHERE(a_child_finds_zeros_and_cannot_touch_its_parents_buffer),
	ANYWHERE(buffers_beyond_the_shared_area_are_ordinary_memory),
	STAGED(nothing_is_staged),
	STAGED(identity_changes),
	STAGED(socket_is_closed),
	STAGED(buffer_is_left_alone),
	STAGED(hoard),
	{0},
};
