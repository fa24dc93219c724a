#include "rig.h"

#include <sys/mman.h>
#include <unistd.h>

static struct rig *rig_configure(struct dn_layer *disk, struct dn_cache_config config)
{
	struct rig *rig = calloc(1, sizeof(*rig));
	struct dn_error error;

	assert_non_null(rig);
	rig->disk = disk;
	rig->backend = faulty_create(disk);
	rig->keeper = config.keeper;
	if (dn_cache_create(rig->backend, &config, &rig->cache, &error) < 0)
		fail_msg("%s", error.text);
	rig->upper = layer_let_names_wait(rig_branch(rig, "/upper", DN_EXCLUSIVE));
	return rig;
}

struct rig *rig_create_on(struct dn_layer *disk, struct dn_keeper *keeper, uint64_t budget_bytes,
			  unsigned age_ms)
{
	return rig_configure(disk, (struct dn_cache_config){.budget_bytes = budget_bytes,
							    .writeback_age_ms = age_ms,
							    .keeper = keeper});
}

static struct rig *deferring_create(unsigned age_ms, uint64_t spare_bytes)
{
	char *path = scratch_create();
	struct rig *rig = rig_configure(layer_draw_inos(scratch_layer(path)),
					(struct dn_cache_config){.budget_bytes = DN_CACHE_MIN_BYTES,
								 .writeback_age_ms = age_ms,
								 .keeper = dn_keeper_create(-1),
								 .spare_bytes = spare_bytes});

	rig->path = path;
	return rig;
}

struct rig *rig_create_deferring(unsigned age_ms)
{
	return deferring_create(age_ms, 0);
}

struct rig *rig_create_sparing(void)
{
	return deferring_create(RIG_NEVER_MS, 1);
}

struct rig *rig_create(uint64_t budget_bytes, unsigned age_ms)
{
	char *path = scratch_create();
	struct rig *rig =
		rig_create_on(scratch_layer(path), dn_keeper_create(-1), budget_bytes, age_ms);

	rig->path = path;
	return rig;
}

void rig_destroy(struct rig *rig)
{
	DN_CALL(rig->upper, destroy);
	assert_int_equal(rig_stats(rig).used_bytes, 0);
	assert_int_equal(rig_stats(rig).dirty_bytes, 0);
	dn_cache_destroy(rig->cache);
	assert_int_equal(faulty_references(rig->backend), 0);
	assert_int_equal(dn_keeper_get(rig->keeper, "cache/ledger"), -ENOENT);
	dn_keeper_destroy(rig->keeper);
	DN_CALL(rig->backend, destroy);
	DN_CALL(rig->disk, destroy);
	if (rig->path)
		scratch_remove(rig->path);
	free(rig);
}

struct dn_layer *rig_branch(struct rig *rig, const char *path, enum dn_consistency mode)
{
	struct dn_layer *branch = NULL;
	struct dn_error error;

	if (dn_cache_branch_open(rig->cache, path, mode, true, &branch, &error) < 0)
		fail_msg("%s", error.text);
	return branch;
}

struct dn_cache_stats rig_stats(struct rig *rig)
{
	struct dn_cache_stats stats;

	dn_cache_get_stats(rig->cache, &stats);
	return stats;
}

struct dn_node *rig_file(struct rig *rig, const char *path)
{
	assert_ok(mknod_path(rig->upper, path, S_IFREG | 0644));
	return node_at(rig->upper, path);
}

void rig_await_clean(struct rig *rig)
{
	while (rig_stats(rig).dirty_bytes)
		usleep(1000);
}

int rig_setup(void **state)
{
	*state = rig_create(DN_CACHE_MIN_BYTES, RIG_NEVER_MS);
	return 0;
}

int rig_teardown(void **state)
{
	rig_destroy(*state);
	return 0;
}

struct client *client_create(struct dn_cache *cache, uint32_t uid)
{
	struct client *client = calloc(1, sizeof(*client));

	assert_non_null(client);
	assert_ok(dn_region_open(&client->index, dn_cache_index_fd(cache), DN_REGION_PUBLISHED));

	const struct dn_page_index *index = client->index.base;

	client->cache = cache;
	client->uid = uid;
	client->data_size = index->segment_slots * index->segment_bytes;
	client->reader.index = index;
	client->reader.hints = client->hints;
	client->reader.data =
		mmap(NULL, client->data_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_true(client->reader.data != MAP_FAILED);
	dn_pages_init(&client->reader);
	assert_ok(dn_cache_hints_add(cache, client->hints));
	return client;
}

void client_destroy(struct client *client)
{
	dn_cache_hints_remove(client->cache, client->hints);
	munmap((void *)client->reader.data, client->data_size);
	dn_region_close(&client->index);
	free(client);
}

bool client_refresh(struct client *client)
{
	struct dn_page_reader *reader = &client->reader;
	struct dn_segment_id ids[DN_SEGMENTS_MAX];
	int fds[DN_SEGMENTS_MAX];
	size_t size = reader->index->segment_bytes;
	size_t count =
		dn_cache_lend_segments(client->cache, client->uid, 0, ids, fds, DN_COUNT(ids));
	bool any = false;

	for (size_t i = 0; i < count; i++) {
		if (reader->mapped[ids[i].slot] != ids[i].generation) {
			reader->mapped[ids[i].slot] = 0;
			if (mmap((char *)reader->data + ids[i].slot * size, size, PROT_READ,
				 MAP_SHARED | MAP_FIXED, fds[i], 0) == MAP_FAILED)
				abort();
			reader->mapped[ids[i].slot] = ids[i].generation;
			any = true;
		}
		close(fds[i]);
	}
	return any;
}

size_t client_copy(struct client *client, uint64_t key, uint64_t offset, void *buffer, size_t size)
{
	struct dn_segment_id wanted;
	size_t found;

	do
		found = dn_pages_copy(&client->reader, key, offset, buffer, size, &wanted);
	while (wanted.generation && client_refresh(client));
	return found;
}

bool client_can_see(struct client *client, const void *bytes, size_t size)
{
	client_refresh(client);
	return memmem(client->reader.data, client->data_size, bytes, size) ||
	       memmem(client->index.base, client->index.size, bytes, size);
}

uint64_t key_of(struct dn_layer *layer, struct dn_node *node)
{
	struct dn_source source;

	DN_CALL(layer, locate, node, 0, &source);
	return source.key;
}
