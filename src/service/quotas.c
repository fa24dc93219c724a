#include "service/quotas.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "libservices/path.h"
#include "libservices/quota.h"

enum {
	WALK_NAMES_MAX = 2048,
	/* Twice the interval at which a metadata server sums its directories. */
	SUMS_LAG_MS = 10000,
};

static const char *quota_path(const struct dn_stack *stack)
{
	return stack->tree->path ?: stack->tree->upper;
}

/* Reads one of CephFS's figures of the directory, past the cache. One that is not set is 0. */
static int figure_read(const struct dn_stack *stack, const char *name, uint64_t *figure)
{
	struct dn_layer *backend = stack->fs->backend;
	struct dn_node *dir;
	struct dn_attr attr;
	char text[24] = "";
	int status = dn_path_open_dir(backend, quota_path(stack), false, &dir, &attr);

	if (status < 0)
		return status;

	ssize_t size = DN_CALL(backend, getxattr, dir, name, text, sizeof(text) - 1);

	DN_CALL(backend, put, dir);
	*figure = strtoull(text, NULL, 10);
	return size < 0 && size != -ENODATA ? (int)size : 0;
}

static int quota_write(const struct dn_stack *stack, uint64_t bytes)
{
	struct dn_layer *backend = stack->fs->backend;
	struct dn_node *dir;
	struct dn_attr attr;
	int status = dn_path_open_dir(backend, quota_path(stack), false, &dir, &attr);

	if (status < 0)
		return status;
	status = dn_ceph_set_quota(stack->fs->owner.config.bare, dir, bytes);
	DN_CALL(backend, put, dir);
	return status;
}

int dn_quotas_set(const struct dn_stack *stack, uint64_t bytes, struct dn_error *error)
{
	const struct dn_backend_config *backend = &stack->fs->config.backend;
	uint64_t present;

	if (!backend->ceph && bytes)
		return dn_fail(error, -EOPNOTSUPP,
			       "--quota needs CephFS, and the backend %s is a local directory; "
			       "drop it, or use --backend ceph:PATH",
			       backend->path);
	if (!backend->ceph)
		return 0;

	int status = figure_read(stack, DN_CEPH_QUOTA_XATTR, &present);

	if (!status && present != bytes)
		status = quota_write(stack, bytes);
	if (status == -EACCES || status == -EPERM)
		return dn_fail(
			error, status,
			"Ceph does not let client.%s set the quota of %s; its key needs the 'p' "
			"flag in its MDS capability, as in `ceph fs authorize FS client.%s %s rwp`",
			backend->id ?: "admin", quota_path(stack), backend->id ?: "admin",
			backend->path);
	if (status < 0)
		return dn_fail(error, status, "cannot set the quota of %s: %s; check the cluster",
			       quota_path(stack), strerror(-status));
	return 0;
}

static int sum_read(void *stack, uint64_t *bytes)
{
	return figure_read(stack, "ceph.dir.rbytes", bytes);
}

int dn_quotas_enforce(struct dn_stack *stack, uint64_t bytes, struct dn_error *error)
{
	if (!bytes)
		return 0;

	unsigned age_ms = stack->fs->config.writeback.age_ms ?: DN_WRITEBACK_AGE_DEFAULT_MS;
	const struct dn_quota_config config = {
		.limit_bytes = bytes,
		.walk_names_max = WALK_NAMES_MAX,
		.sum = sum_read,
		.sum_context = stack,
		.settle_ns = (SUMS_LAG_MS + (stack->upper->stable ? age_ms : 0)) * DN_NS_PER_MS,
	};

	if (dn_quota_wrap(&config, &stack->upper) < 0)
		return dn_fail(error, -ENOMEM, "out of memory");
	return 0;
}
