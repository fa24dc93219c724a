#include "container/joining.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "common/cleanup.h"
#include "container/attach.h"
#include "container/bundle.h"
#include "container/user.h"
#include "engine/engine.h"

static int not_running(const struct dn_container *container, struct dn_error *error)
{
	return dn_fail(error, -ESRCH,
		       "no container '%s' is running in pool '%s'; see `danaus ps %s`",
		       container->name, container->pool->name, container->pool->name);
}

static int user_set(const struct dn_container *container, int init, json_t *process,
		    const char *spec, struct dn_error *error)
{
	dn_autoclose int root =
		open(dn_pathname("/proc/%d/root", container->state.pid).text, O_PATH | O_CLOEXEC);
	json_t *user;

	/* While it lives, the pid was its own. */
	if (root < 0 || poll(&(struct pollfd){.fd = init, .events = POLLIN}, 1, 0))
		return not_running(container, error);

	int status = dn_user_resolve(root, spec, &user, error);

	if (!status && json_object_set_new(process, "user", user) < 0)
		return dn_fail(error, -ENOMEM, "out of memory");
	return status;
}

/* Ours is the last of the list. */
static int preload_drop(json_t *env)
{
	const char *list = dn_env_get(env, "LD_PRELOAD");
	const char *ours = list ? strstr(list, DN_CONTAINER_LIBRARY) : NULL;

	if (!ours)
		return 0;
	return dn_env_set(
		env, json_sprintf("LD_PRELOAD=%.*s", (int)(ours - list) - (ours > list), list));
}

static int process_change(json_t *process, const struct dn_joining *joining)
{
	json_t *env = json_object_get(process, "env"), *variable;
	int status = joining->no_preload ? preload_drop(env) : 0;
	size_t i;

	if (!status && joining->terminal && !dn_env_get(env, "TERM"))
		status = dn_env_set(env, json_string(DN_CONTAINER_TERM));
	json_array_foreach(joining->env, i, variable)
		status = status ? status : dn_env_set(env, json_incref(variable));
	json_object_del(process, "consoleSize");
	if (status)
		return status;
	return json_object_update_new(
		process, json_pack("{sO, sb, ss*, so*}", "args", joining->command, "terminal",
				   joining->terminal, "cwd", joining->workdir, "consoleSize",
				   joining->terminal ? dn_terminal_describe_size() : NULL));
}

static void output_close(void *launched, int output)
{
	dn_launched_hang_up(launched, output);
}

static int process_run(const struct dn_container *container, const json_t *process,
		       bool interactive, struct dn_error *error)
{
	__attribute__((cleanup(dn_launched_close))) struct dn_launched launched = DN_LAUNCHED_INIT;
	int ends[2] = {-1, -1};

	if (interactive && pipe2(ends, O_CLOEXEC) < 0)
		return dn_fail(error, -errno, "cannot make a pipe: %m");

	dn_autoclose int theirs = ends[0], ours = ends[1];
	int status = dn_runtime_exec(container, process, theirs, &launched, error);

	if (status < 0)
		return status;

	struct dn_attachment attachment = {
		.finished = launched.process, .output_lost = output_close, .context = &launched};

	dn_close_at(&theirs);
	dn_attachment_fill(&attachment, &launched, dn_take_fd(&ours));
	dn_attach(&attachment);
	return dn_launched_reap(&launched);
}

int dn_container_join(struct dn_container *container, const struct dn_joining *joining,
		      struct dn_error *error)
{
	int status = dn_container_load(container, error);

	if (status < 0)
		return status;

	dn_autoclose int init = dn_container_process_open(container);
	json_auto_t *config = json_load_file(
		dn_container_runtime_file(container, DN_BUNDLE_CONFIG).text, 0, NULL);
	json_t *process = json_object_get(config, "process");

	if (init < 0 || !process)
		return not_running(container, error);
	if (process_change(process, joining) < 0)
		return dn_fail(error, -ENOMEM, "out of memory");
	if (joining->user)
		status = user_set(container, init, process, joining->user, error);
	/* The runtime joins only the namespaces that it made. */
	if (!status)
		status = dn_pool_enter(container->pool, error);
	return status < 0 ? status : process_run(container, process, joining->interactive, error);
}
