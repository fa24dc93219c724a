#include "engine/pool.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "engine/units.h"
#include "engine/wait.h"

#define LOCK_PAUSE_MS 10

struct dn_pathname dn_pool_state_file(const struct dn_pool *pool, const char *file)
{
	return dn_pathname("%s/pools/%s%s%s", pool->places.state.text, pool->name, *file ? "/" : "",
			   file);
}

struct dn_pathname dn_pool_runtime_file(const struct dn_pool *pool, const char *file)
{
	return dn_pathname("%s/%s%s%s", pool->places.runtime.text, pool->name, *file ? "/" : "",
			   file);
}

int dn_pool_locate(struct dn_pool *pool, const char *name, struct dn_error *error)
{
	*pool = (struct dn_pool){.name = name, .lock = -1};
	if (!dn_name_valid(name))
		return dn_fail(error, -EINVAL, DN_BAD_POOL_NAME, name, DN_NAME_MAX);
	return dn_places_find(&pool->places, error);
}

static int pool_missing(const struct dn_pool *pool, struct dn_error *error)
{
	return dn_fail(error, -ENOENT,
		       "there is no pool '%s' in %s; see `danaus pool list`, or create it",
		       pool->name, pool->places.state.text);
}

void dn_pool_set_backend(struct dn_pool_config *config, const struct dn_backend_config *backend)
{
	struct dn_backend_config images = config->images.ceph ? *backend : config->images;

	config->backend = *backend;
	images.ceph = config->images.ceph;
	images.path = config->images.path;
	images.session = NULL;
	config->images = images;
}

/* Pools of the first version have none of these. */
static int options_parse(json_t *json, struct dn_pool_config *config, json_error_t *problem)
{
	json_int_t dirty_bytes = 0, passthrough_bytes = DN_PASSTHROUGH_DEFAULT_BYTES;
	int age_ms = 0, hang_timeout_s = DN_HANG_TIMEOUT_DEFAULT_S, share_cpus = 0, images_ceph = 0;
	int pin_threads = 0;

	if (json_unpack_ex(json, problem, 0, "{s?I, s?i, s?I, s?i, s?b, s?b, s?{sb, ss}}",
			   "dirty_bytes", &dirty_bytes, "writeback_age_ms", &age_ms,
			   "passthrough_bytes", &passthrough_bytes, "hang_timeout_s",
			   &hang_timeout_s, "share_cpus", &share_cpus, "pin_threads", &pin_threads,
			   "images", "ceph", &images_ceph, "path", &config->images.path) < 0)
		return -EBADMSG;
	config->writeback = (struct dn_writeback_config){(uint64_t)dirty_bytes, (unsigned)age_ms};
	config->passthrough_bytes = (uint64_t)passthrough_bytes;
	config->hang_timeout_s = (unsigned)hang_timeout_s;
	config->share_cpus = share_cpus;
	config->pin_threads = pin_threads;
	config->images.ceph = images_ceph;
	return 0;
}

static int ceilings_parse(json_t *json, struct dn_pool_config *config, json_error_t *problem)
{
	json_int_t max_cache_bytes = 0;

	if (json_unpack_ex(json, problem, 0, "{s?s, s?I}", "max_cpus", &config->max_cpus,
			   "max_cache_bytes", &max_cache_bytes) < 0)
		return -EBADMSG;
	config->max_cache_bytes = (uint64_t)max_cache_bytes;
	return 0;
}

static json_t *size_or_null(uint64_t bytes)
{
	return bytes ? json_integer((json_int_t)bytes) : NULL;
}

int dn_pool_load(struct dn_pool *pool, struct dn_error *error)
{
	struct dn_pathname path = dn_pool_state_file(pool, DN_POOL_CONFIG);
	struct dn_pool_config config = {0};
	struct dn_backend_config backend;
	json_int_t memory_bytes, cache_bytes;
	json_t *backend_json;
	int private_ipc;
	json_error_t problem;
	int status = dn_store_read(path.text, &pool->storage, error);

	if (status < 0)
		return status == -ENOENT ? pool_missing(pool, error) : status;
	if (json_unpack_ex(pool->storage, &problem, 0, "{s?s, sI, sI, sb, s{s?s, s?s}, so}", "cpus",
			   &config.cpus, "memory_bytes", &memory_bytes, "cache_bytes", &cache_bytes,
			   "private_ipc", &private_ipc, "cgroups", "cpuset",
			   &config.cgroups[DN_LIMIT_CPUS], "memory",
			   &config.cgroups[DN_LIMIT_MEMORY], "backend", &backend_json) < 0 ||
	    options_parse(pool->storage, &config, &problem) < 0 ||
	    ceilings_parse(pool->storage, &config, &problem) < 0)
		return dn_store_damaged(path.text, problem.text, error);
	if (dn_backend_parse(backend_json, &backend) < 0)
		return dn_store_damaged(path.text, "it describes no backend", error);
	if (dn_sched_config_parse(pool->storage, &config.sched) < 0)
		return dn_store_damaged(path.text, "its scheduler or a limit makes no sense",
					error);
	config.memory_bytes = (uint64_t)memory_bytes;
	config.cache_bytes = (uint64_t)cache_bytes;
	config.private_ipc = private_ipc;
	dn_pool_set_backend(&config, &backend);
	pool->config = config;
	return 0;
}

static json_t *options_to_json(const struct dn_pool_config *config)
{
	const struct dn_backend_config *images = &config->images;

	return json_pack(
		"{sI, si, sI, si, sb, sb, so*, si}", "dirty_bytes",
		(json_int_t)config->writeback.dirty_bytes, "writeback_age_ms",
		config->writeback.age_ms, "passthrough_bytes",
		(json_int_t)config->passthrough_bytes, "hang_timeout_s", config->hang_timeout_s,
		"share_cpus", config->share_cpus, "pin_threads", config->pin_threads, "images",
		images->path ? json_pack("{sb, ss}", "ceph", images->ceph, "path", images->path)
			     : NULL,
		"version", images->path ? 2 : 1);
}

int dn_pool_save(const struct dn_pool *pool, struct dn_error *error)
{
	const struct dn_pool_config *config = &pool->config;
	json_t *cgroups = json_pack("{ss*, ss*}", "cpuset", config->cgroups[DN_LIMIT_CPUS],
				    "memory", config->cgroups[DN_LIMIT_MEMORY]);
	json_auto_t *json = json_pack(
		"{ss*, ss*, so*, sI, sI, sb, so, so}", "cpus", config->cpus, "max_cpus",
		config->max_cpus, "max_cache_bytes", size_or_null(config->max_cache_bytes),
		"memory_bytes", (json_int_t)config->memory_bytes, "cache_bytes",
		(json_int_t)config->cache_bytes, "private_ipc", config->private_ipc, "cgroups",
		cgroups, "backend", dn_backend_to_json(&config->backend));
	bool whole = !json_object_update_new(
		json, dn_sched_config_add(options_to_json(config), &config->sched));

	return dn_store_write(dn_pool_state_file(pool, DN_POOL_CONFIG).text,
			      whole ? json_incref(json) : NULL, error);
}

static int entry_is_pool(const struct dirent *entry)
{
	return dn_name_valid(entry->d_name);
}

int dn_pools_list(json_t **names, struct dn_error *error)
{
	struct dn_places places;
	struct dirent **entries = NULL;
	int status = dn_places_find(&places, error);

	if (status < 0)
		return status;

	struct dn_pathname dir = dn_pathname("%s/pools", places.state.text);
	int count = scandir(dir.text, &entries, entry_is_pool, alphasort);

	if (count < 0 && errno != ENOENT)
		return dn_fail(error, -errno, "cannot read %s: %m; check $%s", dir.text,
			       DN_STATE_VARIABLE);
	*names = json_array();
	for (int i = 0; i < count; i++) {
		json_array_append_new(*names, json_string(entries[i]->d_name));
		free(entries[i]);
	}
	free(entries);
	return 0;
}

int dn_pool_open(struct dn_pool *pool, const char *name, struct dn_error *error)
{
	int status = dn_pool_locate(pool, name, error);

	return status < 0 ? status : dn_pool_load(pool, error);
}

void dn_pool_close(struct dn_pool *pool)
{
	json_decref(pool->storage);
	pool->storage = NULL;
	dn_close_at(&pool->lock);
}

int dn_pool_lock(struct dn_pool *pool, int kind, int timeout_ms, struct dn_error *error)
{
	struct dn_pathname path = dn_pool_state_file(pool, "");
	dn_autoclose int dir = open(path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct stat info;

	if (dir < 0 && errno == ENOENT)
		return pool_missing(pool, error);
	if (dir < 0)
		return dn_fail(error, -errno, "cannot open %s: %m; run this as the pool's owner",
			       path.text);
	for (int waited_ms = 0; flock(dir, kind | LOCK_NB) < 0; waited_ms += LOCK_PAUSE_MS) {
		if (errno != EWOULDBLOCK)
			return dn_fail(error, -errno,
				       "cannot lock %s: %m; set $%s to a local directory",
				       path.text, DN_STATE_VARIABLE);
		if (waited_ms >= timeout_ms)
			return dn_fail(error, -EBUSY,
				       "another command is working on pool '%s'; try again when it "
				       "has finished",
				       pool->name);
		if (dn_wait_readable(-1, LOCK_PAUSE_MS) == -EINTR)
			return dn_fail(error, -EINTR, "interrupted");
	}
	/* The command that we waited for may have destroyed the pool. */
	if (fstat(dir, &info) < 0 || !info.st_nlink)
		return pool_missing(pool, error);
	pool->lock = dn_take_fd(&dir);
	return 0;
}

static pid_t lock_holder(const char *path)
{
	struct flock lock = {.l_type = F_WRLCK};
	dn_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || fcntl(fd, F_GETLK, &lock) < 0 || lock.l_type == F_UNLCK)
		return 0;
	return lock.l_pid > 0 ? lock.l_pid : -1;
}

pid_t dn_pool_supervisor(const struct dn_pool *pool)
{
	return lock_holder(dn_pool_runtime_file(pool, DN_POOL_SUPERVISOR_LOCK).text)
		       ?: lock_holder(dn_pool_state_file(pool, DN_POOL_SUPERVISOR_LOCK).text);
}

int dn_pool_stopped(const struct dn_pool *pool, struct dn_error *error)
{
	return dn_fail(error, -ESRCH,
		       "pool '%s' is not running (its log is %s); run `danaus pool start %s`, or "
		       "clear it with `danaus pool destroy`, which keeps its data",
		       pool->name, dn_pool_state_file(pool, DN_POOL_LOG).text, pool->name);
}

int dn_pool_supervisor_open(const struct dn_pool *pool, struct dn_error *error)
{
	pid_t pid = dn_pool_supervisor(pool);

	if (pid < 0)
		return dn_fail(error, -EXDEV,
			       "pool '%s' runs in another PID namespace; run this command there",
			       pool->name);

	dn_autoclose int process = pid ? pidfd_open(pid, 0) : -1;

	if (pid && process < 0 && errno != ESRCH)
		return dn_fail(error, -errno, "cannot open process %d: %m; Danaus needs Linux 5.9",
			       pid);
	/* Asked again, in case the pid has passed to another process meanwhile. */
	if (process < 0 || dn_pool_supervisor(pool) != pid)
		return dn_pool_stopped(pool, error);
	return dn_take_fd(&process);
}

json_t *dn_pool_describe(const struct dn_pool *pool)
{
	const struct dn_pool_config *config = &pool->config;

	json_t *json =
		json_pack("{ss, ss, so, so?, ss?, so?, sI, sI, si, sb, ss}", "name", pool->name,
			  "state", dn_pool_supervisor(pool) ? "running" : "stopped", "backend",
			  dn_backend_describe(&config->backend), "images",
			  config->images.path ? dn_backend_describe(&config->images) : NULL, "cpus",
			  config->cpus, "memory_bytes", size_or_null(config->memory_bytes),
			  "cache_bytes", (json_int_t)config->cache_bytes, "passthrough_bytes",
			  (json_int_t)config->passthrough_bytes, "hang_timeout_s",
			  config->hang_timeout_s, "pin_threads", config->pin_threads, "ipc",
			  config->private_ipc ? "private" : "host");

	json_object_update_new(json,
			       json_pack("{ss*, so*}", "max_cpus", config->max_cpus,
					 "max_cache_bytes", size_or_null(config->max_cache_bytes)));
	return dn_sched_config_describe(json, &config->sched);
}
