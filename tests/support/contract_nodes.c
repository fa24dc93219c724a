/* The contract: what a reference keeps alive, tokens, and threads. */
#include <pthread.h>

#include "support/contract_cases.h"

CONTRACT(a_node_follows_its_file_through_renames)
{
	put_file(layer, "/a/b/file", "data");

	struct dn_node *dir = contract_hold(test, "/a/b"), *file = contract_hold(test, "/a/b/file");
	struct dn_node *found;
	struct dn_attr attr;

	DN_CALL(layer, get, file);
	DN_CALL(layer, put, file);
	assert_ok(rename_path(layer, "/a/b/file", "/a/b/new", 0));
	assert_ok(rename_path(layer, "/a/b", "/c", 0));
	assert_ok(rmdir_path(layer, "/a"));

	assert_node_holds(layer, file, "data", 4);
	assert_ptr_equal(contract_hold(test, "/c"), dir);
	assert_ok(DN_CALL(layer, lookup, dir, "new", &found, &attr));
	DN_CALL(layer, put, found);
	assert_ptr_equal(found, file);
}

static void check_orphan(struct dn_layer *layer, struct dn_node *node, const char *path)
{
	put_file(layer, path, "successor");
	DN_CALL(layer, idle, node);

	assert_int_equal(attr_of(layer, node).nlink, 0);
	assert_int_not_equal(attr_of(layer, node).ino, attr_at(layer, path).ino);
	assert_int_equal(DN_CALL(layer, write, node, "er", 2, 3, DN_AUDIENCE_PRIVATE), 2);
	assert_node_holds(layer, node, "older", 5);
	assert_ok(DN_CALL(layer, setattr, node, &(struct dn_attr){.size = 1}, DN_SET_SIZE));
	assert_ok(DN_CALL(layer, fsync, node));
	assert_node_holds(layer, node, "o", 1);
	assert_file_holds(layer, path, "successor");
}

CONTRACT(a_node_outlives_its_last_name)
{
	put_file(layer, "/unlinked", "old");
	put_file(layer, "/replaced", "old");
	put_file(layer, "/other", "");

	struct dn_node *unlinked = contract_hold(test, "/unlinked");
	struct dn_node *replaced = contract_hold(test, "/replaced");

	assert_ok(unlink_path(layer, "/unlinked"));
	assert_ok(rename_path(layer, "/other", "/replaced", 0));
	check_orphan(layer, unlinked, "/unlinked");
	check_orphan(layer, replaced, "/replaced");
}

CONTRACT(a_removed_directory_takes_no_new_entry)
{
	struct dn_new_file file = {.mode = S_IFREG | 0644, .uid = geteuid(), .gid = getegid()};
	struct dn_node *node;
	struct dn_attr attr;

	put_dir(layer, "/dir");

	struct dn_node *dir = contract_hold(test, "/dir");

	assert_ok(rmdir_path(layer, "/dir"));
	assert_true(S_ISDIR(attr_of(layer, dir).mode));
	assert_int_equal(DN_CALL(layer, lookup, dir, "file", &node, &attr), -ENOENT);
	assert_int_equal(DN_CALL(layer, make, dir, "file", &file, &node, &attr), -ENOENT);
}

CONTRACT(a_token_finds_its_file_until_that_is_gone)
{
	struct dn_token token;
	struct dn_attr attr;

	assert_int_equal(!layer->ops->token_make, !layer->ops->token_find);
	assert_true(layer->ops->token_make || !layer->ops->commit);
	if (!layer->ops->token_make)
		return;
	put_file(layer, "/dir/file", "data");
	put_dir(layer, "/else/where");

	struct dn_node *node = node_at(layer, "/dir/file");

	assert_ok(DN_CALL(layer, token_make, node, &token));
	DN_CALL(layer, put, node);
	assert_ok(rename_path(layer, "/dir/file", "/else/where/moved", 0));
	if (layer->ops->commit)
		assert_ok(DN_CALL(layer, commit));

	assert_ok(DN_CALL(layer, token_find, &token, &node, &attr));
	assert_int_equal(attr.ino, attr_at(layer, "/else/where/moved").ino);
	assert_node_holds(layer, node, "data", 4);
	DN_CALL(layer, put, node);
	assert_ok(unlink_path(layer, "/else/where/moved"));
	put_file(layer, "/else/where/moved", "successor");
	assert_int_equal(DN_CALL(layer, token_find, &token, &node, &attr), -ESTALE);
}

enum {
	WORKERS = 4,
	ROUNDS = 20,
};

struct worker {
	pthread_t thread;
	struct dn_layer *layer;
	unsigned id;
	unsigned wins; /* of the races to make a name */
	bool failed;
};

static bool work_round(struct worker *worker, unsigned round)
{
	struct dn_layer *layer = worker->layer;
	char own[32], moved[32], contested[32], found[32], mark = 'a' + worker->id;
	ssize_t size = snprintf(own, sizeof(own), "/a/%u", worker->id);

	snprintf(moved, sizeof(moved), "/b/%u", worker->id);
	snprintf(contested, sizeof(contested), "/contested-%u", round);

	int status = mknod_path(layer, contested, S_IFREG | 0644);

	worker->wins += !status;
	return (!status || status == -EEXIST) && !mknod_path(layer, own, S_IFREG | 0644) &&
	       write_path(layer, own, own, size, 0) == size &&
	       write_path(layer, "/common", &mark, 1, round * WORKERS + worker->id) == 1 &&
	       !rename_path(layer, own, moved, 0) &&
	       read_path(layer, moved, found, sizeof(found), 0) == size &&
	       !memcmp(found, own, size) && !unlink_path(layer, moved);
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	for (unsigned round = 0; round < ROUNDS && !worker->failed; round++)
		worker->failed = !work_round(worker, round);
	return NULL;
}

CONTRACT(threads_share_directories_and_files)
{
	struct worker workers[WORKERS];
	char common[WORKERS * ROUNDS];
	unsigned wins = 0;

	put_dir(layer, "/a");
	put_dir(layer, "/b");
	put_file(layer, "/common", "");
	for (unsigned i = 0; i < WORKERS; i++) {
		workers[i] = (struct worker){.layer = layer, .id = i};
		assert_ok(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	for (unsigned i = 0; i < WORKERS; i++)
		pthread_join(workers[i].thread, NULL);

	for (unsigned i = 0; i < WORKERS; i++) {
		assert_false(workers[i].failed);
		wins += workers[i].wins;
	}
	assert_int_equal(wins, ROUNDS);
	for (unsigned i = 0; i < sizeof(common); i++)
		common[i] = 'a' + i % WORKERS;
	assert_file_bytes(layer, "/common", common, sizeof(common));
	assert_lists(layer, "/a", "");
	assert_lists(layer, "/b", "");
}

const struct contract_case contract_nodes[] = {
	CONTRACT_CASE(a_node_follows_its_file_through_renames),
	CONTRACT_CASE(a_node_outlives_its_last_name),
	CONTRACT_CASE(a_removed_directory_takes_no_new_entry),
	CONTRACT_CASE(a_token_finds_its_file_until_that_is_gone),
	CONTRACT_CASE(threads_share_directories_and_files),
	{0},
};
