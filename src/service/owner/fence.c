/* Taking a tree from a holder that may only be stopped, or cut off.
 *
 * A check before each write would not do, as the holder can be stopped between the two. So its
 * running service must lose the backend: on Ceph its session is evicted, and on a directory it is
 * killed. The record is revoked before that, for the next service to find, and removed only after,
 * so that it keeps others out if we die halfway.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "engine/events.h"
#include "libservices/dir/dir.h"
#include "service/owner/internal.h"

/* The holder of a directory keeps a lock on one byte of it, which the kernel ends with the process.
 * The byte's offset is its PID namespace and its pid. */
#define PID_BITS 24

int owner_presence_show(struct dn_owner *owner, struct dn_node *dir)
{
	dn_autoclose int fd = dn_dir_node_open(owner->config.bare, dir);
	struct stat space = {0};

	if (fd < 0)
		return fd;
	stat("/proc/self/ns/pid", &space);

	struct flock lock = {.l_type = F_RDLCK,
			     .l_start = (off_t)(uint32_t)space.st_ino << PID_BITS | getpid(),
			     .l_len = 1};

	return fcntl(fd, F_OFD_SETLK, &lock) < 0 ? -errno : dn_take_fd(&fd);
}

int owner_presence_find(struct dn_owner *owner, const struct rival *rival, json_t **process)
{
	if (owner_on_ceph(owner))
		return false;

	dn_autoclose int fd = dn_dir_node_open(owner->config.bare, rival->dir);
	struct flock lock = {.l_type = F_WRLCK};

	if (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0)
		return fd < 0 ? fd : -errno;
	if (lock.l_type == F_UNLCK || !process)
		return lock.l_type != F_UNLCK;
	*process = json_pack("{ss, sI, sI}", "pool", owner_record_text(rival->record, "pool"),
			     "pid", (json_int_t)(lock.l_start % (1 << PID_BITS)), "pid_namespace",
			     (json_int_t)(lock.l_start >> PID_BITS));
	return *process ? true : -ENOMEM;
}

static int session_evict(struct dn_owner *owner, const struct rival *rival, struct dn_error *error)
{
	const char *session = owner_record_text(rival->record, "session");
	const char *user = owner_record_text(rival->record, "ceph_id");
	struct dn_ceph_config config = owner->config.ceph;

	/* Whoever had our own session was evicted when we connected. */
	if (!*session || !strcmp(session, config.session))
		return 0;
	config.session = session;

	int status = dn_ceph_evict(&config, error);

	if (status != -EPERM)
		return status;
	return dn_fail(error, status,
		       "%.200s is held by client.%.64s, and Ceph lets only that user end its "
		       "session; have an administrator run `ceph tell mds.\\* client evict "
		       "client_metadata.uuid=%.64s`, and take it over again",
		       rival->path.text, user, session);
}

static int failure_explain(const struct rival *rival, int status, struct dn_error *error)
{
	return dn_fail(error, status, "cannot take %.200s over: %s; check the backend",
		       rival->path.text, strerror(-status));
}

int owner_rival_depose(struct dn_owner *owner, const struct rival *rival, json_t **survivor,
		       struct dn_error *error)
{
	int status = owner_record_revoke(rival);

	/* It has let go, or somebody else has finished this. */
	if (status == -ENODATA)
		return 0;
	if (!status)
		status = owner_presence_find(owner, rival, survivor);
	if (status)
		return status < 0 ? failure_explain(rival, status, error) : 0;
	if (owner_on_ceph(owner) && (status = session_evict(owner, rival, error)) < 0)
		return status;
	status = owner_record_remove(rival->backend, rival->dir, rival->epoch);
	return status < 0 ? failure_explain(rival, status, error) : 0;
}

int dn_owner_take_over(struct dn_owner *owner, const char *path, json_t **survivor,
		       struct dn_error *error)
{
	for (*survivor = NULL; !*survivor;) {
		owner_rival_auto rival = {0};
		int status = owner_rival_find(owner, path, NULL, &rival);

		if (status < 0)
			return dn_fail(error, status,
				       "cannot learn who holds %.200s: %s; check the backend", path,
				       strerror(-status));
		if (!rival.dir)
			return 0;
		if (owner_record_is_newer(rival.record) || owner_holds(owner, rival.epoch))
			return owner_rival_explain(&rival, path, error);
		status = owner_rival_depose(owner, &rival, survivor, error);
		if (status < 0)
			return status;
		if (!*survivor)
			dn_event(owner->config.pool, "take-over",
				 "took %.200s over from pool '%.64s' on host %.64s",
				 rival.path.text, owner_record_text(rival.record, "pool"),
				 owner_record_text(rival.record, "host"));
	}
	return 0;
}
