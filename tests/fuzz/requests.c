/* The request decoder, and all that lies beneath it. No request may crash the service, leave a node
 * or a handle behind, or show an ordinary user a file of root's. */
#include "service.h"

enum {
	STEPS_MAX = 64
};

const char fuzz_name[] = "requests";

void fuzz_run(struct input *input)
{
	struct service *service = service_create(input);

	steps_run(service, input, STEPS_MAX);
	service_destroy(service);
}

void fuzz_seeds(seed_sink *sink, void *context)
{
	for (unsigned choice = 0; choice < 4 * SHAPES; choice++) {
		struct seed seed = {.size = 0};

		seed_add_byte(&seed, choice);
		steps_seed(&seed, choice / (2 * SHAPES));
		sink(context, &seed);
	}
}
