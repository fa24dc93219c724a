/* Reading a file's linkage, and following a loader by it. */
#include "service/files/loaders.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "common/cleanup.h"
#include "common/table.h"
#include "common/util.h"
#include "support/test.h"

enum {
	MOUNT = 3,
	THREAD = 77,
};

static const struct dn_linkage program = {.interpreted = true, .need_count = 2, .needs = {11, 13}};
static const struct dn_linkage loader = {.name = 15};
static const struct dn_linkage libc = {.name = 11, .need_count = 1, .needs = {15}};
static const struct dn_linkage libssl = {.name = 13, .need_count = 2, .needs = {17, 11}};
static const struct dn_linkage libcrypto = {.name = 17, .need_count = 1, .needs = {11}};

static void a_programs_needs_are_found(void **state)
{
	dn_autoclose int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	struct dn_linkage linkage = dn_linkage_read(fd);
	uint32_t wanted = (uint32_t)dn_hash_name(0, "libc.so.6") | 1, found = 0;

	(void)state;
	for (uint32_t i = 0; i < linkage.need_count; i++)
		found += linkage.needs[i] == wanted;
	assert_true(linkage.interpreted);
	assert_int_equal(linkage.name, 0);
	assert_int_equal(found, 1);
}

static void a_damaged_file_is_read_within_bounds(void **state)
{
	dn_autoclose int whole = open("/bin/true", O_RDONLY | O_CLOEXEC);
	dn_autoclose int fd = memfd_create("damaged", MFD_CLOEXEC);
	unsigned seed = 1;

	(void)state;
	for (int round = 0; round < 2000; round++) {
		lseek(fd, 0, SEEK_SET);

		ssize_t size = sendfile(fd, whole, &(off_t){0}, DN_MIB);

		assert_true(size > 0);
		for (int i = 0; i < 40; i++) {
			char byte = (char)rand_r(&seed);

			assert_int_equal(pwrite(fd, &byte, 1, rand_r(&seed) % (i % 2 ? size : 900)),
					 1);
		}
		assert_in_range(dn_linkage_read(fd).need_count, 0, DN_NEEDS_MAX);
	}
	assert_ok(ftruncate(fd, 10));
	assert_false(dn_linkage_read(fd).interpreted);
}

static void each_needed_library_is_the_loaders_once(void **state)
{
	static struct dn_loaders loaders = {.lock = PTHREAD_MUTEX_INITIALIZER};

	(void)state;
	dn_loaders_execute(&loaders, MOUNT, THREAD, &program);
	dn_loaders_execute(&loaders, MOUNT, THREAD, &loader);

	assert_false(dn_loaders_open(&loaders, MOUNT, THREAD + 1, &libc));
	assert_false(dn_loaders_open(&loaders, MOUNT + 1, THREAD, &libc));
	assert_false(dn_loaders_open(&loaders, MOUNT, THREAD, &libcrypto));
	assert_true(dn_loaders_open(&loaders, MOUNT, THREAD, &libc));
	assert_false(dn_loaders_open(&loaders, MOUNT, THREAD, &libc));
	assert_false(dn_loaders_open(&loaders, MOUNT, THREAD, &loader));
	assert_true(dn_loaders_open(&loaders, MOUNT, THREAD, &libssl));
	assert_true(dn_loaders_open(&loaders, MOUNT, THREAD, &libcrypto));
	assert_false(dn_loaders_open(&loaders, MOUNT, THREAD, &libcrypto));
}

static void a_loader_from_another_mount_is_not_followed(void **state)
{
	static struct dn_loaders loaders = {.lock = PTHREAD_MUTEX_INITIALIZER};

	(void)state;
	dn_loaders_execute(&loaders, MOUNT, THREAD, &program);

	assert_false(dn_loaders_open(&loaders, MOUNT, THREAD, &libc));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_programs_needs_are_found),
		cmocka_unit_test(a_damaged_file_is_read_within_bounds),
		cmocka_unit_test(each_needed_library_is_the_loaders_once),
		cmocka_unit_test(a_loader_from_another_mount_is_not_followed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
