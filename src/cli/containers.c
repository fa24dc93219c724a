/* danaus ps, logs, stop and rm. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/program.h"
#include "cli/report.h"
#include "common/clock.h"
#include "common/util.h"
#include "container/ending.h"
#include "container/log.h"
#include "container/monitor.h"
#include "engine/units.h"

enum {
	COMMAND_COLUMN_BYTES = 60,
	TIMEOUT_S_MAX = 1000000,
};

static const char *state_name(const struct dn_container *container, const json_t *record,
			      bool known)
{
	if (known && dn_container_is_running(container))
		return "running";
	if (json_is_object(json_object_get(record, "holder")))
		return "elsewhere";
	if (!json_object_get(record, "command"))
		return json_object_get(record, "removing") ? "removing" : "damaged";
	if (known && container->state.phase == DN_PHASE_RUNNING &&
	    dn_container_is_locked(container))
		return container->state.pid ? "stopping" : "starting";
	return "stopped";
}

static json_t *time_text(const json_t *seconds)
{
	time_t when = (time_t)json_integer_value(seconds);
	struct tm parts;
	char text[32];

	if (!seconds || !gmtime_r(&when, &parts) || !strftime(text, sizeof(text), "%FT%TZ", &parts))
		return NULL;
	return json_string(text);
}

static json_t *container_describe(const struct dn_pool *pool, const char *name, json_t *record)
{
	static const char *const copied[] = {"image",	"image_id", "command",
					     "volumes", "network",  "holder"};
	struct dn_container container = DN_CONTAINER_INIT(pool, name);
	const struct dn_container_state *state = &container.state;
	const char *id = json_string_value(json_object_get(record, "id"));
	/* What this host has may be of another that had the name. */
	bool known = !dn_container_load(&container, NULL) && (!id || !strcmp(id, state->id));
	const char *now = state_name(&container, record, known);
	json_t *described = json_pack(
		"{ss, ss, so?, so?, so?, ss}", "name", name, "state", now, "pid",
		!strcmp(now, "running") ? json_integer(state->pid) : NULL, "exit_status",
		known && state->exit_status >= 0 ? json_integer(state->exit_status) : NULL,
		"created", time_text(json_object_get(record, "created")), "upper",
		dn_container_upper(name).text);

	for (size_t i = 0; i < DN_COUNT(copied); i++) {
		json_t *value = json_object_get(record, copied[i]);

		json_object_set(described, copied[i], value ? value : json_null());
	}
	return described;
}

static json_t *command_cell(const json_t *words)
{
	char text[COMMAND_COLUMN_BYTES + 1] = "";
	size_t used = 0, i;
	const json_t *word;

	json_array_foreach(words, i, word)
		if (used < sizeof(text) && json_is_string(word))
			used += snprintf(text + used, sizeof(text) - used, "%s%s", i ? " " : "",
					 json_string_value(word));
	/* It may be cut in the middle of a character. */
	while (!dn_store_accepts(text))
		text[strlen(text) - 1] = '\0';
	return json_sprintf("%s%s", text, used < sizeof(text) ? "" : "...");
}

static int table_print(const json_t *containers)
{
	json_t *rows =
		json_pack("[[ssssss]]", "NAME", "IMAGE", "STATE", "EXIT", "CREATED", "COMMAND");
	const json_t *container;
	size_t i;

	json_array_foreach(containers, i, container) {
		const json_t *status = json_object_get(container, "exit_status");

		json_array_append_new(
			rows,
			json_pack("[oooooo]", dn_report_text(container, "name"),
				  dn_report_text(container, "image"),
				  dn_report_text(container, "state"),
				  json_is_null(status)
					  ? json_string("-")
					  : json_sprintf("%d", (int)json_integer_value(status)),
				  dn_report_text(container, "created"),
				  command_cell(json_object_get(container, "command"))));
	}
	return dn_report_table(rows);
}

static void sorted_insert(json_t *containers, const char *name, json_t *described)
{
	const json_t *other;
	size_t place;

	json_array_foreach(containers, place, other)
		if (strcmp(json_string_value(json_object_get(other, "name")), name) > 0)
			break;
	json_array_insert_new(containers, place, described);
}

enum {
	PS_JSON
};

static int ps_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	json_auto_t *records = NULL;
	json_auto_t *containers = json_array();
	struct dn_error error;
	const char *name;
	json_t *record;
	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	if (!status)
		status = dn_container_ask(&(struct dn_container)DN_CONTAINER_INIT(&pool, NULL),
					  "container-list", json_object(), DN_ANSWER_TIMEOUT_MS,
					  &records, &error);
	if (status < 0)
		return dn_command_finish(status, &error);
	json_object_foreach(records, name, record)
		sorted_insert(containers, name, container_describe(&pool, name, record));
	return arguments->options[PS_JSON] ? dn_report_json(containers) : table_print(containers);
}

const struct dn_command dn_command_ps = {
	.name = "ps",
	.operands = "POOL",
	.summary = "List the containers of a pool's backend, running or not",
	.operands_min = 1,
	.operands_max = 1,
	.options = {[PS_JSON] = DN_OPTION_JSON},
	.run = ps_run,
};

/* One that has never run here may still be in the backend. */
static int existence_check(struct dn_container *container, struct dn_error *error)
{
	int status = dn_container_load(container, error);

	if (status < 0 || container->state.phase != DN_PHASE_NEW)
		return status;
	return dn_container_ask(container, "container-get", json_object(), DN_ANSWER_TIMEOUT_MS,
				NULL, error);
}

enum {
	LOGS_FOLLOW
};

static int logs_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_container container = DN_CONTAINER_INIT(&pool, arguments->operands[1]);
	struct dn_error error;

	if (dn_container_check_name(arguments, container.name))
		return DN_EXIT_USAGE;

	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	if (!status)
		status = existence_check(&container, &error);
	if (!status)
		status = dn_output_log_print(&container, arguments->options[LOGS_FOLLOW], &error);
	return dn_command_finish(status, &error);
}

const struct dn_command dn_command_logs = {
	.name = "logs",
	.operands = "POOL NAME",
	.summary = "Print what a container has written to its standard output and error",
	.operands_min = 2,
	.operands_max = 2,
	.options = {[LOGS_FOLLOW] = {"follow", NULL, "go on until it ends"}},
	.letters = {[LOGS_FOLLOW] = 'f'},
	.run = logs_run,
};

/* What `stop` or `rm` does to several containers. All are signalled before any is waited for. */
struct ending {
	bool signals, kills, takes_over;
	uint64_t kill_ns;
	json_t *signalled; /* has the names of those that were running or starting */
	json_t *runs;	   /* by name, the pid that dn_container_await_run_end() is to be given */
	int (*finish)(struct dn_container *container, const struct ending *ending,
		      struct dn_error *error);
};

static void one_signal(struct dn_container *container, void *context)
{
	const struct ending *ending = context;

	/* One that is starting is killed as soon as it runs. */
	if (dn_container_signal_end(container, ending->kills) ||
	    (container->state.phase == DN_PHASE_RUNNING && dn_container_is_locked(container)))
		json_object_set_new(ending->signalled, container->name, json_true());

	bool is_starting = !container->state.pid && dn_monotonic_ns() >= ending->kill_ns;

	json_object_set_new(ending->runs, container->name,
			    json_integer(is_starting ? DN_ANY_RUN : container->state.pid));
}

static int containers_end(const struct dn_arguments *arguments, struct ending *ending)
{
	json_auto_t *signalled = json_object();
	json_auto_t *runs = json_object();
	json_auto_t *listed = json_array();
	char **names = arguments->operands + 1;
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	int result = EXIT_SUCCESS;

	for (char **name = names; *name; name++) {
		if (dn_container_check_name(arguments, *name))
			return DN_EXIT_USAGE;
		json_array_append_new(listed, json_string(*name));
	}

	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	ending->signalled = signalled;
	ending->runs = runs;
	if (!status && ending->signals)
		status = dn_containers_ask_end(&pool, listed, ending->kill_ns, one_signal, ending,
					       &error);
	if (status < 0)
		return dn_command_finish(status, &error);
	for (char **name = names; *name; name++) {
		dn_container_auto container = DN_CONTAINER_INIT(&pool, *name);

		result |= dn_command_finish(ending->finish(&container, ending, &error), &error);
	}
	return result;
}

enum {
	STOP_TIMEOUT
};

/* For one that was not running here: having stopped it would be a lie if it runs elsewhere. */
static int holder_check(const struct dn_container *container, bool known, struct dn_error *error)
{
	json_auto_t *record = NULL;
	const char *pool;
	int status =
		dn_container_ask(container, "container-get", json_pack("{sb}", "with_holder", true),
				 DN_ANSWER_TIMEOUT_MS, &record, error);

	if (status < 0 || json_unpack(record, "{s{ss}}", "holder", "pool", &pool))
		return known ? 0 : status;
	return dn_fail(error, -EBUSY, "container '%s' is held by pool '%s'; stop it there",
		       container->name, dn_name_valid(pool) ? pool : "?");
}

static int one_stop(struct dn_container *container, const struct ending *ending,
		    struct dn_error *error)
{
	int pid = (int)json_integer_value(json_object_get(ending->runs, container->name));
	int status = dn_container_await_run_end(container, pid, ending->kill_ns, error);
	enum dn_phase phase = container->state.phase;

	/* A later command has started it again. */
	if (status == -EALREADY)
		return 0;
	if (!status && phase == DN_PHASE_NEW)
		dn_container_erase(container);
	else if (!status && phase != DN_PHASE_EXITED)
		status = dn_container_settle(container, DN_PHASE_EXITED, error);
	/* One that we signalled may have removed itself. */
	if (status < 0 || json_object_get(ending->signalled, container->name))
		return status;
	return holder_check(container, phase != DN_PHASE_NEW, error);
}

static int stop_run(const struct dn_arguments *arguments)
{
	const char *text = arguments->options[STOP_TIMEOUT];
	unsigned long seconds = text ? strtoul(text, NULL, 10) : DN_STOP_GRACE_MS / 1000;

	if (text && (text[strspn(text, "0123456789")] || seconds > TIMEOUT_S_MAX))
		return dn_command_misused(arguments, "bad --timeout '%.80s'; give whole seconds",
					  text);
	return containers_end(arguments,
			      &(struct ending){.signals = true,
					       .kill_ns = dn_monotonic_ns() + seconds * DN_NS_PER_S,
					       .finish = one_stop});
}

const struct dn_command dn_command_stop = {
	.name = "stop",
	.operands = "POOL NAME...",
	.summary = "Stop containers, and wait until their data is durable",
	.details = "Each gets its image's StopSignal, or SIGTERM; and SIGKILL after the timeout.",
	.operands_min = 2,
	.operands_max = SIZE_MAX,
	.options = {[STOP_TIMEOUT] = {"timeout", "SECONDS", "before SIGKILL (default: 10)"}},
	.letters = {[STOP_TIMEOUT] = 't'},
	.run = stop_run,
};

enum {
	RM_FORCE,
	RM_TAKE_OVER,
};

static int one_remove(struct dn_container *container, const struct ending *ending,
		      struct dn_error *error)
{
	int status = ending->kills ? dn_container_await_end(container, 0, UINT64_MAX, error)
				   : dn_container_lock_idle(container, error);

	if (status == -EALREADY)
		return dn_fail(error, -EBUSY, "container '%s' is running; stop it, or use --force",
			       container->name);
	if (!status && ending->takes_over)
		status = dn_container_take_over(container, NULL, error);
	if (!status)
		status = dn_container_remove(container, NULL, error);
	/* One that we killed may have removed itself. */
	return status == -ENOENT && json_object_get(ending->signalled, container->name) ? 0
											: status;
}

static int rm_run(const struct dn_arguments *arguments)
{
	bool force = arguments->options[RM_FORCE];

	return containers_end(arguments,
			      &(struct ending){.signals = force,
					       .kills = force,
					       .takes_over = arguments->options[RM_TAKE_OVER],
					       .finish = one_remove});
}

const struct dn_command dn_command_rm = {
	.name = "rm",
	.operands = "POOL NAME...",
	.summary = "Remove containers and their files; volumes stay",
	.operands_min = 2,
	.operands_max = SIZE_MAX,
	.options =
		{
			[RM_FORCE] = {"force", NULL, "kill those that are running"},
			[RM_TAKE_OVER] = {"take-over", NULL,
					  "even those that another pool holds, which is cut off"},
		},
	.letters = {[RM_FORCE] = 'f'},
	.run = rm_run,
};
