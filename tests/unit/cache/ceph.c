/* The cache over a real cluster, which loses what a killed client had not committed. */
#include <stdio.h>

#include "model.h"
#include "support/contract.h"
#include "unit/ceph/cluster.h"

static struct tenant *tenant;

/* Each connection evicts the session of the one before. */
static struct dn_layer *cluster_open(const char *path)
{
	(void)path;
	tenant_connect(tenant);
	return tenant->layer;
}

static void no_kill_loses_a_step_that_had_returned(void **state)
{
	(void)state;
	model_survive_kills(cluster_open, NULL, 5, 300000);
}

/* The tests share a connection, so each rig gets a layer over it that it may destroy. */
static struct dn_layer *branch_create(void **state)
{
	enum dn_consistency mode = *(enum dn_consistency *)*state;
	struct rig *rig = *state = rig_create_on(faulty_create(tenant->layer), dn_keeper_create(-1),
						 DN_CACHE_MIN_BYTES, 20);

	return mode == DN_SHARED ? rig_branch(rig, "/shared", mode) : rig->upper;
}

static void branch_destroy(struct dn_layer *layer, void *state)
{
	struct rig *rig = state;

	if (layer == rig->upper)
		assert_ok(DN_CALL(layer, fsync, NULL));
	else
		DN_CALL(layer, destroy);
	rig_destroy(rig);
	remove_tree(tenant->layer, "/");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_kill_loses_a_step_that_had_returned)};
	enum dn_consistency exclusive = DN_EXCLUSIVE, shared = DN_SHARED;
	const struct contract_fixture fixtures[] = {
		{"exclusive, on Ceph", branch_create, branch_destroy, &exclusive, RENAME_EXCHANGE},
		{"shared, on Ceph", branch_create, branch_destroy, &shared,
		 RENAME_EXCHANGE | RENAME_NOREPLACE},
	};

	tenant = malloc(sizeof(*tenant));
	assert_non_null(tenant);
	tenant_describe(tenant);

	/* First, as a process that has used libcephfs must not fork. */
	int failed = cmocka_run_group_tests(tests, NULL, NULL);

	tenant_connect(tenant);
	for (size_t i = 0; i < DN_COUNT(fixtures); i++)
		failed += contract_run(&fixtures[i]);
	tenant_teardown(&(void *){tenant});
	return cluster_leave(failed);
}
