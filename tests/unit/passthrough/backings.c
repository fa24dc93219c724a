/* Backing files and grants, between a kernel and a lender that only keep count. */
#include "service/files/backings.h"

#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "support/test.h"

#define FILE_BYTES (64 * DN_KIB)

enum {
	ROOM_FILES = 4,
	MOUNTS = 4,
	IDS_MAX = 1 << 16,
};

static struct rig {
	struct dn_backings backings;
	struct dn_kept_grants kept;
	struct dn_lender lender;
	void (*age)(void *context);
	struct dn_kernel kernel;
	int refusal;
	_Atomic uint64_t lent_bytes;
	_Atomic int32_t last_id, registered;
	_Atomic uint8_t shown[IDS_MAX]; /* by id: the file's first byte, or 0 */
} * rig;

static int borrow(struct dn_lender *self, uint64_t bytes)
{
	(void)self;
	if (atomic_fetch_add(&rig->lent_bytes, bytes) + bytes <= ROOM_FILES * FILE_BYTES)
		return 0;
	rig->lent_bytes -= bytes;
	return -ENOSPC;
}

static void repay(struct dn_lender *self, uint64_t bytes)
{
	(void)self;
	rig->lent_bytes -= bytes;
}

static void watch(struct dn_lender *self, void (*age)(void *context), void *context)
{
	(void)self, (void)context;
	rig->age = age;
}

static int32_t backing_add(struct dn_kernel *self, int fd)
{
	int32_t id = ++rig->last_id;
	uint8_t first;

	(void)self;
	if (rig->refusal || pread(fd, &first, 1, 0) != 1)
		return rig->refusal;
	rig->shown[id] = first;
	rig->registered++;
	return id;
}

static void backing_remove(struct dn_kernel *self, int32_t id)
{
	(void)self;
	rig->shown[id] = 0;
	rig->registered--;
}

/* A file is filled with its key. That of key 0 cannot be read. */
static ssize_t file_read(const struct dn_backing_source *self, void *buffer, size_t size,
			 uint64_t offset)
{
	(void)offset;
	memset(buffer, (int)self->key, size);
	return self->key ? (ssize_t)size : -EIO;
}

static uint32_t grant(uint64_t key, uint32_t mount)
{
	return dn_backings_grant(&rig->backings,
				 &(struct dn_backing_source){key, FILE_BYTES, mount, file_read});
}

static uint8_t shown(uint32_t held)
{
	return rig->shown[dn_grant_id(&rig->backings, held)];
}

static void service_start(void)
{
	memset(&rig->backings, 0, sizeof(rig->backings));
	assert_ok(dn_backings_open(&rig->backings, &rig->kept));
	dn_backings_enable(&rig->backings, &rig->lender);
}

static void mounts_connect(void)
{
	for (uint32_t mount = 0; mount < MOUNTS; mount++)
		dn_backings_connect(&rig->backings, mount, &rig->kernel);
}

static int setup(void **state)
{
	(void)state;
	rig = calloc(1, sizeof(*rig));
	assert_non_null(rig);
	rig->lender = (struct dn_lender){borrow, repay, watch};
	rig->kernel =
		(struct dn_kernel){.backing_add = backing_add, .backing_remove = backing_remove};
	service_start();
	mounts_connect();
	return 0;
}

static int teardown(void **state)
{
	(void)state;
	dn_backings_close(&rig->backings);
	assert_int_equal(rig->lent_bytes, 0);
	free(rig);
	return 0;
}

static void only_a_file_that_is_not_held_makes_way(void **state)
{
	uint32_t held[ROOM_FILES];

	(void)state;
	for (int i = 0; i < ROOM_FILES; i++)
		held[i] = grant(i + 1, 0);
	assert_int_equal(grant(9, 0), 0);

	dn_grant_put(&rig->backings, held[2]);

	assert_int_equal(shown(grant(9, 0)), 9);
	assert_int_equal(shown(held[0]), 1);
	assert_int_equal(rig->registered, ROOM_FILES);
}

static void a_failure_gives_no_grant_and_keeps_no_memory(void **state)
{
	(void)state;
	assert_int_equal(grant(0, 0), 0);
	assert_int_equal(rig->lent_bytes, 0);

	rig->refusal = -EPERM;

	assert_int_equal(grant(1, 0) + grant(2, 0), 0);
	assert_int_equal(rig->last_id, 1);
	rig->age(&rig->backings);
	rig->age(&rig->backings);
	assert_int_equal(rig->lent_bytes, 0);
}

static void the_next_service_revokes_each_grant_once_it_is_not_held(void **state)
{
	uint32_t held = grant(1, 0);

	(void)state;
	dn_grant_put(&rig->backings, grant(2, 1));
	dn_backings_close(&rig->backings);

	service_start();
	dn_grant_hold(&rig->backings, held);
	mounts_connect();

	assert_int_equal(rig->registered, 1);
	assert_int_equal(shown(held), 1);
	dn_grant_put(&rig->backings, held);
	assert_int_equal(rig->registered, 0);
}

static void *churn(void *argument)
{
	unsigned mount = *(unsigned *)argument, seed = mount;

	for (int i = 0; i < 1000; i++) {
		uint8_t key = 1 + rand_r(&seed) % (2 * ROOM_FILES);
		uint32_t held = grant(key, mount);

		if (i % 16 == 0)
			rig->age(&rig->backings);
		if (held && shown(held) != key)
			return argument;
		if (held)
			dn_grant_put(&rig->backings, held);
	}
	return NULL;
}

static void mounts_that_evict_each_other_always_get_their_own_file(void **state)
{
	pthread_t threads[MOUNTS];
	unsigned mounts[MOUNTS];
	void *failed;

	(void)state;
	for (unsigned i = 0; i < MOUNTS; i++) {
		mounts[i] = i;
		assert_ok(pthread_create(&threads[i], NULL, churn, &mounts[i]));
	}
	for (unsigned i = 0; i < MOUNTS; i++) {
		assert_ok(pthread_join(threads[i], &failed));
		assert_null(failed);
	}
	rig->age(&rig->backings);
	rig->age(&rig->backings);
	assert_true(rig->last_id > ROOM_FILES * MOUNTS);
	assert_int_equal(rig->registered + rig->lent_bytes, 0);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(only_a_file_that_is_not_held_makes_way),
		CASE(a_failure_gives_no_grant_and_keeps_no_memory),
		CASE(the_next_service_revokes_each_grant_once_it_is_not_held),
		CASE(mounts_that_evict_each_other_always_get_their_own_file),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
