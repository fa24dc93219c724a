#include "engine/memory.h"

#include <errno.h>

#include "engine/units.h"

#define CLIENT_BYTES (4 * DN_MIB)   /* an idle libcephfs, with its threads */
#define PROCESS_BYTES (16 * DN_MIB) /* with one of those, and one identity's view */

enum {
	DENTRY_BYTES = 3 << 10, /* with its inode */
	DENTRIES_MIN = 128,
	DENTRIES_DEFAULT = 16384,
};

static uint64_t pool_spare(const struct dn_pool_config *pool)
{
	uint64_t fixed = pool->cache_bytes + PROCESS_BYTES + (pool->images.ceph ? CLIENT_BYTES : 0);

	/* A pool of an earlier version may have less. */
	return pool->memory_bytes ? (dn_max(pool->memory_bytes, fixed + DN_MIB) - fixed) / 2 : 0;
}

uint64_t dn_memory_for_file_table(const struct dn_pool_config *pool)
{
	return pool_spare(pool) / 4;
}

/* The pool's goes to its services as its cache does. */
static uint64_t fs_spare(const struct dn_pool_config *pool, const struct dn_fs_config *fs)
{
	uint64_t all = pool_spare(pool) - dn_memory_for_file_table(pool);

	if (!fs->cache_bytes)
		return pool->images.path ? all / 2 : all;

	uint64_t part = (uint64_t)((__uint128_t)all * fs->cache_bytes / pool->cache_bytes);
	uint64_t own = (fs->memory_bytes - fs->cache_bytes - CLIENT_BYTES) / 2;

	return fs->memory_bytes && (!part || own < part) ? own : part;
}

uint64_t dn_memory_for_cache(const struct dn_pool_config *pool, const struct dn_fs_config *fs)
{
	uint64_t spare = fs_spare(pool, fs);

	return fs->backend.ceph ? spare - spare / 8 : spare;
}

unsigned dn_memory_for_dentries(const struct dn_pool_config *pool, const struct dn_fs_config *fs)
{
	uint64_t spare = fs_spare(pool, fs), count = spare / 8 / DENTRY_BYTES;

	return spare && count < DENTRIES_DEFAULT ? dn_max(count, DENTRIES_MIN) : 0;
}

int dn_memory_check(const struct dn_pool_config *pool, const struct dn_fs_config *fs,
		    unsigned ceph_clients, struct dn_error *error)
{
	if (!pool->memory_bytes)
		return 0;
	if (fs->memory_bytes > pool->memory_bytes)
		return dn_fail(error, -ENOSPC, "the whole pool has %s of memory; ask for less",
			       dn_size_format(pool->memory_bytes).text);
	/* They come out of the programs' part. */
	if (fs->backend.ceph && (ceph_clients + 1) * CLIENT_BYTES > pool_spare(pool) / 2)
		return dn_fail(error, -ENOSPC,
			       "the pool's memory of %s has no room for another Ceph client; "
			       "remove a service, or give the pool a larger --memory",
			       dn_size_format(pool->memory_bytes).text);
	return 0;
}
