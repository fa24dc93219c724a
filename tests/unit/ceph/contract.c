/* The contract suite, on a real cluster, with a key that is restricted to one directory. */
#include "support/contract.h"

#include <stdio.h>
#include <stdlib.h>

#include "cluster.h"

static struct dn_layer *create(void **state)
{
	struct tenant *tenant = *state = malloc(sizeof(*tenant));

	assert_non_null(tenant);
	tenant_describe(tenant);
	tenant->config.idle_handles_max = 2;
	tenant_connect(tenant);
	return tenant->layer;
}

static void destroy(struct dn_layer *layer, void *state)
{
	(void)layer;
	tenant_teardown(&state);
}

int main(void)
{
	return cluster_leave(contract_run(&(struct contract_fixture){
		.name = "ceph",
		.create = create,
		.destroy = destroy,
		.refused_rename_flags = RENAME_EXCHANGE | RENAME_NOREPLACE}));
}
