#include "engine/fs_record.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "engine/units.h"

static json_t *config_to_json(const struct dn_fs_config *config)
{
	return json_pack("{ss, sb, so, sI, sI, sI, sI}", "name", config->name, "pending",
			 config->pending, "backend", dn_backend_to_json(&config->backend),
			 "memory_bytes", (json_int_t)config->memory_bytes, "cache_bytes",
			 (json_int_t)config->cache_bytes, "dirty_bytes",
			 (json_int_t)config->writeback.dirty_bytes, "writeback_age_ms",
			 (json_int_t)config->writeback.age_ms);
}

static int config_parse(json_t *json, struct dn_fs_config *config)
{
	json_int_t memory_bytes, cache_bytes, dirty_bytes, age_ms;
	json_t *backend;
	int pending;

	if (json_unpack(json, "{ss, sb, so, sI, sI, sI, sI}", "name", &config->name, "pending",
			&pending, "backend", &backend, "memory_bytes", &memory_bytes, "cache_bytes",
			&cache_bytes, "dirty_bytes", &dirty_bytes, "writeback_age_ms",
			&age_ms) < 0 ||
	    !dn_name_valid(config->name))
		return -EBADMSG;
	config->pending = pending;
	config->memory_bytes = (uint64_t)memory_bytes;
	config->cache_bytes = (uint64_t)cache_bytes;
	config->writeback = (struct dn_writeback_config){(uint64_t)dirty_bytes, (unsigned)age_ms};
	return dn_backend_parse(backend, &config->backend);
}

static struct dn_pathname record_file(const struct dn_pool *pool, uint32_t number)
{
	return dn_pathname("%s/%u.json", dn_pool_state_file(pool, DN_POOL_SERVICES).text, number);
}

int dn_fs_record_save(const struct dn_pool *pool, uint32_t number,
		      const struct dn_fs_config *config, struct dn_error *error)
{
	/* If this fails so does the write, which explains. */
	dn_pathname_make_dirs(dn_pool_state_file(pool, DN_POOL_SERVICES).text, 0700);
	return dn_store_write(record_file(pool, number).text, config_to_json(config), error);
}

void dn_fs_record_delete(const struct dn_pool *pool, uint32_t number)
{
	unlink(record_file(pool, number).text);
}

static json_t *default_describe(const struct dn_pool *pool)
{
	const struct dn_fs_config config = {.name = DN_FS_DEFAULT,
					    .backend = pool->config.backend,
					    .writeback = pool->config.writeback};

	return config_to_json(&config);
}

/* Its dirty pages lie in the default service's share, of which that may dirty half. */
static json_t *images_describe(const struct dn_pool *pool)
{
	struct dn_pathname session = dn_pathname("%s-images", pool->config.backend.session ?: "");
	struct dn_fs_config config = {.name = DN_FS_IMAGES,
				      .backend = pool->config.images,
				      .writeback.dirty_bytes = DN_CACHE_MIN_BYTES / 4};

	config.backend.session = pool->config.backend.session ? session.text : NULL;
	return config_to_json(&config);
}

int dn_fs_record_load(const struct dn_pool *pool, uint32_t number, json_t **json,
		      struct dn_fs_config *config, struct dn_error *error)
{
	struct dn_pathname path = record_file(pool, number);
	json_auto_t *read = NULL;
	int status = 0;

	if (number == DN_FS_NUMBER_DEFAULT)
		read = default_describe(pool);
	else if (number != DN_FS_NUMBER_IMAGES)
		status = dn_store_read(path.text, &read, error);
	else if (pool->config.images.path)
		read = images_describe(pool);
	else
		status = -ENOENT;
	if (status < 0)
		return status;
	if (config_parse(read, config) < 0 || (number >= DN_FS_NUMBER_FIRST_ADDED &&
					       !(config->cache_bytes && config->backend.session)))
		return dn_store_damaged(path.text, "it describes no service", error);
	*json = json_incref(read);
	return 0;
}

const char *dn_pool_images_service(const struct dn_pool *pool)
{
	return pool->config.images.path ? DN_FS_IMAGES : NULL;
}
