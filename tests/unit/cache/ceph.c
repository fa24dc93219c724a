/* The cache over a real cluster, which loses what a killed client had not committed. */
#include <stdio.h>
#include <unistd.h>

#include "model.h"
#include "service.h"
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

static const char *const dated[] = {"/committed", "/synced", "/read"};
static const struct dn_attr long_ago = {.mtime.tv_sec = 1000000000};

static void files_date(struct rig *rig)
{
	struct dn_layer *layer = rig->upper;
	struct dn_node *nodes[DN_COUNT(dated)];
	char byte;

	for (size_t i = 0; i < DN_COUNT(dated); i++) {
		mknod_path(layer, dated[i], S_IFREG | 0644);
		nodes[i] = node_at(layer, dated[i]);
		assert_int_equal(
			DN_CALL(layer, write, nodes[i], "x", 1, DN_MIB, DN_AUDIENCE_PRIVATE), 1);
		assert_ok(DN_CALL(layer, setattr, nodes[i], &long_ago, DN_SET_MTIME));
	}
	assert_ok(DN_CALL(layer, fsync, nodes[2]));
	assert_int_equal(DN_CALL(layer, read, nodes[2], &byte, 1, 0, DN_AUDIENCE_PRIVATE), 1);
	assert_ok(DN_CALL(layer, fsync, NULL));
	assert_int_equal(DN_CALL(layer, write, nodes[1], "y", 1, DN_MIB, DN_AUDIENCE_PRIVATE), 1);
	assert_ok(DN_CALL(layer, setattr, nodes[1], &long_ago, DN_SET_MTIME));
	assert_ok(DN_CALL(layer, fsync, nodes[1]));
}

static void a_kill_moves_no_time_that_was_set_after_a_write(void **state)
{
	struct service service = {.keeper = dn_keeper_create(-1)};
	_Atomic bool *ready = service_share(sizeof(*ready));
	struct dn_keeper *keeper = service_fork(&service);

	(void)state;
	if (keeper) {
		files_date(rig_create_on(cluster_open(NULL), keeper, DN_CACHE_MIN_BYTES,
					 RIG_NEVER_MS));
		*ready = true;
		for (;;)
			pause();
	}
	service_tend(&service, ready, 0);
	service_kill(&service);
	keeper = service_fork(&service);
	if (keeper) {
		struct rig *rig =
			rig_create_on(cluster_open(NULL), keeper, DN_CACHE_MIN_BYTES, RIG_NEVER_MS);

		for (size_t i = 0; i < DN_COUNT(dated); i++)
			assert_int_equal(attr_at(rig->upper, dated[i]).mtime.tv_sec,
					 long_ago.mtime.tv_sec);
		rig_destroy(rig);
		remove_tree(cluster_open(NULL), "/upper");
		DN_CALL(tenant->layer, destroy);
		_exit(0);
	}
	service_wait(&service);
	dn_keeper_destroy(service.keeper);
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
		cmocka_unit_test(no_kill_loses_a_step_that_had_returned),
		cmocka_unit_test(a_kill_moves_no_time_that_was_set_after_a_write)};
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
