/* Creating a pool: its files, its cgroups and its daemons, or none of them. */
#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/util.h"
#include "engine/ceph_session.h"
#include "engine/engine.h"
#include "engine/events.h"
#include "engine/reserve.h"

/* The strings that the engine adds to a config. */
struct choices {
	char session[DN_TOKEN_BYTES];
	struct dn_pathname backend;
};

static int dirs_make(const char *path, mode_t mode, const char *variable, struct dn_error *error)
{
	int status = dn_pathname_make_dirs(path, mode);

	if (status < 0)
		return dn_fail(error, status,
			       "cannot make %s: %s; set $%s to a directory that you may write",
			       path, strerror(-status), variable);
	return 0;
}

/* One that cannot be listed is left for making the pool's directory to explain. */
static int room_check(struct dn_error *error)
{
	json_auto_t *names = NULL;

	if (dn_pools_list(&names, NULL) < 0 || json_array_size(names) < DN_POOLS_MAX)
		return 0;
	return dn_fail(error, -EMFILE,
		       "there are %d pools, which is the most; destroy one, or use another $%s",
		       DN_POOLS_MAX, DN_STATE_VARIABLE);
}

/* Takes the name, under the pool's lock. */
static int name_claim(struct dn_pool *pool, struct dn_error *error)
{
	int status;

	do {
		status = dirs_make(dn_pool_state_file(pool, "").text, 0700, DN_STATE_VARIABLE,
				   error);
		if (status < 0)
			return status;
		status = dn_pool_lock(pool, LOCK_EX, DN_ANSWER_TIMEOUT_MS, error);
	} while (status == -ENOENT);
	if (status < 0)
		return status;
	if (!access(dn_pool_state_file(pool, DN_POOL_CONFIG).text, F_OK))
		return dn_fail(
			error, -EEXIST,
			"pool '%s' already exists%s; choose another name, or run `danaus pool "
			"destroy %s` first",
			pool->name,
			dn_pool_supervisor(pool) ? ""
						 : ", but is not running (see `danaus pool start`)",
			pool->name);
	if (!dn_pool_supervisor(pool))
		return 0;
	rmdir(dn_pool_state_file(pool, "").text);
	return dn_fail(error, -EEXIST,
		       "a pool '%s' of another state directory is running in %s; choose another "
		       "name, or another $%s",
		       pool->name, pool->places.runtime.text, DN_RUNTIME_VARIABLE);
}

int dn_pool_make_dirs(const struct dn_pool *pool, struct dn_error *error)
{
	int status = dirs_make(dn_pool_state_file(pool, DN_POOL_MOUNTS).text, 0700,
			       DN_STATE_VARIABLE, error);

	if (!status)
		status = dirs_make(dn_pool_state_file(pool, DN_POOL_NOTES).text, 0700,
				   DN_STATE_VARIABLE, error);
	if (!status)
		status = dirs_make(dn_pool_runtime_file(pool, "").text, 0755, DN_RUNTIME_VARIABLE,
				   error);
	return status;
}

static int pool_build(struct dn_pool *pool, struct dn_error *error)
{
	const struct dn_backend_config backends[] = {pool->config.backend, pool->config.images};
	int made[DN_COUNT(backends)] = {0}, status = dn_pool_save_new(pool, error);

	if (!status)
		status = dn_pool_make_dirs(pool, error);
	if (!status)
		status = dn_pool_reserve(pool, error);
	for (size_t i = 0; status >= 0 && i < DN_COUNT(backends); i++)
		status = made[i] = dn_backend_make_dir(&backends[i], error);
	if (status >= 0)
		status = dn_pool_launch(pool, error);
	for (size_t i = DN_COUNT(backends); status < 0 && i-- > 0;)
		if (made[i] > 0)
			rmdir(backends[i].path);
	return status;
}

static int backend_choose(struct dn_pool *pool, struct choices *choices, struct dn_error *error)
{
	struct dn_pathname data = dn_pathname("%s/data", pool->places.state.text);

	if (pool->config.backend.ceph || pool->config.images.ceph) {
		dn_ceph_session_choose(pool, NULL, &pool->config.backend, choices->session);
		pool->config.backend.session = choices->session;
	}
	if (pool->config.backend.path)
		return 0;
	choices->backend = dn_pathname("%s/%s", data.text, pool->name);
	pool->config.backend.path = choices->backend.text;
	/* Closed to others: tenants keep set-id programs and devices in there. */
	return dirs_make(data.text, 0700, DN_STATE_VARIABLE, error);
}

int dn_pool_create(struct dn_pool *pool, const char *cgroup_parent, struct dn_error *error)
{
	const struct dn_pool_config asked = pool->config;
	struct choices choices;
	int status = dn_pool_take_cpus(pool, error);

	if (!dn_store_accepts(pool->places.state.text) ||
	    !dn_store_accepts(pool->places.runtime.text))
		return dn_fail(error, -EILSEQ, "$%s and $%s must be UTF-8; rename the directory",
			       DN_STATE_VARIABLE, DN_RUNTIME_VARIABLE);
	if (!status)
		status = room_check(error) ?: dn_pool_choose_cgroups(pool, cgroup_parent, error);
	if (!status)
		status = backend_choose(pool, &choices, error);
	if (!status)
		status = name_claim(pool, error);
	if (!status) {
		status = pool_build(pool, error);
		if (status < 0)
			dn_pool_erase(pool, NULL);
	}
	if (!status) {
		if (pool->config.backend.session)
			dn_ceph_session_settle(pool, NULL);
		dn_event(pool, "pool-create", "created the pool, on %s:%s",
			 pool->config.backend.ceph ? "ceph" : "dir", pool->config.backend.path);
	}
	pool->config = asked;
	return status;
}
