/* Stopping a pool, and starting it again.
 *
 * Starting assumes nothing about how the pool ended. It first does what a stop would have done, and
 * so clears away whatever dead daemons or a killed command have left.
 */
#include <errno.h>
#include <unistd.h>

#include "engine/containers_hooks.h"
#include "engine/engine.h"
#include "engine/events.h"
#include "engine/halt.h"
#include "engine/parked.h"
#include "engine/reserve.h"

static int contents_restore(const struct dn_pool *pool, struct dn_error *error)
{
	int mounts = dn_parked_restore(pool, error);
	int containers = mounts == -EINTR ? 0 : dn_containers_resume(pool, mounts ? NULL : error);

	return mounts ? mounts : containers;
}

static int pool_park(const struct dn_pool *pool, bool force, struct dn_error *warning,
		     struct dn_error *error)
{
	bool orderly;
	int status = dn_containers_suspend(pool, force, error);

	if (!status)
		status = dn_parked_add_all(pool, error);
	if (!status)
		status = dn_pool_halt(pool, force, &orderly, warning, error);
	if (!status && force)
		status = dn_containers_suspend(pool, true, error);
	if (status < 0)
		return status;
	/* The next service would take them for mounts that it has to resume. */
	dn_pathname_remove_dir(dn_pool_state_file(pool, DN_POOL_MOUNTS).text);
	return 0;
}

int dn_pool_stop(struct dn_pool *pool, bool force, struct dn_error *warning, struct dn_error *error)
{
	int status = dn_pool_seize(pool, force, error);

	*warning->text = '\0';
	if (status < 0)
		return status;

	bool running = dn_pool_supervisor(pool);

	status = pool_park(pool, force, warning, error);
	/* A refusal should change nothing. */
	if (status == -EBUSY && dn_pool_supervisor(pool))
		contents_restore(pool, NULL);
	if (status < 0)
		return status;
	if (running)
		dn_event(pool, "pool-stop", "%s", *warning->text ? warning->text : "stopped");
	return dn_pool_vacate(pool, error);
}

static int daemons_start(struct dn_pool *pool, struct dn_error *error)
{
	struct dn_error warning;
	int status = pool_park(pool, true, &warning, error);

	if (status < 0)
		return status;
	status = dn_pool_make_dirs(pool, error);
	if (!status)
		status = dn_pool_reserve(pool, error);
	if (!status)
		status = dn_pool_launch(pool, error);
	if (status < 0)
		dn_pool_vacate(pool, NULL);
	else
		dn_event(pool, "pool-start", "started");
	return status;
}

/* The daemons live, but their sockets have been erased. New ones make them again. */
static int sockets_mend(const struct dn_pool *pool, struct dn_error *error)
{
	if (!access(dn_pool_runtime_file(pool, DN_POOL_CONTROL).text, F_OK) &&
	    !access(dn_pool_runtime_file(pool, DN_POOL_ATTACH).text, F_OK))
		return 0;

	int status = dn_pool_make_dirs(pool, error);

	return status < 0 ? status : dn_pool_restart(pool, true, error);
}

int dn_pool_start(struct dn_pool *pool, struct dn_error *error)
{
	int status = dn_pool_seize(pool, false, error);

	if (!status)
		status = dn_pool_supervisor(pool) ? sockets_mend(pool, error)
						  : daemons_start(pool, error);
	return status < 0 ? status : contents_restore(pool, error);
}
