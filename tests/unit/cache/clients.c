/* What clients find in the memory that they map, and what they cannot. */
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rig.h"

enum {
	ALICE = 1000,
	BOB = 1001
};

static const char secret[] = "for Alice's eyes only";

static void read_as(struct dn_layer *layer, struct dn_node *node, size_t size,
		    struct dn_audience audience)
{
	char buffer[DN_BLOCK_BYTES];

	for (size_t at = 0; at < size; at += sizeof(buffer))
		assert_true(DN_CALL(layer, read, node, buffer, sizeof(buffer), at, audience) > 0);
}

static void write_as(struct rig *rig, struct dn_node *node, const char *text, uint64_t offset,
		     struct dn_audience audience)
{
	assert_int_equal(DN_CALL(rig->upper, write, node, text, strlen(text), offset, audience),
			 strlen(text));
}

static void what_was_read_is_a_hit_at_any_offset_holes_included(void **state)
{
	struct rig *rig = *state;
	size_t size = 3 * DN_MIB + 77;
	uint8_t *bytes = pattern_create(size, 1), *copy = pattern_create(size, 2);
	struct client *alice = client_create(rig->cache, ALICE);

	put_bytes(rig->disk, "/upper/file", bytes, DN_MIB + 5);
	assert_ok(truncate_path(rig->disk, "/upper/file", size));
	memset(bytes + DN_MIB + 5, 0, size - DN_MIB - 5);

	struct dn_node *node = node_at(rig->upper, "/file");
	uint64_t key = key_of(rig->upper, node);

	assert_int_equal(client_copy(alice, key, 0, copy, size), 0);
	read_as(rig->upper, node, size, user(ALICE));
	for (size_t offset = 0; offset < size; offset = 5 * offset + 1) {
		assert_int_equal(client_copy(alice, key, offset, copy, size - offset),
				 size - offset);
		assert_memory_equal(copy, bytes + offset, size - offset);
	}
	assert_int_equal(client_copy(alice, key + 1, 0, copy, 1), 0);
	DN_CALL(rig->upper, put, node);
	client_destroy(alice);
	free(bytes);
	free(copy);
}

static void truncated_bytes_do_not_come_back_for_a_client(void **state)
{
	struct rig *rig = *state;
	struct dn_node *node = rig_file(rig, "/file");
	struct client *alice = client_create(rig->cache, ALICE);
	char copy[2 * DN_PAGE_BYTES];

	write_as(rig, node, "abcdef", 0, user(ALICE));
	write_as(rig, node, "ghi", DN_PAGE_BYTES, user(ALICE));
	assert_ok(truncate_path(rig->upper, "/file", 2));
	assert_ok(truncate_path(rig->upper, "/file", sizeof(copy)));
	assert_int_equal(client_copy(alice, key_of(rig->upper, node), 0, copy, sizeof(copy)),
			 DN_PAGE_BYTES);
	assert_memory_equal(copy, "ab\0\0\0", 6);
	DN_CALL(rig->upper, put, node);
	client_destroy(alice);
}

static void a_write_reaches_only_its_own_user(void **state)
{
	struct rig *rig = *state;
	struct dn_node *node = rig_file(rig, "/file");
	struct client *alice = client_create(rig->cache, ALICE),
		      *bob = client_create(rig->cache, BOB);
	struct client *root = client_create(rig->cache, DN_UID_PRIVATE);
	uint64_t key = key_of(rig->upper, node);
	char copy[8];

	write_as(rig, node, "anybody's", 0, user(ALICE));
	read_as(rig->upper, node, 1, (struct dn_audience){BOB, true});
	assert_int_equal(client_copy(bob, key, 0, copy, sizeof(copy)), sizeof(copy));

	write_as(rig, node, secret, 100, (struct dn_audience){ALICE, true});
	read_as(rig->upper, node, 1, DN_AUDIENCE_PRIVATE);
	assert_int_equal(client_copy(bob, key, 0, copy, sizeof(copy)), 0);
	assert_false(client_can_see(bob, secret, strlen(secret)));
	assert_int_equal(client_copy(alice, key, 0, copy, sizeof(copy)), sizeof(copy));
	assert_memory_equal(copy, "anybody'", sizeof(copy));

	write_as(rig, node, "root's own", 200, DN_AUDIENCE_PRIVATE);
	assert_false(client_can_see(alice, "root's own", 10));
	assert_true(client_can_see(root, "root's own", 10));
	DN_CALL(rig->upper, put, node);
	client_destroy(alice);
	client_destroy(bob);
	client_destroy(root);
}

static void only_world_readable_immutable_data_is_public(void **state)
{
	struct rig *rig = *state;

	put_file(rig->disk, "/image/open", "for everybody");
	put_file(rig->disk, "/image/closed", secret);

	struct dn_layer *image = rig_branch(rig, "/image", DN_IMMUTABLE);
	struct dn_node *open = node_at(image, "/open"), *closed = node_at(image, "/closed");
	struct client *bob = client_create(rig->cache, BOB);

	read_as(image, open, 1, (struct dn_audience){ALICE, true});
	read_as(image, open, 1, user(ALICE));
	read_as(image, closed, 1, user(ALICE));
	assert_int_equal(client_copy(bob, key_of(image, open), 0, (char[4]){0}, 4), 4);
	assert_false(client_can_see(bob, secret, strlen(secret)));
	client_destroy(bob);
	DN_CALL(image, put, open);
	DN_CALL(image, put, closed);
	DN_CALL(image, destroy);
}

static void a_slot_changes_hands_only_as_a_new_segment(void **state)
{
	struct rig *rig = *state;
	struct dn_node *node = rig_file(rig, "/file");
	struct client *bob = client_create(rig->cache, BOB);

	write_as(rig, node, "Bob's", 0, user(BOB));
	assert_true(client_can_see(bob, "Bob's", 5));
	for (uint64_t at = DN_PAGE_BYTES; at < 3 * DN_CACHE_MIN_BYTES; at += DN_PAGE_BYTES)
		write_as(rig, node, secret, at, user(ALICE));
	assert_true(bob->reader.index->retirements > 0);
	assert_int_equal(client_copy(bob, key_of(rig->upper, node), 0, (char[4]){0}, 4), 0);
	assert_false(client_can_see(bob, secret, strlen(secret)));
	DN_CALL(rig->upper, put, node);
	client_destroy(bob);
}

static void assert_sealed(int fd)
{
	void *view = mmap(NULL, DN_PAGE_BYTES, PROT_READ, MAP_SHARED, fd, 0);

	assert_true(view != MAP_FAILED);
	assert_int_equal(mprotect(view, DN_PAGE_BYTES, PROT_READ | PROT_WRITE), -1);
	assert_true(mmap(NULL, DN_PAGE_BYTES, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);
	assert_int_equal(pwrite(fd, "x", 1, 0), -1);
	assert_int_equal(ftruncate(fd, 0), -1);
	munmap(view, DN_PAGE_BYTES);
}

static void no_client_can_write_to_the_cache(void **state)
{
	struct rig *rig = *state;
	struct dn_segment_id id;
	int fd;

	put_file(rig->upper, "/file", "text");
	assert_int_equal(dn_cache_lend_segments(rig->cache, DN_UID_PRIVATE, 3, &id, &fd, 1), 1);
	assert_sealed(fd);
	assert_sealed(dn_cache_index_fd(rig->cache));
	close(fd);
}

static void a_reader_finds_nothing_once_its_index_is_retired(void **state)
{
	struct rig *rig = *state;
	struct dn_node *node = rig_file(rig, "/file");
	struct client *alice = client_create(rig->cache, ALICE);
	char copy[4];

	write_as(rig, node, secret, 0, user(ALICE));
	assert_int_equal(client_copy(alice, key_of(rig->upper, node), 0, copy, 4), 4);
	assert_true(mmap(alice->index.base, alice->index.size, PROT_READ,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	assert_int_equal(client_copy(alice, key_of(rig->upper, node), 0, copy, 4), 0);
	DN_CALL(rig->upper, put, node);
	client_destroy(alice);
}

static void pages_that_a_client_keeps_hitting_outlast_a_scan(void **state)
{
	struct rig *rig = *state;
	struct dn_node *hot = rig_file(rig, "/hot"), *cold = rig_file(rig, "/cold");
	struct client *alice = client_create(rig->cache, ALICE);
	char buffer[DN_BLOCK_BYTES];
	unsigned misses = 0;

	assert_ok(truncate_path(rig->upper, "/hot", sizeof(buffer)));
	assert_ok(truncate_path(rig->upper, "/cold", 8 * DN_CACHE_MIN_BYTES));
	/* Backwards, so that no read-ahead runs beside us. */
	for (size_t at = 8 * DN_CACHE_MIN_BYTES; at; at -= sizeof(buffer)) {
		DN_CALL(rig->upper, read, cold, buffer, sizeof(buffer), at, user(ALICE));
		if (at > 7 * DN_CACHE_MIN_BYTES + DN_CACHE_MIN_BYTES / 2 ||
		    client_copy(alice, key_of(rig->upper, hot), 0, buffer, sizeof(buffer)))
			continue;
		misses++;
		read_as(rig->upper, hot, 1, user(ALICE));
	}
	assert_in_range(misses, 1, 2);
	DN_CALL(rig->upper, put, hot);
	DN_CALL(rig->upper, put, cold);
	client_destroy(alice);
}

/* Between two changes a reader would accept a block that is half old and half new. */
static void a_write_that_moves_some_pages_is_one_change_to_their_block(void **state)
{
	static const char bytes[DN_BLOCK_BYTES];
	struct rig *rig = *state;
	struct dn_node *node = rig_file(rig, "/file");
	struct client *alice = client_create(rig->cache, ALICE);
	const struct dn_page_block *block = alice->reader.index->blocks;

	assert_int_equal(DN_CALL(rig->upper, write, node, bytes, sizeof(bytes), 0, user(ALICE)),
			 sizeof(bytes));
	write_as(rig, node, secret, 0, user(BOB));
	while (block->key != key_of(rig->upper, node))
		block++;

	uint64_t before = block->version;

	assert_int_equal(DN_CALL(rig->upper, write, node, bytes, sizeof(bytes), 0, user(ALICE)),
			 sizeof(bytes));
	assert_int_equal(block->version, before + 2);
	DN_CALL(rig->upper, put, node);
	client_destroy(alice);
}

enum {
	CHURN_FILES = 3,
	CHURN_BLOCKS = 128,
	BLOCK_WORDS = DN_BLOCK_BYTES / sizeof(uint64_t),
	HITS_WANTED = 20000,
};

/* Every word of a block is its file, its number and one write's serial number. */
struct churn {
	uint64_t keys[CHURN_FILES];
	_Atomic uint64_t latest; /* file and block */
	_Atomic unsigned hits, wrong;
	_Atomic bool over;
};

struct watcher {
	pthread_t thread;
	struct churn *churn;
	struct client *client;
	uint64_t seed;
};

static void *watch(void *argument)
{
	struct watcher *watcher = argument;
	struct churn *churn = watcher->churn;
	uint64_t words[BLOCK_WORDS] = {0};

	while (!churn->over) {
		uint64_t place = draw(&watcher->seed, 2)
					 ? churn->latest
					 : draw(&watcher->seed, CHURN_FILES * CHURN_BLOCKS);
		struct dn_segment_id wanted;
		size_t found =
			dn_pages_copy(&watcher->client->reader, churn->keys[place % CHURN_FILES],
				      place / CHURN_FILES * DN_BLOCK_BYTES, words, sizeof(words),
				      &wanted) /
			sizeof(*words);
		uint64_t first = words[0];

		churn->hits += found > 0;
		churn->wrong += found && first && first >> 32 != place;
		/* What it did not vouch for, it must have wiped. */
		for (size_t i = 0; i < BLOCK_WORDS; i += 64)
			churn->wrong += words[i] != (i < found ? first : 0);
		memset(words, 0, found * sizeof(*words));
		if (wanted.generation)
			client_refresh(watcher->client);
	}
	return NULL;
}

static void readers_never_see_torn_or_foreign_bytes(void **state)
{
	static const char *const paths[CHURN_FILES] = {"/a", "/b", "/c"};
	struct rig *rig = *state;
	struct dn_node *nodes[CHURN_FILES];
	struct churn churn = {0};
	struct watcher watchers[2];
	uint64_t seed = 1, words[BLOCK_WORDS];

	for (size_t i = 0; i < CHURN_FILES; i++)
		churn.keys[i] = key_of(rig->upper, nodes[i] = rig_file(rig, paths[i]));
	for (size_t i = 0; i < DN_COUNT(watchers); i++) {
		watchers[i] = (struct watcher){
			.churn = &churn,
			.seed = i,
			.client = client_create(rig->cache, i ? ALICE : DN_UID_PRIVATE)};
		assert_ok(pthread_create(&watchers[i].thread, NULL, watch, &watchers[i]));
	}
	for (uint64_t serial = 1; serial < 8000 || churn.hits < HITS_WANTED; serial++) {
		uint64_t place =
			serial % 4 ? churn.latest : draw(&seed, CHURN_FILES * CHURN_BLOCKS);
		uint64_t offset = place / CHURN_FILES * DN_BLOCK_BYTES;

		for (size_t i = 0; i < BLOCK_WORDS; i++)
			words[i] = place << 32 | serial;
		churn.latest = place;
		if (serial % 1000 == 999)
			assert_ok(truncate_path(rig->upper, paths[place % CHURN_FILES], offset));
		assert_int_equal(DN_CALL(rig->upper, write, nodes[place % CHURN_FILES], words,
					 sizeof(words), offset, user(draw(&seed, 4) ? ALICE : BOB)),
				 sizeof(words));
	}
	churn.over = true;
	for (size_t i = 0; i < DN_COUNT(watchers); i++) {
		pthread_join(watchers[i].thread, NULL);
		client_destroy(watchers[i].client);
	}
	for (size_t i = 0; i < CHURN_FILES; i++)
		DN_CALL(rig->upper, put, nodes[i]);
	assert_int_equal(churn.wrong, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(what_was_read_is_a_hit_at_any_offset_holes_included),
		RIG_TEST(truncated_bytes_do_not_come_back_for_a_client),
		RIG_TEST(a_write_reaches_only_its_own_user),
		RIG_TEST(only_world_readable_immutable_data_is_public),
		RIG_TEST(a_slot_changes_hands_only_as_a_new_segment),
		RIG_TEST(no_client_can_write_to_the_cache),
		RIG_TEST(a_reader_finds_nothing_once_its_index_is_retired),
		RIG_TEST(pages_that_a_client_keeps_hitting_outlast_a_scan),
		RIG_TEST(a_write_that_moves_some_pages_is_one_change_to_their_block),
		RIG_TEST(readers_never_see_torn_or_foreign_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
