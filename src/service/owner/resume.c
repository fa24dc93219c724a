/* Going on with a hold that a dead service had. Its unwritten changes are at stake both ways: they
 * must not land in a tree that another has had, and are dropped only if that is shown.
 *
 * A record is not synced. If a metadata server dies together with its writer it is lost, with every
 * later change; so the root has again the ctime that it had before. A record that somebody has
 * removed leaves a later one.
 */
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "libservices/path.h"
#include "service/owner/internal.h"

/* What is neither this nor -errno is 0: the hold goes on. */
enum {
	LOST = 1
};

static int record_check(struct dn_hold *hold)
{
	json_auto_t *record = NULL;
	int status = owner_record_read(hold->owner, hold->root, hold->epoch, &record);

	return status < 0 ? status : owner_record_is_revoked(record) ? LOST : 0;
}

/* The root that was held, wherever it is now. Gives -ESTALE if it has been deleted. */
static int root_find(struct dn_layer *backend, const struct kept_hold *kept, const char *path,
		     struct dn_node **root, bool *moved)
{
	struct dn_token token;
	struct dn_attr attr;
	int status = dn_path_open_dir(backend, path, false, root, &attr);

	if (status < 0 && status != -ENOENT && status != -ENOTDIR && status != -ELOOP)
		return status;
	if (!kept->knows_root)
		return status < 0 ? -ESTALE : 0;
	if (!status) {
		status = DN_CALL(backend, token_make, *root, &token);
		if (!status && !memcmp(&token, &kept->root, DN_TOKEN_IDENTITY_BYTES))
			return 0;
		DN_CALL(backend, put, *root);
		if (status < 0)
			return status;
	}
	*moved = true;
	return DN_CALL(backend, token_find, &kept->root, root, &attr);
}

static bool is_own_leftover(struct dn_owner *owner, const struct rival *rival)
{
	return !strcmp(owner_record_text(rival->record, "owner"), owner->id) &&
	       !owner_record_is_revoked(rival->record) && !owner_holds(owner, rival->epoch);
}

/* The crash may also have brought back the record of our last mount. */
static int record_restore(struct dn_hold *hold, const struct dn_hold_request *request)
{
	struct dn_owner *owner = hold->owner;
	int status = owner_record_write(owner, hold->root, hold->epoch, request->user);

	while (!status) {
		owner_rival_auto rival = {0};

		status = owner_rival_find(owner, request->path, hold->epoch, &rival);
		if (status < 0 || !rival.dir)
			break;
		status = is_own_leftover(owner, &rival)
				 ? owner_record_remove(rival.backend, rival.dir, rival.epoch)
				 : LOST;
	}
	if (status == LOST)
		owner_record_remove(owner->config.backend, hold->root, hold->epoch);
	if (!status)
		dn_log("the backend had lost the owner's record of %s; it is written again",
		       request->path);
	return status;
}

static int64_t time_compare(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec - b.tv_sec : a.tv_nsec - b.tv_nsec;
}

/* Gives -ENODATA if it cannot tell: an earlier ctime may be of changes that were lost too, or of a
 * host whose clock is behind. */
static int absence_judge(struct dn_hold *hold, const struct kept_hold *kept,
			 const struct dn_hold_request *request)
{
	struct dn_owner *owner = hold->owner;
	owner_rival_auto rival = {0};
	struct dn_attr attr;

	/* A local directory loses changes only with the host, and so with the keeper. */
	if (!owner_on_ceph(owner) || !kept->knows_root || hold->moved)
		return LOST;

	int status = DN_CALL(owner->config.backend, getattr, hold->root, &attr)
			     ?: owner_rival_find(owner, request->path, hold->epoch, &rival);

	if (status < 0)
		return status;

	int64_t age = time_compare(attr.ctime, kept->ctime);

	if (age > 0 || (rival.dir && !is_own_leftover(owner, &rival)))
		return LOST;
	return !age || rival.dir ? record_restore(hold, request) : -ENODATA;
}

static int hold_regain(struct dn_owner *owner, const struct kept_hold *kept,
		       const struct dn_hold_request *request, struct dn_hold *hold)
{
	int status =
		root_find(owner->config.backend, kept, request->path, &hold->root, &hold->moved);

	if (status < 0)
		return status == -ESTALE ? LOST : status;
	status = owner_hold_begin(owner, request, hold);
	if (status < 0)
		return status;
	status = record_check(hold);
	if (status == -ENODATA)
		status = absence_judge(hold, kept, request);
	hold->recorded = !status;
	if (status)
		dn_hold_suspend(hold);
	return status;
}

int dn_hold_resume(struct dn_owner *owner, const struct dn_hold_request *request,
		   struct dn_hold *hold, struct dn_error *error)
{
	int fd = dn_keeper_get(owner->config.keeper, owner_kept_name(request->mount).text);
	struct kept_hold kept = {0};

	if (fd < 0)
		return 0;
	/* Where none was kept, it is the mount's id. */
	snprintf(kept.epoch, sizeof(kept.epoch), "%s", request->mount);

	int status = pread(fd, &kept, sizeof(kept), 0) < 0 ? -errno : 0;

	snprintf(hold->epoch, sizeof(hold->epoch), "%.*s", (int)sizeof(kept.epoch) - 1, kept.epoch);
	hold->moved = false;
	if (!status)
		status = hold_regain(owner, &kept, request, hold);
	hold->lost = status == LOST;
	if (status >= 0)
		return 0;
	return dn_fail(error, status,
		       "cannot tell whether the pool still holds %.200s: %s; its unwritten changes "
		       "are kept, unless `danaus pool stop --force` gives them up",
		       request->path,
		       status == -ENODATA ? "its record is missing" : strerror(-status));
}
