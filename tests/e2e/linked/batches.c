/* Batches. The staged scenarios tell the test when to stop, kill or continue the service. */
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

#include "scenarios.h"

enum {
	MANY = 600, /* more than the ring has buffers */
	FEW = 16,
	THREADS = 4,
};

static char blocks[MANY][BLOCK], large[LARGE];

static void write_blocks(DANAUS_BATCH *batch, int fd, unsigned first, unsigned count)
{
	for (unsigned i = first; i < first + count; i++) {
		struct danaus_request one =
			request(DANAUS_OP_WRITE, fd, blocks[i], BLOCK, (off_t)i * BLOCK);

		fill(blocks[i], BLOCK, i);
		one.user_data = i;
		submit(batch, one);
	}
}

static void check_blocks(const char *path, unsigned count)
{
	int fd = danaus_open(path, O_RDONLY);

	for (unsigned i = 0; i < count; i++)
		CHECK(file_is_filled(fd, (off_t)i * BLOCK, BLOCK, i));
	CHECK(danaus_close(fd) == 0);
}

static unsigned requests_pending(void)
{
	const struct dn_ring_segment *ring = segment();
	unsigned count = 0;

	for (unsigned i = 0; i < DN_BUFFERS_MAX; i++)
		count += dn_buffer_pending(&ring->buffers[i]);
	return count;
}

static void each_request_completes_once_and_a_sync_follows_its_writes(void)
{
	static struct danaus_completion done[MANY + 1];
	DANAUS_BATCH *batch = danaus_batch_create(MANY + 1);
	int fd = new_file("f", 0);
	struct danaus_request sync = {.op = DANAUS_OP_FSYNC, .fd = fd, .user_data = MANY};
	bool seen[MANY] = {0};

	write_blocks(batch, fd, 0, MANY);
	submit(batch, sync);
	CHECK(danaus_batch_wait(batch, done, MANY + 1, MANY + 1, NULL) == MANY + 1);
	for (unsigned i = 0; i < MANY; i++) {
		CHECK(done[i].result == BLOCK && done[i].user_data < MANY &&
		      !seen[done[i].user_data]);
		seen[done[i].user_data] = true;
	}
	CHECK(done[MANY].user_data == MANY && done[MANY].result == 0);

	memset(blocks, 0, sizeof(blocks));
	for (unsigned i = 0; i < MANY; i++)
		submit(batch, request(DANAUS_OP_READ, fd, blocks[i], BLOCK, (off_t)i * BLOCK));
	collect(batch, MANY, BLOCK);
	for (unsigned i = 0; i < MANY; i++)
		CHECK(is_filled(blocks[i], BLOCK, i));
	CHECK(danaus_lseek(fd, 0, SEEK_CUR) == 0);
}

static void a_large_request_is_whole_and_a_read_stops_at_the_end(void)
{
	int fd = new_file("f", 0);

	fill(large, LARGE, 1);
	CHECK(result_of(request(DANAUS_OP_WRITE, fd, large, LARGE - 9, 7)) == LARGE - 9);
	memset(large, 0, LARGE);
	CHECK(result_of(request(DANAUS_OP_READ, fd, large, LARGE, 7)) == LARGE - 9);
	CHECK(is_filled(large, LARGE - 9, 1));
	CHECK(result_of(request(DANAUS_OP_READ, fd, large, 1, LARGE)) == 0);
	CHECK(result_of(request(DANAUS_OP_FDATASYNC, fd, NULL, 0, 0)) == 0);
}

static void failures_come_back_as_the_calls_would_give_them(void)
{
	int fd = new_file("f", 0), reader = danaus_open("f", O_RDONLY);
	int writer = danaus_open("f", O_WRONLY), dir = danaus_open(".", O_RDONLY), ends[2];

	CHECK(pipe(ends) == 0);
	CHECK(result_of(request(DANAUS_OP_WRITE, reader, large, 1, 0)) == -EBADF);
	CHECK(result_of(request(DANAUS_OP_READ, writer, large, 1, 0)) == -EBADF);
	CHECK(result_of(request(DANAUS_OP_READ, -1, large, 1, 0)) == -EBADF);
	CHECK(result_of(request(DANAUS_OP_FSYNC, 999, NULL, 0, 0)) == -EBADF);
	CHECK(result_of(request(DANAUS_OP_READ, dir, large, 1, 0)) == -EISDIR);
	CHECK(result_of(request(DANAUS_OP_READ, ends[0], large, 1, 0)) == -ESPIPE);
	CHECK(result_of(request(DANAUS_OP_WRITE, fd, large, 1, -1)) == -EINVAL);
	CHECK(result_of(request(DANAUS_OP_WRITE, fd, large, 2, INT64_MAX - 1)) == -EINVAL);
	CHECK(result_of(request(DANAUS_OP_WRITE, fd, large, 0, 0)) == 0);
	CHECK(result_of(request(DANAUS_OP_FSYNC, dir, NULL, 0, 0)) == 0);
}

static void misuse_and_a_full_batch_are_refused(void)
{
	const struct danaus_request good = {.op = DANAUS_OP_FSYNC, .fd = new_file("f", 0)};
	const struct danaus_request bad[] = {{.op = 0},
					     {.op = DANAUS_OP_FDATASYNC + 1},
					     {.op = DANAUS_OP_READ, .flags = DANAUS_WRITE_DSYNC},
					     {.op = DANAUS_OP_WRITE, .flags = 4},
					     {.op = DANAUS_OP_READ, .reserved[2] = 1}};
	DANAUS_BATCH *batch = danaus_batch_create(2);
	struct danaus_completion done[3];

	CHECK(!danaus_batch_create(0) && errno == EINVAL);
	CHECK(!danaus_batch_create(DANAUS_BATCH_DEPTH_MAX + 1) && errno == EINVAL);
	for (size_t i = 0; i < DN_COUNT(bad); i++)
		FAILS(danaus_batch_submit(batch, &bad[i], 1), EINVAL);
	FAILS(danaus_batch_wait(batch, done, 2, 1, NULL), EINVAL);
	FAILS(danaus_batch_wait(batch, done, 1, 1, &(struct timespec){.tv_nsec = -1}), EINVAL);
	CHECK(danaus_batch_wait(batch, done, 1, 1, NULL) == 0);

	CHECK(danaus_batch_submit(batch, (struct danaus_request[]){good, bad[0]}, 2) == 1);
	CHECK(danaus_batch_submit(batch, (struct danaus_request[]){good, good}, 2) == 1);
	FAILS(danaus_batch_submit(batch, &good, 1), EAGAIN);
	CHECK(danaus_batch_wait(batch, done, 3, 3, NULL) == 2);
	submit(batch, good);
	danaus_batch_destroy(batch);
	danaus_batch_destroy(NULL);
}

static void append_blocks(DANAUS_BATCH *batch, int fd, unsigned count, uint16_t flags)
{
	for (unsigned i = 0; i < count; i++) {
		struct danaus_request one = request(DANAUS_OP_WRITE, fd, blocks[i], BLOCK, 0);

		memset(blocks[i], (int)i, BLOCK);
		one.flags = flags;
		submit(batch, one);
	}
}

static void check_appended(int fd, unsigned count, unsigned times)
{
	unsigned seen[256] = {0};
	unsigned char block[BLOCK];

	CHECK(danaus_lseek(fd, 0, SEEK_END) == (off_t)count * times * BLOCK);
	for (unsigned i = 0; i < count * times; i++) {
		CHECK(danaus_pread(fd, block, BLOCK, (off_t)i * BLOCK) == BLOCK);
		CHECK(!memcmp(block, block + 1, BLOCK - 1) && ++seen[block[0]] <= times);
	}
}

static void appends_do_not_overlap(void)
{
	DANAUS_BATCH *batch = danaus_batch_create(FEW);
	int fd = new_file("f", 0);

	append_blocks(batch, fd, FEW, DANAUS_WRITE_APPEND | DANAUS_WRITE_DSYNC);
	collect(batch, FEW, BLOCK);
	append_blocks(batch, danaus_open("f", O_WRONLY | O_APPEND), FEW, 0);
	collect(batch, FEW, BLOCK);
	check_appended(fd, FEW, 2);
}

static void closing_and_destroying_finish_what_is_in_flight(void)
{
	DANAUS_BATCH *batch = danaus_batch_create(3 * MANY);
	int fd = new_file("closed", 0), other = new_file("other", 0);

	write_blocks(batch, fd, 0, MANY);
	CHECK(danaus_close(fd) == 0 && new_file("replaced", 0) == fd);
	check_blocks("closed", MANY);
	write_blocks(batch, fd, 0, MANY);
	CHECK(danaus_dup2(other, fd) == fd);
	check_blocks("replaced", MANY);
	CHECK(danaus_lseek(other, 0, SEEK_END) == 0);
	collect(batch, 2 * MANY, BLOCK);
	write_blocks(batch, other, 0, MANY);
	danaus_batch_destroy(batch);
	check_blocks("other", MANY);
}

static void neglected_batches_starve_nobody(void)
{
	static struct danaus_request requests[MANY];
	DANAUS_BATCH *batches[6];
	int fd = new_file("f", 0);
	const unsigned share = MANY / DN_COUNT(batches);

	for (unsigned i = 0; i < DN_COUNT(batches); i++) {
		batches[i] = danaus_batch_create(MANY);
		for (unsigned n = 0; n < share; n++) {
			fill(blocks[i * share + n], BLOCK, i * share + n);
			requests[n] = request(DANAUS_OP_WRITE, fd, blocks[i * share + n], BLOCK,
					      (off_t)(i * share + n) * BLOCK);
		}
		/* All at once, since each submission would give back the buffers of the last. */
		CHECK(danaus_batch_submit(batches[i], requests, share) == (int)share);
	}
	CHECK(danaus_mkdir("d", 0755) == 0);
	for (unsigned i = DN_COUNT(batches); i--;)
		collect(batches[i], share, BLOCK);
	check_blocks("f", MANY);
}

static DANAUS_BATCH *common_batch;
static _Atomic unsigned collected;

/* Each collects whatever comes, and closes a descriptor that has requests in flight. */
static void *share_batch(void *argument)
{
	const unsigned share = MANY / THREADS, first = (unsigned)(uintptr_t)argument * share;
	struct danaus_completion done;

	for (unsigned i = first; i < first + share; i += 10) {
		int fd = danaus_open("f", O_WRONLY);

		write_blocks(common_batch, fd, i, 10);
		for (int n = 0; n < 5 && danaus_batch_wait(common_batch, &done, 1, 1, NULL); n++) {
			CHECK(done.result == BLOCK);
			collected++;
		}
		CHECK(danaus_close(fd) == 0);
	}
	return NULL;
}

static void threads_share_a_batch(void)
{
	pthread_t threads[THREADS];

	new_file("f", 0);
	common_batch = danaus_batch_create(MANY);
	for (uintptr_t i = 0; i < THREADS; i++)
		CHECK(pthread_create(&threads[i], NULL, share_batch, (void *)i) == 0);
	for (unsigned i = 0; i < THREADS; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
	collect(common_batch, MANY - collected, BLOCK);
	check_blocks("f", MANY);
}

static void a_fork_leaves_the_requests_to_the_parent(void)
{
	DANAUS_BATCH *batch = danaus_batch_create(MANY);
	struct danaus_completion done;
	int fd = new_file("f", 0);

	write_blocks(batch, fd, 0, MANY - FEW);

	pid_t child = fork();

	if (!child) {
		CHECK(danaus_batch_wait(batch, &done, 1, 1, NULL) == 0);
		write_blocks(batch, fd, MANY - FEW, FEW);
		collect(batch, FEW, BLOCK);
		danaus_batch_destroy(batch);
		_exit(danaus_close(fd));
	}
	await_success(child);
	collect(batch, MANY - FEW, BLOCK);
	check_blocks("f", MANY);
}

static void ignore(int signal)
{
	(void)signal;
}

static void check_that_waiting_ends(DANAUS_BATCH *batch)
{
	const struct itimerval often = {{.tv_usec = 5000}, {.tv_usec = 5000}}, never = {0};
	struct danaus_completion done;

	CHECK(danaus_batch_wait(batch, &done, 0, 1, NULL) == 0);
	CHECK(danaus_batch_wait(batch, &done, 1, 1, &(struct timespec){.tv_nsec = 10000000}) == 0);
	CHECK(signal(SIGALRM, ignore) != SIG_ERR && setitimer(ITIMER_REAL, &often, NULL) == 0);
	FAILS(danaus_batch_wait(batch, &done, 1, 1, NULL), EINTR);
	CHECK(setitimer(ITIMER_REAL, &never, NULL) == 0);
}

static void service_stops(void)
{
	DANAUS_BATCH *batch = danaus_batch_create(MANY);
	int fd = new_file("f", 0), cached = new_file("cached", 0);
	struct danaus_completion done;

	fill(large, BLOCK, 1);
	CHECK(danaus_write(cached, large, BLOCK) == BLOCK && file_is_filled(cached, 0, BLOCK, 1));
	step("ready");
	append_blocks(batch, fd, 100, DANAUS_WRITE_APPEND);
	CHECK(requests_pending() == 100);
	submit(batch, request(DANAUS_OP_READ, cached, large + BLOCK, 99, 0));
	CHECK(danaus_batch_wait(batch, &done, 0, 1, NULL) == 1 && done.result == 99);
	CHECK(is_filled(large + BLOCK, 99, 1));
	check_that_waiting_ends(batch);
	step("submitted");
	collect(batch, 100, BLOCK);
	check_appended(fd, 100, 1);
}

/* Until its input ends. */
static void service_dies_repeatedly(void)
{
	DANAUS_BATCH *batch = danaus_batch_create(FEW);
	int fd = new_file("f", O_APPEND);
	unsigned rounds = 0;
	char nothing;

	step("ready");
	CHECK(fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK) == 0);
	do {
		append_blocks(batch, fd, FEW, 0);
		collect(batch, FEW, BLOCK);
		if (++rounds % 64 == 0) {
			check_appended(fd, FEW, 64);
			CHECK(danaus_ftruncate(fd, 0) == 0);
		}
	} while (read(STDIN_FILENO, &nothing, 1));
	check_appended(fd, FEW, rounds % 64);
}

static void pool_dies(void)
{
	DANAUS_BATCH *batch = danaus_batch_create(FEW);
	int fd = new_file("f", 0);

	step("ready");
	write_blocks(batch, fd, 0, FEW);
	step("submitted");
	collect(batch, FEW, -ENOTCONN);
}

static void backend_stalls(void)
{
	DANAUS_BATCH *batch = danaus_batch_create(FEW);
	int fds[FEW];

	for (unsigned i = 0; i < FEW; i++)
		fds[i] = new_file((char[]){(char)('a' + i), 0}, O_DSYNC);
	step("ready");
	for (unsigned i = 0; i < FEW; i++)
		write_blocks(batch, fds[i], i, 1);
	step("submitted");
	collect(batch, FEW, BLOCK);
}

/* The mapping makes the service hand over every request on the file. */
static void kernel_maps_the_file(void)
{
	DANAUS_BATCH *batch = danaus_batch_create(MANY);
	int writer = new_file("f", 0), reader = danaus_open("f", O_RDONLY);
	int syncer = danaus_open("f", O_RDONLY), real = open("f", O_RDWR);

	CHECK(ftruncate(real, sizeof(blocks) + BLOCK) == 0);

	char *map = mmap(NULL, sizeof(blocks) + BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED, real, 0);

	CHECK(map != MAP_FAILED && !map[0]);
	fill(map + sizeof(blocks), BLOCK, 1);
	CHECK(result_of(request(DANAUS_OP_READ, reader, large, BLOCK, sizeof(blocks))) == BLOCK);
	CHECK(is_filled(large, BLOCK, 1));
	write_blocks(batch, writer, 0, MANY);
	CHECK(danaus_close(writer) == 0);
	collect(batch, MANY, BLOCK);
	CHECK(!memcmp(map, blocks, sizeof(blocks)));
	CHECK(result_of(request(DANAUS_OP_FSYNC, syncer, NULL, 0, 0)) == 0);
}

const struct scenario batch_scenarios[] = {
	ANYWHERE(each_request_completes_once_and_a_sync_follows_its_writes),
	ANYWHERE(a_large_request_is_whole_and_a_read_stops_at_the_end),
	ANYWHERE(failures_come_back_as_the_calls_would_give_them),
	ANYWHERE(misuse_and_a_full_batch_are_refused),
	ANYWHERE(appends_do_not_overlap),
	ANYWHERE(closing_and_destroying_finish_what_is_in_flight),
	ANYWHERE(neglected_batches_starve_nobody),
	ANYWHERE(threads_share_a_batch),
	ANYWHERE(a_fork_leaves_the_requests_to_the_parent),
	STAGED(service_stops),
	STAGED(service_dies_repeatedly),
	STAGED(pool_dies),
	STAGED(backend_stalls),
	STAGED(kernel_maps_the_file),
	{0},
};
