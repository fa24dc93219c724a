/* The contract suite, on the scheduler's libservice and on the quota's, each over a directory. */
#include "support/contract.h"

#include <stdlib.h>

#include "libservices/dir/dir.h"
#include "libservices/quota.h"
#include "libservices/sched/sched.h"
#include "support/scratch.h"
#include "support/test.h"

/* Without a scheduler it is the quota's turn. */
static struct dn_layer *create(void **state)
{
	const struct dn_quota_config quota = {.limit_bytes = (uint64_t)1 << 60,
					      .walk_names_max = 1 << 20};
	struct dn_sched *sched = *state;
	struct dn_layer *layer = NULL;

	*state = scratch_create();
	assert_ok(dn_dir_create(&(struct dn_dir_config){.path = *state}, &layer, NULL));
	assert_ok(sched ? dn_sched_wrap(sched, &layer) : dn_quota_wrap(&quota, &layer));
	return layer;
}

static void destroy(struct dn_layer *layer, void *path)
{
	DN_CALL(layer, destroy);
	scratch_remove(path);
}

static int run(const char *name, struct dn_sched *sched)
{
	int failed = contract_run(&(struct contract_fixture){
		.name = name, .create = create, .destroy = destroy, .context = sched});

	if (sched)
		dn_sched_destroy(sched);
	return failed;
}

int main(void)
{
	const struct dn_sched_config narrowest = {.policy = DN_POLICY_STRICT, .window_calls = 1};
	int failed = run("quota", NULL);

	failed += run("scheduled", dn_sched_create(&(struct dn_sched_config){0}));
	failed += run("scheduled, one call at a time", dn_sched_create(&narrowest));
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
