/* The contract suite, on each of the ways in which the dir libservice can work. */
#include <grp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "libservices/dir/dir.h"
#include "support/contract.h"
#include "support/scratch.h"
#include "support/test.h"

enum {
	NOBODY = 65534
};

static struct dn_layer *create(void **state)
{
	struct dn_dir_config config = *(struct dn_dir_config *)*state;
	struct dn_layer *layer = NULL;

	config.path = *state = scratch_create();
	assert_ok(dn_dir_create(&config, &layer, NULL));
	return layer;
}

static void destroy(struct dn_layer *layer, void *path)
{
	DN_CALL(layer, destroy);
	scratch_remove(path);
}

static int run(const char *name, struct dn_dir_config config)
{
	return contract_run(&(struct contract_fixture){
		.name = name, .create = create, .destroy = destroy, .context = &config});
}

int main(void)
{
	int failed = run("dir", (struct dn_dir_config){0});

	/* With room for one descriptor, nearly every call has to open its file again. */
	failed += run("dir without io_uring, reopening by handle",
		      (struct dn_dir_config){.no_uring = true, .idle_fds_max = 1});
	failed += run("dir, reopening by name",
		      (struct dn_dir_config){.no_handles = true, .idle_fds_max = 1});
	if (!geteuid()) {
		if (setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY))
			return EXIT_FAILURE;
		prctl(PR_SET_DUMPABLE, 1); /* for the leak checker */
		unsetenv("TMPDIR");	   /* it may be root's alone */
		failed +=
			run("dir, as an ordinary user", (struct dn_dir_config){.idle_fds_max = 1});
	}
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
