/* What the dir libservice promises beyond the contract. Each test works in its backend directory,
 * so that plain system calls play the part of another program. */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "libservices/dir/dir.h"
#include "support/layers.h"
#include "support/scratch.h"

static struct dn_dir_config config;
static struct dn_layer *layer;

static int setup(void **state)
{
	config.path = *state = scratch_create();
	return dn_dir_create(&config, &layer, NULL) || chdir(config.path);
}

static int teardown(void **state)
{
	DN_CALL(layer, destroy);
	umount2("mounted", MNT_DETACH);
	scratch_remove(*state);
	return chdir("/");
}

static unsigned descriptors_count(void)
{
	DIR *stream = opendir("/proc/self/fd");
	unsigned count = 0;

	assert_non_null(stream);
	while (readdir(stream))
		count++;
	closedir(stream);
	return count;
}

static void many_nodes_need_few_descriptors(void **state)
{
	struct dn_node *nodes[300];
	unsigned before = descriptors_count();
	char path[32], second[32];

	(void)state;
	for (size_t i = 0; i < DN_COUNT(nodes); i++) {
		snprintf(path, sizeof(path), "/%zu/%zu/file", i % 7, i);
		snprintf(second, sizeof(second), "/link-%zu", i);
		put_bytes(layer, path, &i, sizeof(i));
		nodes[i] = node_at(layer, path);
		assert_ok(link_path(layer, path, second));
		assert_ok(unlink_path(layer, i % 2 ? path : second));
	}
	assert_ok(rename_path(layer, "/3", "/4/3", 0));

	for (size_t i = 0; i < DN_COUNT(nodes); i++)
		assert_node_holds(layer, nodes[i], &i, sizeof(i));
	assert_in_range(descriptors_count(), 0, before + config.idle_fds_max + 1 /* a ring */);
	for (size_t i = 0; i < DN_COUNT(nodes); i++)
		DN_CALL(layer, put, nodes[i]);
}

static void a_node_follows_another_programs_rename(void **state)
{
	(void)state;
	put_file(layer, "/a/b/file", "data");

	struct dn_node *node = node_at(layer, "/a/b/file");

	assert_ok(rename("a/b", "b") | rename("a", "b/a") | rename("b/file", "b/a/moved"));
	put_file(layer, "/a/b/file", "impostor");

	assert_node_holds(layer, node, "data", 4);
	DN_CALL(layer, put, node);
}

static void a_node_is_not_taken_for_the_heir_to_its_inode_number(void **state)
{
	struct dn_attr attr;

	(void)state;
	put_file(layer, "/file", "old");

	struct dn_node *old = node_at(layer, "/file");

	put_file(layer, "/other", "closes the first");
	assert_ok(unlink("file"));
	put_file(layer, "/file", "new");

	struct dn_node *heir = node_at(layer, "/file");

	assert_ptr_not_equal(heir, old);
	assert_int_equal(DN_CALL(layer, write, old, "x", 1, 0, DN_AUDIENCE_PRIVATE), -ESTALE);
	assert_int_equal(DN_CALL(layer, getattr, old, &attr), -ESTALE);
	assert_node_holds(layer, heir, "new", 3);
	DN_CALL(layer, put, old);
	DN_CALL(layer, put, heir);
}

static void *heirs_make(void *failures)
{
	for (int i = 0; i < 2000; i++)
		*(int *)failures += mknod("file", S_IFREG | 0600, 0) || unlink("file");
	return NULL;
}

static void a_node_stays_stale_while_an_heir_is_being_made(void **state)
{
	int failures = 0, status = -ESTALE;
	struct dn_attr attr;
	pthread_t thread;

	(void)state;
	put_file(layer, "/file", "old");

	struct dn_node *old = node_at(layer, "/file");

	put_file(layer, "/other", "closes the first");
	assert_ok(unlink("file"));
	assert_ok(pthread_create(&thread, NULL, heirs_make, &failures));
	while (pthread_tryjoin_np(thread, NULL))
		if (status == -ESTALE)
			status = DN_CALL(layer, getattr, old, &attr);
	assert_int_equal(status, -ESTALE);
	assert_int_equal(failures, 0);
	DN_CALL(layer, put, old);
}

static void a_link_put_in_a_directorys_place_is_not_followed(void **state)
{
	struct dn_node *found;
	struct dn_attr attr;

	(void)state;
	put_dir(layer, "/dir");

	struct dn_node *dir = node_at(layer, "/dir");

	put_file(layer, "/private/file", "secret");
	assert_ok(rmdir("dir") | symlink("private", "dir"));

	assert_int_equal(DN_CALL(layer, lookup, dir, "file", &found, &attr), -ESTALE);
	DN_CALL(layer, put, dir);
}

static void a_fifo_is_never_opened(void **state)
{
	char byte = 0;

	(void)state;
	assert_ok(mkfifo("fifo", 0600));
	assert_int_equal(read_path(layer, "/fifo", &byte, 1, 0), -EINVAL);
	assert_int_equal(write_path(layer, "/fifo", &byte, 1, 0), -EINVAL);
	assert_int_equal(truncate_path(layer, "/fifo", 0), -EINVAL);
}

static size_t pages_cached(const char *path, size_t size)
{
	dn_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	void *map = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
	unsigned char present[DN_MIB / DN_PAGE_BYTES];
	size_t count = 0;

	assert_ok(mincore(map, size, present));
	munmap(map, size);
	for (size_t i = 0; i < size / DN_PAGE_BYTES; i++)
		count += present[i] & 1;
	return count;
}

static void aligned_data_is_cached_no_more_than_by_o_direct(void **state)
{
	uint8_t *bytes = pattern_create(DN_MIB, 1);
	dn_autoclose int fd = open("direct", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	(void)state;
	/* Where the filesystem refuses or ignores it, as tmpfs does, both files are cached. */
	fcntl(fd, F_SETFL, O_DIRECT);
	assert_int_equal(write(fd, bytes, DN_MIB), DN_MIB);
	put_bytes(layer, "/file", bytes, DN_MIB);
	assert_file_bytes(layer, "/file", bytes, DN_MIB);

	assert_in_range(pages_cached("file", DN_MIB), 0, pages_cached("direct", DN_MIB));
	free(bytes);
}

static void a_token_outlives_its_layer(void **state)
{
	struct dn_token token;
	struct dn_attr attr;

	(void)state;
	put_file(layer, "/a/b/file", "data");

	struct dn_node *node = node_at(layer, "/a/b/file");

	assert_ok(DN_CALL(layer, token_make, node, &token));
	DN_CALL(layer, put, node);
	DN_CALL(layer, destroy);
	config.no_handles = !config.no_handles;
	assert_ok(dn_dir_create(&config, &layer, NULL));
	config.no_handles = !config.no_handles;

	assert_ok(DN_CALL(layer, token_find, &token, &node, &attr));
	assert_node_holds(layer, node, "data", 4);
	DN_CALL(layer, put, node);
}

static void *shuffle(void *failures)
{
	for (int i = 0; i < 500; i++)
		*(int *)failures += rename_path(layer, "/a/dir", "/b/dir", 0) ||
				    rename_path(layer, "/b/dir", "/a/dir", 0);
	return NULL;
}

static void a_node_reopens_while_its_directory_moves(void **state)
{
	int failures = 0, misreads = 0;
	pthread_t thread;
	char byte;

	(void)state;
	put_file(layer, "/a/dir/sub/file", "x");
	put_dir(layer, "/b");

	struct dn_node *node = node_at(layer, "/a/dir/sub/file");

	assert_ok(pthread_create(&thread, NULL, shuffle, &failures));
	while (pthread_tryjoin_np(thread, NULL))
		misreads += DN_CALL(layer, read, node, &byte, 1, 0, DN_AUDIENCE_PRIVATE) != 1;
	assert_int_equal(failures + misreads, 0);
	DN_CALL(layer, put, node);
}

static int ino_compare(void *context, const char *name, uint64_t ino, uint32_t type)
{
	(void)name;
	(void)type;
	return ino != *(uint64_t *)context;
}

static void a_mount_inside_the_tree_has_numbers_of_its_own(void **state)
{
	struct stat info;

	(void)state;
	assert_ok(mkdir("mounted", 0755) | mount("test", "mounted", "tmpfs", 0, "size=64k"));
	put_file(layer, "/mounted/file", "data");
	assert_ok(stat("mounted/file", &info));

	struct dn_node *root = node_at(layer, "/"), *top = node_at(layer, "/mounted");
	struct dn_node *file = node_at(layer, "/mounted/file");
	uint64_t top_ino = attr_of(layer, top).ino, file_ino = attr_of(layer, file).ino;
	uint8_t *bytes = pattern_create(DN_MIB, 1);

	assert_int_not_equal(file_ino, info.st_ino);
	assert_ok(DN_CALL(layer, list, root, ino_compare, &top_ino));
	assert_ok(DN_CALL(layer, list, top, ino_compare, &file_ino));
	assert_int_equal(rename_path(layer, "/mounted/file", "/file", 0), -EXDEV);
	assert_node_holds(layer, file, "data", 4);
	/* It is small, too. */
	assert_int_equal(write_path(layer, "/mounted/file", bytes, DN_MIB, 0), 64 * DN_KIB);
	assert_int_equal(write_path(layer, "/mounted/file", bytes, 1, DN_MIB), -ENOSPC);
	free(bytes);
	DN_CALL(layer, put, file);
	DN_CALL(layer, put, top);
	DN_CALL(layer, put, root);
}

static void a_missing_directory_is_explained(void **state)
{
	struct dn_layer *none;
	struct dn_error error;

	(void)state;
	assert_int_equal(dn_dir_create(&(struct dn_dir_config){.path = "absent"}, &none, &error),
			 -ENOENT);
	assert_non_null(strstr(error.text, "absent: No such file or directory; create it"));
}

#define DIR_TEST(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		DIR_TEST(many_nodes_need_few_descriptors),
		DIR_TEST(a_node_follows_another_programs_rename),
		DIR_TEST(a_node_is_not_taken_for_the_heir_to_its_inode_number),
		DIR_TEST(a_node_stays_stale_while_an_heir_is_being_made),
		DIR_TEST(a_link_put_in_a_directorys_place_is_not_followed),
		DIR_TEST(a_fifo_is_never_opened),
		DIR_TEST(aligned_data_is_cached_no_more_than_by_o_direct),
		DIR_TEST(a_token_outlives_its_layer),
		DIR_TEST(a_node_reopens_while_its_directory_moves),
		DIR_TEST(a_missing_directory_is_explained),
	};
	const struct CMUnitTest mounting[] = {
		DIR_TEST(a_mount_inside_the_tree_has_numbers_of_its_own),
	};
	/* In a namespace of our own, a mount ends with the process. */
	bool may_mount =
		!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);

	config.idle_fds_max = 1;

	int failed = cmocka_run_group_tests_name("by handle", tests, NULL, NULL);

	if (may_mount)
		failed += cmocka_run_group_tests(mounting, NULL, NULL);
	else
		print_message("Skipping the test of mounts, which needs root.\n");
	config.no_handles = true;
	return !!(failed + cmocka_run_group_tests_name("by name", tests, NULL, NULL));
}
