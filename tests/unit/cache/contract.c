/* The contract of a libservice, kept by exclusive and by shared branches. */
#include "support/contract.h"
#include "rig.h"

static struct dn_layer *exclusive_create(void **state)
{
	struct rig *rig = *state = rig_create(DN_CACHE_MIN_BYTES, *(unsigned *)*state);

	return rig->upper;
}

static struct dn_layer *deferring_create(void **state)
{
	struct rig *rig = *state = rig_create_deferring(*(unsigned *)*state);

	/* The first of each kind does not wait. */
	put_file(rig->upper, "/first", "");
	assert_ok(unlink_path(rig->upper, "/first"));
	return rig->upper;
}

static struct dn_layer *shared_create(void **state)
{
	rig_setup(state);
	return rig_branch(*state, "/shared", DN_SHARED);
}

static void destroy(struct dn_layer *layer, void *state)
{
	struct rig *rig = state;

	if (layer != rig->upper)
		DN_CALL(layer, destroy);
	rig_destroy(rig);
}

int main(void)
{
	unsigned never_ms = RIG_NEVER_MS, at_once_ms = 1;
	const struct contract_fixture fixtures[] = {
		{"exclusive", exclusive_create, destroy, &never_ms, 0},
		{"exclusive, writing back", exclusive_create, destroy, &at_once_ms, 0},
		{"exclusive, names waiting", deferring_create, destroy, &never_ms, 0},
		{"exclusive, delivering names", deferring_create, destroy, &at_once_ms, 0},
		{"shared", shared_create, destroy, NULL, 0},
	};
	int failed = 0;

	for (size_t i = 0; i < DN_COUNT(fixtures); i++)
		failed += contract_run(&fixtures[i]);
	return failed != 0;
}
