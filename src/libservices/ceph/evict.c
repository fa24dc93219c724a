/* Ending another client's session, by reclaiming it from a client that never mounts.
 *
 * The metadata server blocklists the old client, and holds back everybody's new caps until their
 * map of the OSDs says so. This needs no more than an ordinary key.
 */
#include <string.h>

#include "libservices/ceph/internal.h"

int dn_ceph_evict(const struct dn_ceph_config *config, struct dn_error *error)
{
	struct dn_ceph_config named = *config;
	struct ceph_mount_info *mount;

	named.id = config->id ? config->id : "admin";

	int status = cfs_client_prepare(&named, &mount, error);

	if (status)
		return status;
	status = ceph_init(mount);
	if (!status) {
		status = ceph_start_reclaim(mount, config->session, CEPH_RECLAIM_RESET);
		ceph_finish_reclaim(mount);
		status = status == -ENOENT ? 0 : status;
	}
	ceph_shutdown(mount);
	if (!status)
		return 0;
	/* Codes from 1000 up are libcephfs's own. */
	return dn_fail(error, status > -1000 ? status : -EIO,
		       "cannot end the holder's Ceph session: %s; check 'ceph status'",
		       strerror(-status));
}
