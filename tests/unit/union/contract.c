/* The contract of a libservice, kept by a union. */
#include "support/contract.h"
#include "rig.h"

static struct dn_layer *create(void **state)
{
	const struct rig *like = *state;
	struct rig *rig = *state = rig_create(NULL);

	rig->no_exchange = like->no_exchange;
	rig->config.lower_count = like->config.lower_count;
	return rig_mount(rig);
}

static void destroy(struct dn_layer *layer, void *state)
{
	(void)layer;
	rig_destroy(state);
}

int main(void)
{
	static struct rig alone, stacked = {.no_exchange = true, .config.lower_count = 2};
	const struct contract_fixture fixtures[] = {
		{"an upper layer alone", create, destroy, &alone, 0},
		{"two lowers, and a backend that cannot exchange", create, destroy, &stacked, 0},
	};
	int failed = 0;

	for (size_t i = 0; i < DN_COUNT(fixtures); i++)
		failed += contract_run(&fixtures[i]);
	return failed != 0;
}
