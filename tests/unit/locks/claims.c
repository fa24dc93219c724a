/* The held locks and their arithmetic: against the kernel's own, at their limit, and when killed.
 */
#include "service/files/claims.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/util.h"
#include "support/test.h"

enum {
	OWNERS = 3,
	BYTES = 40, /* the last stands for all from there on */
};

/* The ranges of one owner, by their first bytes. */
struct picture {
	struct dn_range at[BYTES];
};

struct shared {
	_Atomic uint64_t steps_done;
	struct dn_kept_claims kept;
};

static struct shared *shared_create(struct dn_claims *claims)
{
	struct shared *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	assert_true(shared != MAP_FAILED);
	assert_ok(dn_claims_open(claims, &shared->kept));
	return shared;
}

static void shared_destroy(struct shared *shared, struct dn_claims *claims)
{
	dn_claims_close(claims);
	munmap(shared, sizeof(*shared));
}

static uint64_t draw(uint64_t *bits, uint64_t choices)
{
	*bits = dn_mix(*bits + 1);
	return (*bits >> 8) % choices;
}

static struct dn_claim claim_at(uint64_t seed, uint64_t step)
{
	static const uint32_t types[] = {F_RDLCK, F_RDLCK, F_WRLCK, F_UNLCK};
	uint64_t bits = dn_mix(seed) ^ step;
	struct dn_claim claim = {.owner = {draw(&bits, OWNERS), .kind = DN_LOCK_OFD}};
	uint64_t longest = draw(&bits, 6) ? 4 : BYTES;

	claim.range.first = draw(&bits, BYTES);
	claim.range.last = claim.range.first + draw(&bits, longest);
	claim.range.type = types[draw(&bits, DN_COUNT(types))];
	if (claim.range.last >= BYTES - 1)
		claim.range.last = DN_RANGE_END;
	return claim;
}

static int try_lock(struct dn_claims *claims, const struct dn_claim *claim)
{
	return dn_claims_obstacle(claims, claim) ? -EAGAIN : dn_claims_set(claims, claim);
}

static void picture_add(struct picture *picture, struct dn_range range)
{
	assert_true(range.first < BYTES);
	assert_int_equal(picture->at[range.first].type, 0);
	picture->at[range.first] = range;
	picture->at[range.first].type++;
}

static struct picture picture_of(const struct dn_claims *claims, uint64_t owner)
{
	struct picture picture = {0};

	for (const struct dn_held *held = dn_claims_of(claims, &(struct dn_lock_file){0}); held;
	     held = held->next) {
		if (held->claim->owner.id == owner)
			picture_add(&picture, held->claim->range);
	}
	return picture;
}

/* A lock's line ends in its first and last bytes. */
static struct picture picture_of_kernel(int fd)
{
	struct picture picture = {0};
	char line[256];

	snprintf(line, sizeof(line), "/proc/self/fdinfo/%d", fd);

	FILE *info = fopen(line, "r");

	assert_non_null(info);
	while (fgets(line, sizeof(line), info)) {
		if (!strstr(line, "OFDLCK"))
			continue;

		struct dn_range range = {.type = strstr(line, "WRITE") ? F_WRLCK : F_RDLCK};
		char *rest = strchr(strrchr(line, ':'), ' ');

		range.first = strtoull(rest, &rest, 10);
		range.last = strstr(rest, "EOF") ? DN_RANGE_END : strtoull(rest, NULL, 10);
		picture_add(&picture, range);
	}
	fclose(info);
	return picture;
}

static bool pictures_equal(struct picture a, struct picture b)
{
	for (int i = 0; i < BYTES; i++) {
		if (a.at[i].last != b.at[i].last || a.at[i].type != b.at[i].type)
			return false;
	}
	return true;
}

static int kernel_try_lock(int fd, const struct dn_range *range)
{
	struct flock lock = {0};

	dn_file_lock_report(&(struct dn_file_lock){{range->first, range->last, F_RDLCK}, .pid = 0},
			    &lock);
	lock.l_type = (short)range->type;
	return fcntl(fd, F_OFD_SETLK, &lock) < 0 ? -errno : 0;
}

static void compare_with_kernel(uint64_t seed)
{
	struct dn_claims claims;
	struct shared *shared = shared_create(&claims);
	int file = memfd_create("locked", 0), fds[OWNERS];
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	for (int owner = 0; owner < OWNERS; owner++)
		assert_true((fds[owner] = open(path, O_RDWR)) >= 0);
	for (uint64_t step = 0; step < 500; step++) {
		const struct dn_claim claim = claim_at(seed, step);
		int fd = fds[claim.owner.id];

		if (try_lock(&claims, &claim) != kernel_try_lock(fd, &claim.range) ||
		    !pictures_equal(picture_of(&claims, claim.owner.id), picture_of_kernel(fd)))
			fail_msg("seed %" PRIu64 " differs at step %" PRIu64, seed, step);
	}
	for (int owner = 0; owner < OWNERS; owner++)
		close(fds[owner]);
	close(file);
	shared_destroy(shared, &claims);
}

static void ranges_split_merge_and_conflict_as_the_kernels_do(void **state)
{
	(void)state;
	for (uint64_t seed = 1; seed <= 40; seed++)
		compare_with_kernel(seed);
}

static bool same_claims(const struct dn_claims *a, const struct dn_claims *b)
{
	for (int owner = 0; owner < OWNERS; owner++) {
		if (!pictures_equal(picture_of(a, owner), picture_of(b, owner)))
			return false;
	}
	return true;
}

static void step_take(struct dn_claims *claims, uint64_t step)
{
	const struct dn_claim claim = claim_at(0, step);

	dn_claims_set(claims, &claim);
}

/* A timer kills it, so that the moment does not depend on when the parent gets to run. */
static _Noreturn void work(struct shared *shared, struct dn_claims *claims)
{
	for (uint64_t enough = shared->steps_done + 20;;) {
		step_take(claims, shared->steps_done);
		if (++shared->steps_done == enough)
			ualarm(200, 0);
	}
}

static void work_until_killed(struct shared *shared, struct dn_claims *claims)
{
	pid_t child = fork();

	if (!child)
		work(shared, claims);
	assert_true(child > 0);
	assert_int_equal(waitpid(child, NULL, 0), child);
}

static void a_change_that_is_killed_happens_wholly_or_not_at_all(void **state)
{
	struct dn_claims claims, model;
	struct shared *shared = shared_create(&claims), *modelled = shared_create(&model);

	(void)state;
	for (int round = 0; round < 200; round++) {
		work_until_killed(shared, &claims);
		dn_claims_close(&claims);
		assert_ok(dn_claims_open(&claims, &shared->kept));
		while (modelled->steps_done < shared->steps_done)
			step_take(&model, modelled->steps_done++);
		/* The next round repeats the step, as the next service would. */
		if (!same_claims(&claims, &model))
			step_take(&model, modelled->steps_done++);
		assert_true(same_claims(&claims, &model));
	}
	shared_destroy(shared, &claims);
	shared_destroy(modelled, &model);
}

static int set(struct dn_claims *claims, uint64_t ino, struct dn_range range)
{
	return dn_claims_set(claims, &(struct dn_claim){.file.ino = ino, .range = range});
}

static void a_full_table_refuses_only_what_would_add_to_it(void **state)
{
	struct dn_claims claims;
	struct shared *shared = shared_create(&claims);

	(void)state;
	for (uint64_t ino = 0; ino < DN_CLAIMS_MAX; ino++)
		assert_ok(set(&claims, ino, (struct dn_range){0, 9, F_WRLCK}));

	struct picture before = picture_of(&claims, 0);

	assert_int_equal(set(&claims, 0, (struct dn_range){20, 29, F_WRLCK}), -ENOLCK);
	assert_int_equal(set(&claims, 0, (struct dn_range){4, 5, F_UNLCK}), -ENOLCK);
	assert_true(pictures_equal(picture_of(&claims, 0), before));
	assert_ok(set(&claims, 0, (struct dn_range){10, 19, F_WRLCK}));
	assert_ok(set(&claims, 0, (struct dn_range){0, 4, F_UNLCK}));
	assert_ok(set(&claims, 1, (struct dn_range){0, DN_RANGE_END, F_UNLCK}));
	assert_ok(set(&claims, 0, (struct dn_range){30, 39, F_WRLCK}));
	shared_destroy(shared, &claims);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ranges_split_merge_and_conflict_as_the_kernels_do),
		cmocka_unit_test(a_change_that_is_killed_happens_wholly_or_not_at_all),
		cmocka_unit_test(a_full_table_refuses_only_what_would_add_to_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
