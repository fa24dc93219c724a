/* danaus metrics. */
#include "cli/command.h"
#include "cli/watch/exposition.h"
#include "cli/watch/http.h"
#include "cli/watch/survey.h"
#include "common/cleanup.h"
#include "engine/wait.h"

#define PAGE "/metrics"

enum {
	METRICS_LISTEN
};

static int page_print(void *pool, FILE *stream, struct dn_error *error)
{
	json_auto_t *pools = NULL;
	int status = dn_survey(pool, false, &pools, error);

	if (!status)
		dn_exposition_print(stream, pools);
	return status;
}

static int metrics_run(const struct dn_arguments *arguments)
{
	const char *address = arguments->options[METRICS_LISTEN];
	char *name = arguments->operands[0];
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error, bound;

	if (!address)
		return dn_command_finish(page_print(name, stdout, &error), &error);

	int status = name ? dn_pool_open(&pool, name, &error) : 0;
	dn_autoclose int listener = status ?: dn_http_listen(address, &bound, &error);

	if (!status && listener == -EINVAL)
		return dn_command_misused(arguments, "%s", error.text);
	if (listener < 0)
		return dn_command_finish(listener, &error);
	dn_wait_catch_interrupts();
	fprintf(stderr, "danaus: serving http://%s" PAGE "\n", bound.text);
	dn_http_serve(listener, PAGE, page_print, name);
	return 0;
}

const struct dn_command dn_command_metrics = {
	.name = "metrics",
	.operands = "[POOL]",
	.summary = "Print or serve the counters, in Prometheus's format",
	.details = "Without POOL it covers them all. Whoever can reach the address can read them.",
	.operands_max = 1,
	.options = {[METRICS_LISTEN] = {"listen", "HOST:PORT",
					"serve " PAGE " there, until interrupted"}},
	.run = metrics_run,
};
