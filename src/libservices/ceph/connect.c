/* Mounting, and explaining why it failed.
 *
 * Several of libcephfs's steps wait without limit and cannot be interrupted. So a thread of its own
 * takes them, and notes whom it is waiting for. If the caller gives up, that thread cleans up.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/thread.h"
#include "libservices/ceph/internal.h"
#include "libservices/path.h"

enum stage {
	AWAITING_MONITORS,
	AWAITING_MDS,
};

struct attempt {
	struct dn_ceph_config config; /* its strings are ours */
	char path[PATH_MAX];
	struct cfs_layer *cfs; /* for a callback, which comes only once files have been used */
	_Atomic enum stage stage;

	pthread_mutex_t lock; /* guards the rest; whoever comes second frees the attempt */
	pthread_cond_t finished;
	bool done;
	bool abandoned;
	int status;
	struct ceph_mount_info *mount;
	struct dn_error error;
};

static const char *conf_name(const struct dn_ceph_config *config)
{
	return config->conf ? config->conf : "ceph.conf";
}

static int explain_silence(struct attempt *attempt, struct dn_error *error)
{
	if (attempt->stage == AWAITING_MONITORS)
		return dn_fail(
			error, -ETIMEDOUT,
			"no Ceph monitor answers; check that the cluster is running, and that "
			"'mon host' in %s has addresses that this host can reach",
			conf_name(&attempt->config));
	return dn_fail(error, -ETIMEDOUT,
		       "the Ceph monitors answer, but no metadata server has within %u s; check "
		       "with 'ceph fs status' that one is active",
		       attempt->config.timeout_s);
}

static int explain_init(struct attempt *attempt, int status, struct dn_error *error)
{
	const char *id = attempt->config.id;

	if (status == -ETIMEDOUT)
		return explain_silence(attempt, error);
	if (status == -EACCES || status == -EPERM)
		return dn_fail(
			error, -EACCES,
			"the Ceph cluster rejects client.%s: the key is wrong, or it has no such "
			"client; compare the keyring with 'ceph auth get client.%s'",
			id, id);
	/* Codes from 1000 up are libcephfs's own. */
	return dn_fail(error, status > -1000 ? status : -EIO,
		       "cannot join the Ceph cluster as client.%s: %s; check the key's format, and "
		       "'mon host' in %s",
		       id, strerror(-status), conf_name(&attempt->config));
}

/* The default callback misreads its argument once any are registered. */
static mode_t no_umask(void *handle)
{
	(void)handle;
	return 0;
}

static int client_start(struct attempt *attempt, struct ceph_mount_info **mount,
			struct dn_error *error)
{
	int status = cfs_client_prepare(&attempt->config, mount, error);

	if (status)
		return status;
	attempt->stage = AWAITING_MONITORS;
	status = ceph_init(*mount);
	if (status) {
		ceph_release(*mount);
		return explain_init(attempt, status, error);
	}
	attempt->stage = AWAITING_MDS;
	ceph_ll_register_callbacks(
		*mount, &(struct ceph_client_callback_args){.handle = attempt->cfs,
							    .ino_cb = cfs_session_suspect,
							    .umask_cb = no_umask});
	return 0;
}

/* It comes before the mount, which would wait for the caps of the dead session. */
static int session_reclaim(struct ceph_mount_info *mount, const char *session)
{
	int status = ceph_start_reclaim(mount, session, CEPH_RECLAIM_RESET);

	if (status && status != -ENOENT)
		return status;
	ceph_finish_reclaim(mount);
	ceph_set_uuid(mount, session);
	return 0;
}

static bool is_denial(int status)
{
	return status == -EACCES || status == -EPERM;
}

static int explain_mount(struct attempt *attempt, int status, struct dn_error *error)
{
	const char *id = attempt->config.id, *path = attempt->path;

	if (status == -ETIMEDOUT)
		return explain_silence(attempt, error);
	if (is_denial(status))
		return dn_fail(
			error, -EACCES,
			"the key of client.%s may not use %s in CephFS; choose a path that "
			"'ceph auth get client.%s' allows, or grant it with 'ceph fs authorize'",
			id, path, id);
	if (status == -ENOTDIR)
		return dn_fail(error, status,
			       "%s in CephFS is not a directory; name one, without symbolic links",
			       path);
	return dn_fail(error, status, "cannot mount %s of CephFS: %s; check 'ceph status'", path,
		       strerror(-status));
}

static int root_check(struct ceph_mount_info *mount)
{
	struct ceph_statx info;
	int status = ceph_statx(mount, "/", &info, CEPH_STATX_INO, AT_SYMLINK_NOFOLLOW);

	return status || S_ISDIR(info.stx_mode) ? status : -ENOTDIR;
}

/* A failed mount leaves a client unusable, so each try has a new one. */
static int mount_try(struct attempt *attempt, const char *path, const char *session,
		     struct ceph_mount_info **mount, struct dn_error *error)
{
	int status = client_start(attempt, mount, error);

	if (status)
		return status;
	status = session ? session_reclaim(*mount, session) : 0;
	if (!status)
		status = ceph_mount(*mount, path);
	if (!status)
		status = root_check(*mount);
	if (!status)
		return 0;
	ceph_shutdown(*mount);
	return explain_mount(attempt, status, error);
}

static int explain_no_filesystem(const struct dn_ceph_config *config, struct dn_error *error)
{
	return dn_fail(
		error, -ENODEV,
		"the Ceph cluster has no filesystem %s that client.%s may see; give --ceph-fs "
		"a name from 'ceph fs ls'",
		config->fs ? config->fs : "by the configured name", config->id);
}

/* ENOENT may mean the path or the filesystem. Mounting ever shorter paths tells which, and finds
 * the directory in which to make what is missing. */
static int path_supply(struct attempt *attempt, struct dn_error *error)
{
	struct ceph_mount_info *mount = NULL;
	const char *path = attempt->path;
	char above[PATH_MAX];
	int status = -ENOENT;

	strcpy(above, path);
	for (char *slash; status == -ENOENT && (slash = strrchr(above, '/'));) {
		*slash = '\0';
		status = mount_try(attempt, *above ? above : "/", NULL, &mount, error);
	}
	if (status == -ENOENT)
		return explain_no_filesystem(&attempt->config, error);
	if (status && !is_denial(status))
		return status;
	if (!status) {
		if (attempt->config.create)
			status = ceph_mkdirs(mount, path + strlen(above), 0755);
		ceph_shutdown(mount);
	}
	if (!attempt->config.create)
		return dn_fail(error, -ENOENT,
			       "CephFS has no directory %s; create it, or name another", path);
	if (!status || status == -EEXIST)
		return 0;
	return dn_fail(error, status,
		       "CephFS has no directory %s, and client.%s cannot make it: %s; have an "
		       "administrator create it",
		       path, attempt->config.id, strerror(-status));
}

static void attempt_free(struct attempt *attempt)
{
	free((char *)attempt->config.conf);
	free((char *)attempt->config.id);
	free((char *)attempt->config.keyring);
	free((char *)attempt->config.fs);
	free((char *)attempt->config.args);
	free((char *)attempt->config.session);
	pthread_cond_destroy(&attempt->finished);
	pthread_mutex_destroy(&attempt->lock);
	free(attempt);
}

static void *attempt_run(void *argument)
{
	struct attempt *attempt = argument;
	const char *session = attempt->config.session;
	struct ceph_mount_info *mount = NULL;
	struct dn_error error = {0};
	int status = mount_try(attempt, attempt->path, session, &mount, &error);

	if (status == -ENOENT && attempt->stage == AWAITING_MDS)
		status = path_supply(attempt, &error)
				 ?: mount_try(attempt, attempt->path, session, &mount, &error);
	pthread_mutex_lock(&attempt->lock);

	bool abandoned = attempt->abandoned;

	attempt->done = true;
	attempt->status = status;
	attempt->mount = mount;
	attempt->error = error;
	pthread_cond_signal(&attempt->finished);
	pthread_mutex_unlock(&attempt->lock);
	if (abandoned && !status)
		ceph_shutdown(mount);
	if (abandoned)
		attempt_free(attempt);
	return NULL;
}

static const char *string_copy(const char *text, bool *failed)
{
	char *copy = text ? strdup(text) : NULL;

	*failed |= text && !copy;
	return copy;
}

static struct attempt *attempt_create(const struct dn_ceph_config *config)
{
	struct attempt *attempt = calloc(1, sizeof(*attempt));
	bool failed = false;

	if (!attempt)
		return NULL;
	attempt->config = (struct dn_ceph_config){
		.conf = string_copy(config->conf, &failed),
		.id = string_copy(config->id ? config->id : "admin", &failed),
		.keyring = string_copy(config->keyring, &failed),
		.fs = string_copy(config->fs, &failed),
		.args = string_copy(config->args, &failed),
		/* libcephfs aborts on an empty one. */
		.session = string_copy(config->session && *config->session ? config->session : NULL,
				       &failed),
		.create = config->create,
		.timeout_s = config->timeout_s,
		.dentries_max = config->dentries_max,
	};
	pthread_mutex_init(&attempt->lock, NULL);
	pthread_cond_init(&attempt->finished, NULL);
	if (!failed)
		return attempt;
	attempt_free(attempt);
	return NULL;
}

static int attempt_start(struct attempt *attempt, const char *path, pthread_t *thread,
			 struct dn_error *error)
{
	int status = dn_path_normalize(path, attempt->path, sizeof(attempt->path));
	cpu_set_t cpus;
	/* libcephfs's threads inherit this one's cores: the caller's, unless a cpuset decides. */
	bool is_bound = !dn_threads_cpuset_changes() && !sched_getaffinity(0, sizeof(cpus), &cpus);

	if (status)
		return dn_fail(
			error, status,
			"cannot use %.200s as a path in CephFS; give one of ordinary length, "
			"without '..'",
			path);
	status = dn_thread_start(thread, "ceph-connect", is_bound ? &cpus : NULL, attempt_run,
				 attempt);
	return status ? dn_fail(error, status, "cannot start a thread: %s", strerror(-status)) : 0;
}

/* Returns false if it gave up, after which the attempt is no longer the caller's. */
static bool attempt_await(struct attempt *attempt, struct dn_error *error)
{
	DN_GUARD(&attempt->lock);
	struct timespec deadline;

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += attempt->config.timeout_s ? attempt->config.timeout_s : INT32_MAX;
	while (!attempt->done && pthread_cond_clockwait(&attempt->finished, &attempt->lock,
							CLOCK_MONOTONIC, &deadline) != ETIMEDOUT)
		continue;
	attempt->abandoned = !attempt->done;
	if (attempt->abandoned)
		explain_silence(attempt, error);
	return attempt->done;
}

int cfs_connect(const struct dn_ceph_config *config, struct cfs_layer *cfs, struct dn_error *error)
{
	struct attempt *attempt = attempt_create(config);
	pthread_t thread;

	if (!attempt)
		return dn_fail(error, -ENOMEM, "no memory for a Ceph client");
	attempt->cfs = cfs;

	int status = attempt_start(attempt, config->path ? config->path : "/", &thread, error);

	if (!status && !attempt_await(attempt, error)) {
		pthread_detach(thread);
		return -ETIMEDOUT;
	}
	if (!status) {
		pthread_join(thread, NULL);
		cfs->mount = attempt->mount;
		status = attempt->status;
		if (status)
			dn_error_set(error, "%s", attempt->error.text);
	}
	attempt_free(attempt);
	return status;
}
