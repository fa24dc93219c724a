/* How a pool's --memory is spent.
 *
 * The cache takes its budget. Of the rest, a fixed part pays for the process and its Ceph clients,
 * and half of what remains is the services' to spare: for transfers in flight, and for remembering
 * files and names. The other half is left to the programs, and to the buffers that their calls
 * fill.
 */
#pragma once

#include "engine/fs_record.h"

#define DN_CACHE_DEFAULT_BYTES ((uint64_t)256 << 20) /* without a --memory */
#define DN_POOL_MEMORY_MIN_BYTES ((uint64_t)64 << 20)
#define DN_FS_MEMORY_MIN_BYTES (2 * DN_CACHE_MIN_BYTES)

/* These give 0 where there is no limit. */
uint64_t dn_memory_for_file_table(const struct dn_pool_config *pool);
/* For one of the first two services, it is what it has while no other has been added. */
uint64_t dn_memory_for_cache(const struct dn_pool_config *pool, const struct dn_fs_config *fs);
/* How many names the service's Ceph client may remember. */
unsigned dn_memory_for_dentries(const struct dn_pool_config *pool, const struct dn_fs_config *fs);

/* Refuses a service that the pool has no memory for, beside so many added Ceph clients. */
int dn_memory_check(const struct dn_pool_config *pool, const struct dn_fs_config *fs,
		    unsigned ceph_clients, struct dn_error *error);
