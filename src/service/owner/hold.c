/* Taking a tree, and letting it go.
 *
 * Taking costs one write to the backend, and no sync: a record that a crash loses is lost together
 * with all later changes. The keeper has the epoch of each mount's hold, for as long as changes
 * made under it may be waiting in kept memory. Only then does resume.c ask what became of it.
 *
 * No epoch is taken twice, or a slow take-over would remove the record of one that it had not
 * fenced.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <utlist.h>
#include <xxhash.h>

#include "common/cleanup.h"
#include "common/log.h"
#include "libservices/path.h"
#include "service/owner/internal.h"

enum {
	TRIES_MAX = 10,
	BACK_OFF_US = 20000, /* times the number of tries, at most */
};

struct kept_name owner_kept_name(const char *mount)
{
	struct kept_name name;

	snprintf(name.text, sizeof(name.text), "held/%s", mount);
	return name;
}

static uint64_t text_hash(const char *text, uint64_t seed)
{
	return XXH3_64bits_withSeed(text, strlen(text), seed);
}

void dn_owner_init(struct dn_owner *owner, const struct dn_owner_config *config)
{
	dn_autoclose int fd = open("/etc/machine-id", O_RDONLY | O_CLOEXEC);
	char machine[64] = "";

	*owner = (struct dn_owner){.config = *config, .lock = PTHREAD_MUTEX_INITIALIZER};
	if (fd < 0 || read(fd, machine, sizeof(machine) - 1) < 0)
		*machine = '\0';
	gethostname(owner->host, sizeof(owner->host) - 1);

	uint64_t id = text_hash(owner->host, text_hash(machine, 0));

	id = text_hash(config->service, text_hash(dn_pool_state_file(config->pool, "").text, id));
	snprintf(owner->id, sizeof(owner->id), "%016" PRIx64, id);
}

bool owner_holds(struct dn_owner *owner, const char *epoch)
{
	DN_GUARD(&owner->lock);
	const struct dn_hold *hold;

	LL_FOREACH(owner->holds, hold)
		if (!strcmp(hold->epoch, epoch))
			return true;
	return false;
}

void dn_hold_suspend(struct dn_hold *hold)
{
	struct dn_owner *owner = hold->owner;

	if (!owner)
		return;
	dn_close_at(&hold->presence);
	DN_CALL(owner->config.backend, put, hold->root);
	hold->owner = NULL;
	hold->recorded = false;

	DN_GUARD(&owner->lock);

	LL_DELETE(owner->holds, hold);
}

/* Shows our presence before the record is written or read: a take-over that we do not see, sees us.
 */
int owner_hold_begin(struct dn_owner *owner, const struct dn_hold_request *request,
		     struct dn_hold *hold)
{
	hold->mount = request->mount;
	hold->owner = owner;
	pthread_mutex_lock(&owner->lock);
	LL_PREPEND(owner->holds, hold);
	pthread_mutex_unlock(&owner->lock);
	hold->presence = owner_on_ceph(owner) ? -1 : owner_presence_show(owner, hold->root);
	if (owner_on_ceph(owner) || hold->presence >= 0)
		return 0;

	int status = hold->presence;

	dn_hold_suspend(hold);
	return status;
}

static bool is_gone(int status)
{
	return status == -ENOENT || status == -ESTALE;
}

void dn_hold_forget(struct dn_keeper *keeper, const char *mount)
{
	if (mount && dn_keeper_get(keeper, owner_kept_name(mount).text) >= 0)
		dn_keeper_drop(keeper, owner_kept_name(mount).text);
}

void dn_hold_release(struct dn_hold *hold)
{
	if (!hold->owner)
		return;
	dn_hold_forget(hold->owner->config.keeper, hold->mount);

	int status = hold->recorded ? owner_record_remove(hold->owner->config.backend, hold->root,
							  hold->epoch)
				    : 0;

	if (status < 0 && !is_gone(status))
		dn_log("cannot give a tree up, so another pool will have to take it over: %s",
		       strerror(-status));
	dn_hold_suspend(hold);
}

static int failure_explain(const char *path, int status, struct dn_error *error)
{
	return dn_fail(error, status, "cannot claim the directory %.200s in the backend: %s", path,
		       strerror(-status));
}

/* A host that was cloned may have our id, so even what looks like our own leftover is fenced. */
static int way_clear(struct dn_owner *owner, const char *path, struct dn_error *error)
{
	for (;;) {
		owner_rival_auto rival = {0};
		int status = owner_rival_find(owner, path, NULL, &rival);

		if (status < 0 || !rival.dir)
			return status < 0 ? failure_explain(path, status, error) : 0;
		if (strcmp(owner_record_text(rival.record, "owner"), owner->id) ||
		    owner_record_is_newer(rival.record) || owner_holds(owner, rival.epoch) ||
		    owner_presence_find(owner, &rival, NULL))
			return owner_rival_explain(&rival, path, error);
		status = owner_rival_depose(owner, &rival, NULL, error);
		if (status < 0)
			return status;
	}
}

/* Whoever removes a directory holds it meanwhile, so one that is there now will stay. */
static int place_check(struct dn_hold *hold, const char *path)
{
	struct dn_layer *backend = hold->owner->config.backend;
	struct dn_node *found;
	struct dn_attr attr;
	int status = dn_path_open_dir(backend, path, false, &found, &attr);

	if (status < 0)
		return status;
	DN_CALL(backend, put, found);
	return found == hold->root ? 0 : -ESTALE;
}

/* Returns whether somebody has claimed the tree at the same time, or -errno. */
static int hold_record(struct dn_hold *hold, const struct dn_hold_request *request)
{
	owner_rival_auto rival = {0};
	int status = owner_record_write(hold->owner, hold->root, hold->epoch, request->user);

	if (owner_is_unwritable(status)) {
		dn_log("nothing keeps other pools off %s, as its owner cannot be recorded: %s",
		       request->path, strerror(-status));
		return false;
	}
	hold->recorded = true;
	if (!status)
		status = owner_rival_find(hold->owner, request->path, hold->epoch, &rival);
	if (status < 0 || rival.dir)
		return status < 0 ? status : true;
	return place_check(hold, request->path);
}

/* before has the root's attributes from before the record was written. */
static int hold_keep(struct dn_hold *hold, const struct dn_attr *before)
{
	struct kept_hold kept = {.ctime = before->ctime};
	dn_autoclose int fd = memfd_create("danaus-held", MFD_CLOEXEC);

	if (fd < 0)
		return -errno;
	memcpy(kept.epoch, hold->epoch, sizeof(kept.epoch));
	kept.knows_root = !DN_CALL(hold->owner->config.backend, token_make, hold->root, &kept.root);
	if (write(fd, &kept, sizeof(kept)) < 0)
		return -errno;
	return dn_keeper_put(hold->owner->config.keeper, owner_kept_name(hold->mount).text, fd);
}

/* Nothing beneath is held now, or can be. So the next search need not go there. */
static void mark_clear(struct dn_hold *hold)
{
	struct dn_layer *backend = hold->owner->config.backend;

	if (DN_CALL(backend, getxattr, hold->root, MARK_NAME, NULL, 0) >= 0)
		DN_CALL(backend, removexattr, hold->root, MARK_NAME);
}

static void back_off(unsigned tries)
{
	unsigned random = 0;

	if (getrandom(&random, sizeof(random), 0) > 0)
		usleep(random % (tries * BACK_OFF_US));
}

int dn_hold_take(struct dn_owner *owner, const struct dn_hold_request *request,
		 struct dn_hold *hold, struct dn_error *error)
{
	for (unsigned tries = 1; tries <= TRIES_MAX; back_off(tries++)) {
		int status = way_clear(owner, request->path, error);
		struct dn_attr before;

		if (status < 0)
			return status;
		dn_store_make_token(hold->epoch);
		status = dn_path_open_dir(owner->config.backend, request->path, request->create,
					  &hold->root, &before);
		if (!status)
			status = owner_hold_begin(owner, request, hold);
		if (!status)
			status = hold_record(hold, request);
		if (!status && hold->recorded)
			mark_clear(hold);
		if (!status && hold->recorded && request->mount)
			status = hold_keep(hold, &before);
		if (!status)
			return 0;
		dn_hold_release(hold);
		if (status < 0 && !(request->create && is_gone(status) && tries < TRIES_MAX))
			return failure_explain(request->path, status, error);
	}
	return dn_fail(error, DN_HELD, "other pools keep claiming %.200s; try again",
		       request->path);
}
