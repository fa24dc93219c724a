/* Destroying a pool. Its backend is never touched. */
#include <string.h>

#include "engine/ceph_session.h"
#include "engine/containers_hooks.h"
#include "engine/engine.h"
#include "engine/halt.h"

int dn_pool_erase(const struct dn_pool *pool, struct dn_error *error)
{
	struct dn_pathname state = dn_pool_state_file(pool, "");
	int status = dn_pool_vacate(pool, error);

	if (status < 0)
		return status;
	dn_pathname_remove_dir(dn_pool_state_file(pool, DN_POOL_MOUNTS).text);
	dn_pathname_remove_dir(dn_pool_state_file(pool, DN_POOL_PARKED).text);
	dn_pathname_remove_dir(dn_pool_state_file(pool, DN_POOL_SERVICES).text);
	dn_pathname_remove_dir(dn_pool_state_file(pool, DN_POOL_NOTES).text);
	status = dn_pathname_remove_dir(state.text);
	if (status < 0)
		return dn_fail(error, status, "cannot remove %s: %s; remove it by hand", state.text,
			       strerror(-status));
	return 0;
}

int dn_pool_destroy(struct dn_pool *pool, bool force, struct dn_error *warning,
		    struct dn_error *error)
{
	int status = dn_pool_seize(pool, force, error);
	bool orderly = true;

	*warning->text = '\0';
	if (!status)
		status = dn_containers_discard(pool, force, error);
	if (!status)
		status = dn_pool_halt(pool, force, &orderly, warning, error);
	if (status < 0)
		return status;
	if (!orderly)
		dn_ceph_sessions_bequeath(pool);
	status = dn_containers_erase(pool, error);
	return status < 0 ? status : dn_pool_erase(pool, error);
}
