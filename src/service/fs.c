#include "service/fs.h"

#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/thread.h"
#include "engine/events.h"
#include "engine/handover.h"
#include "engine/memory.h"
#include "libservices/ceph/ceph.h"
#include "libservices/dir/dir.h"
#include "libservices/watched.h"
#include "service/drain.h"
#include "service/holds.h"
#include "service/instance.h"
#include "service/privileges.h"
#include "service/resize.h"

enum {
	/* Less than a command waits, so that it gets the backend's own explanation. */
	CONNECT_TIMEOUT_S = 10,
	RECONNECT_PAUSE_S = 1,
	GET_TIMEOUT_MS = 3000,
};

int dn_fs_load(struct dn_service *service, uint32_t number, struct dn_fs **fs,
	       struct dn_error *error)
{
	struct dn_fs *made = calloc(1, sizeof(*made));
	int status = made ? dn_fs_record_load(&service->pool, number, &made->storage, &made->config,
					      error)
			  : dn_fail(error, -ENOMEM, "out of memory");

	if (status < 0) {
		free(made);
		return status;
	}
	made->service = service;
	made->number = number;
	made->name = made->config.name;
	*fs = made;
	return 0;
}

void dn_fs_free(struct dn_fs *fs)
{
	json_decref(fs->storage);
	free(fs);
}

/* In the keeper, from an eviction until the backend is open again. */
static struct dn_pathname eviction_name(const struct dn_fs *fs)
{
	return dn_pathname("eviction/%u", fs->number);
}

/* An eviction takes what a death would, so the next service recovers from it in the same way: it
 * settles the calls in flight, and checks that its trees are still the pool's before it writes. */
static _Noreturn void eviction_suffer(void *context)
{
	static atomic_flag leaving = ATOMIC_FLAG_INIT;
	const struct dn_fs *fs = context;

	while (atomic_flag_test_and_set(&leaving))
		pause();
	dn_event(&fs->service->pool, "eviction", "Ceph has evicted the client of service '%s'",
		 fs->name);
	/* Only the name matters. */
	dn_keeper_put(fs->service->keeper, eviction_name(fs).text, STDERR_FILENO);
	_exit(DN_EXIT_EVICTED);
}

static void eviction_conclude(const struct dn_fs *fs)
{
	if (dn_keeper_get(fs->service->keeper, eviction_name(fs).text) < 0)
		return;
	dn_event(&fs->service->pool, "reconnection", "service '%s' has a new Ceph session",
		 fs->name);
	dn_keeper_drop(fs->service->keeper, eviction_name(fs).text);
}

/* An impatient caller has a command waiting for it, which may ask for a new directory. */
static int backend_open(struct dn_fs *fs, bool patient, struct dn_error *error)
{
	const struct dn_backend_config *config = &fs->config.backend;
	const struct dn_pool_config pool = dn_resize_config(fs->service);
	const struct dn_dir_config dir = {.path = config->path};
	const struct dn_ceph_config ceph = {
		.path = config->path,
		.conf = config->conf,
		.id = config->id,
		.keyring = config->keyring,
		.fs = config->fs,
		.args = config->args,
		.session = config->session,
		.dentries_max = dn_memory_for_dentries(&pool, &fs->config),
		.create = !patient,
		.timeout_s = patient ? 0 : CONNECT_TIMEOUT_S,
		.evicted = eviction_suffer,
		.evicted_context = fs,
	};
	struct dn_layer *backend;
	int status = config->ceph ? dn_ceph_create(&ceph, &backend, error)
				  : dn_dir_create(&dir, &backend, error);

	if (status < 0)
		return status;

	struct dn_layer *bare = backend;

	fs->ceph_client = config->ceph ? dn_ceph_client_id(bare) : 0;
	if (dn_watched_wrap(&backend) < 0)
		return dn_fail(error, -ENOMEM, "out of memory");
	backend->realm = fs->number;
	dn_owner_init(&fs->owner, &(struct dn_owner_config){
					  .pool = &fs->service->pool,
					  .service = fs->name,
					  .backend = backend,
					  .bare = bare,
					  .ceph = config->ceph ? ceph : (struct dn_ceph_config){0},
					  .keeper = fs->service->keeper,
				  });
	/* Above the owner's, so that holds wait in no queue. */
	if (dn_sched_wrap(fs->service->sched, &backend) < 0)
		return dn_fail(error, -ENOMEM, "out of memory");
	fs->backend = backend;
	eviction_conclude(fs);
	return 0;
}

static int cache_open(struct dn_fs *fs, struct dn_error *error)
{
	const struct dn_pool_config pool = dn_resize_config(fs->service);
	const struct dn_cache_config config = {
		.budget_bytes = fs->config.cache_bytes,
		.writeback_age_ms = fs->config.writeback.age_ms,
		.dirty_bytes = fs->config.writeback.dirty_bytes,
		.spare_bytes = dn_memory_for_cache(&pool, &fs->config),
		.number = fs->number,
		.inherits = dn_holds_cover,
		.context = fs,
	};

	return dn_cache_open(fs->service->arena, fs->backend, &config, &fs->cache, error);
}

int dn_fs_open(struct dn_fs *fs, struct dn_error *error)
{
	int status = backend_open(fs, false, error);

	return status < 0 ? status : cache_open(fs, error);
}

void dn_fs_close(struct dn_fs *fs)
{
	if (fs->cache)
		dn_cache_destroy(fs->cache);
	if (fs->backend)
		DN_CALL(fs->backend, destroy);
	fs->cache = NULL;
	fs->backend = NULL;
}

/* Returns false, and changes nothing, if the service has been removed meanwhile. */
static bool state_set(struct dn_fs *fs, enum dn_fs_state state, const struct dn_error *trouble)
{
	DN_GUARD(&fs->service->lock);

	if (fs->disowned)
		return false;
	if (state == DN_FS_CONNECTING && strcmp(trouble->text, fs->trouble.text))
		dn_log("waiting for the backend of service '%s': %s", fs->name, trouble->text);
	fs->state = state;
	fs->trouble = *trouble;
	pthread_cond_broadcast(&fs->service->changed);
	return true;
}

void dn_fs_restart_to_reach(const struct dn_fs *fs)
{
	if (!dn_privileges_lack(&fs->config.backend))
		return;
	dn_log("restarting, to be allowed the backend of service '%s'", fs->name);
	dn_calls_drain();
	_exit(EXIT_SUCCESS);
}

/* A backend that cannot say who holds our trees is as good as out of reach. It is closed, since
 * only a new session gets the rights that a Ceph key has been given meanwhile. */
static int backend_regain(struct dn_fs *fs, bool patient, struct dn_error *error)
{
	int status = backend_open(fs, patient, error);

	if (!status && (status = dn_holds_resume(fs, error)) < 0)
		dn_fs_close(fs);
	return status;
}

static void *fs_connect(void *argument)
{
	static const struct dn_error none;
	struct dn_fs *fs = argument;
	bool patient = fs->service->restarts || !fs->needed;

	for (;; sleep(RECONNECT_PAUSE_S)) {
		struct dn_error error = {""};
		int status = fs->backend ? 0 : backend_regain(fs, patient, &error);
		bool fatal = fs->needed && (!status || !patient);

		if (!status && !state_set(fs, DN_FS_OPENING, &none))
			break;
		if (!status)
			status = cache_open(fs, &error);
		if (!status || fatal) {
			state_set(fs, status < 0 ? DN_FS_FAILED : DN_FS_RUNNING,
				  status < 0 ? &error : &none);
			return NULL;
		}
		if (!state_set(fs, DN_FS_CONNECTING, &error))
			break;
		dn_fs_restart_to_reach(fs);
	}
	dn_fs_close(fs);
	dn_fs_free(fs);
	return NULL;
}

struct dn_fs *dn_fs_find(const struct dn_service *service, const char *name)
{
	for (uint32_t number = 0; number < DN_FS_MAX; number++) {
		struct dn_fs *fs = service->filesystems[number];

		if (fs && !strcmp(fs->name, name ? name : DN_FS_DEFAULT))
			return fs;
	}
	return NULL;
}

int dn_fs_get(struct dn_service *service, const char *name, struct dn_fs **fs,
	      struct dn_error *error)
{
	uint64_t deadline_ns = dn_monotonic_ns() + GET_TIMEOUT_MS * DN_NS_PER_MS;
	const char *pool = service->pool.name;
	DN_GUARD(&service->lock);

	for (bool in_time = true;; in_time = dn_service_wait(service, deadline_ns)) {
		struct dn_fs *found = dn_fs_find(service, name);

		if (!found || found->state == DN_FS_REMOVING)
			return dn_fail(error, -ENODEV, DN_NO_SUCH_SERVICE, pool, name, pool);
		if (found->state == DN_FS_RUNNING) {
			found->users++;
			*fs = found;
			return 0;
		}
		if (!in_time)
			return dn_fail(error, -EAGAIN,
				       "service '%s' is waiting for its backend: %s", found->name,
				       *found->trouble.text ? found->trouble.text
							    : "check that it is up, and try again");
	}
}

void dn_fs_put(struct dn_service *service, struct dn_fs *fs)
{
	DN_GUARD(&service->lock);

	fs->users--;
}

int dn_fs_load_all(struct dn_service *service, struct dn_error *error)
{
	for (uint32_t number = 0; number < DN_FS_MAX; number++) {
		struct dn_fs *fs;
		int status = dn_fs_load(service, number, &fs, error);

		if (status == -ENOENT)
			continue;
		if (status < 0)
			return status;
		if (fs->config.pending && !dn_instances_find_on(service, fs->name))
			dn_fs_free(fs);
		else
			service->filesystems[number] = fs;
	}
	return 0;
}

/* The command that makes a pool is to hear of an image store that cannot be opened. */
static bool fs_is_needed(const struct dn_fs *fs)
{
	struct dn_service *service = fs->service;

	return fs->number == DN_FS_NUMBER_DEFAULT ||
	       (fs->number == DN_FS_NUMBER_IMAGES && !service->restarts) ||
	       dn_arena_has_bequest(service->arena, fs->number) ||
	       dn_instances_find_on(service, fs->name);
}

/* With the service's lock. No cache is open yet, so setting a budget aside waits for nothing. */
static int all_prepare(struct dn_service *service, struct dn_error *error)
{
	int status = 0;

	for (uint32_t number = 0; !status && number < DN_FS_MAX; number++) {
		struct dn_fs *fs = service->filesystems[number];

		if (!fs)
			continue;
		fs->needed = fs_is_needed(fs);
		if (fs->config.cache_bytes)
			status = dn_arena_set_aside(service->arena, &fs->config.cache_bytes, error);
	}
	return status;
}

static void waiting_describe(struct dn_service *service, const struct dn_fs *fs)
{
	struct dn_pathname what = dn_pathname("the backend of its service '%s'", fs->name);

	if (fs->state == DN_FS_OPENING)
		dn_error_set(&service->waiting_for, "its cache and mounts to be recovered");
	else
		dn_error_set(&service->waiting_for, *fs->trouble.text ? "%s (%s)" : "%s",
			     fs->number == DN_FS_NUMBER_DEFAULT ? "its backend" : what.text,
			     fs->trouble.text);
}

/* With the service's lock. It waits for all, so that none is left with half a session. */
static int needed_await(struct dn_service *service, struct dn_error *error)
{
	int status = 0;

	for (uint32_t number = 0; number < DN_FS_MAX; number++) {
		const struct dn_fs *fs = service->filesystems[number];

		if (!fs || !fs->needed)
			continue;
		while (fs->state != DN_FS_RUNNING && fs->state != DN_FS_FAILED) {
			waiting_describe(service, fs);
			pthread_cond_wait(&service->changed, &service->lock);
		}
		if (status < 0 || fs->state == DN_FS_RUNNING)
			continue;
		status = number == DN_FS_NUMBER_DEFAULT
				 ? dn_fail(error, -EIO, "%s", fs->trouble.text)
				 : dn_fail(error, -EIO, "cannot open the service '%s': %s",
					   fs->name, fs->trouble.text);
	}
	/* No process follows a first one that fails, to reclaim its sessions. */
	if (status < 0 && !service->restarts)
		dn_fs_stop_all(service);
	dn_error_set(&service->waiting_for, "its cache and mounts to be recovered");
	return status;
}

static int all_connect(struct dn_service *service, struct dn_error *error)
{
	DN_GUARD(&service->lock);
	int status = all_prepare(service, error);

	for (uint32_t number = 0; !status && number < DN_FS_MAX; number++) {
		struct dn_fs *fs = service->filesystems[number];

		if (fs && (status = dn_thread_start(NULL, "dn-connect", NULL, fs_connect, fs)) < 0)
			dn_error_set(error, "cannot start a thread: %s; check `ulimit -u`",
				     strerror(-status));
	}
	return status < 0 ? status : needed_await(service, error);
}

int dn_fs_start_all(struct dn_service *service, struct dn_error *error)
{
	int status = dn_arena_create(service->keeper, service->pool.config.cache_bytes,
				     &service->arena, error);

	if (!status)
		status = all_connect(service, error);
	if (status < 0)
		return status;
	service->backend = service->filesystems[DN_FS_NUMBER_DEFAULT]->backend;
	service->cache = service->filesystems[DN_FS_NUMBER_DEFAULT]->cache;
	return dn_arena_settle(service->arena, error);
}

struct dn_fs *dn_fs_get_running(struct dn_service *service, uint32_t number)
{
	DN_GUARD(&service->lock);
	struct dn_fs *fs = service->filesystems[number];

	if (!fs || fs->state != DN_FS_RUNNING)
		return NULL;
	fs->users++;
	return fs;
}

int dn_fs_drain_all(struct dn_service *service, struct dn_error *error)
{
	int status = 0;

	for (uint32_t number = 0; !status && number < DN_FS_MAX; number++) {
		struct dn_fs *fs = dn_fs_get_running(service, number);

		if (!fs)
			continue;
		status = dn_cache_drain(fs->cache);
		if (status < 0)
			dn_error_set(error,
				     "cannot write the service '%s' back: %s; mend its backend",
				     fs->name, strerror(-status));
		dn_fs_put(service, fs);
	}
	return status;
}

bool dn_fs_any_in_use(const struct dn_service *service)
{
	for (uint32_t number = 0; number < DN_FS_MAX; number++)
		if (service->filesystems[number] && service->filesystems[number]->users)
			return true;
	return false;
}

/* The arena stays, as a thread may be opening or closing a cache in it. */
void dn_fs_stop_all(struct dn_service *service)
{
	for (uint32_t number = DN_FS_MAX; number-- > 0;) {
		struct dn_fs *fs = service->filesystems[number];

		if (fs && fs->state == DN_FS_RUNNING) {
			fs->state = DN_FS_REMOVING;
			dn_fs_close(fs);
		}
	}
}
