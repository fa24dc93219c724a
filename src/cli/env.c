/* danaus env: what puts a program that something else starts on the fast path. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/report.h"
#include "container/layout.h"
#include "engine/engine.h"
#include "ring/attach.h"

#define SHELL_PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789%+,-./:=@_"

enum {
	ENV_PODMAN,
	ENV_JSON,
};

static void quoted_print(const char *value)
{
	putchar('\'');
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	putchar('\'');
}

static void export_print(const char *name, const char *value)
{
	printf("export %s=", name);
	quoted_print(value);
	putchar('\n');
}

static int variables_print(const char *preload, const char *socket, bool as_json)
{
	if (as_json) {
		json_auto_t *report =
			json_pack("{ss, ss}", "LD_PRELOAD", preload, DN_SOCKET_VARIABLE, socket);

		return dn_report_json(report);
	}
	export_print("LD_PRELOAD", preload);
	export_print(DN_SOCKET_VARIABLE, socket);
	return EXIT_SUCCESS;
}

/* Only those that need it are quoted, so that a plain $(...) usually works. */
static int words_print(const json_t *words)
{
	const json_t *word;
	size_t i;

	json_array_foreach(words, i, word) {
		const char *text = json_string_value(word);

		if (text[strspn(text, SHELL_PLAIN)])
			quoted_print(text);
		else
			fputs(text, stdout);
		putchar(i + 1 < json_array_size(words) ? ' ' : '\n');
	}
	return EXIT_SUCCESS;
}

static int podman_words(const struct dn_pool *pool, json_t **words, struct dn_error *error)
{
	struct dn_pathname socket = dn_pool_runtime_file(pool, DN_POOL_ATTACH), library;
	pid_t supervisor = dn_pool_supervisor(pool);
	int status = dn_places_own_file(DN_PRELOAD_FILE, &library, error);

	if (status < 0)
		return status;
	if (supervisor < 0)
		return dn_pool_supervisor_open(pool, error);
	*words = json_pack(
		"[s, s++, s++, s, s]", dn_pathname("--ipc=ns:/proc/%d/ns/ipc", supervisor).text,
		"--volume=", socket.text, ":" DN_CONTAINER_SOCKET ":ro", "--volume=", library.text,
		":" DN_CONTAINER_LIBRARY ":ro", "--env=" DN_SOCKET_VARIABLE "=" DN_CONTAINER_SOCKET,
		"--env=LD_PRELOAD=" DN_CONTAINER_LIBRARY);
	if (!*words || strchr(socket.text, ':') || strchr(library.text, ':'))
		return dn_fail(error, -EINVAL,
			       "podman cannot mount %s or %s; move them to paths of UTF-8, without "
			       "a colon",
			       socket.text, library.text);
	return 0;
}

static int podman_print(const struct dn_pool *pool, bool as_json)
{
	json_auto_t *words = NULL;
	struct dn_error error;
	int status = podman_words(pool, &words, &error);

	if (status < 0)
		return dn_command_finish(status, &error);
	return as_json ? dn_report_json(words) : words_print(words);
}

static int env_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	char *preload = NULL;
	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	if (!status && !dn_pool_supervisor(&pool))
		status = dn_pool_stopped(&pool, &error);
	if (!status && arguments->options[ENV_PODMAN])
		return podman_print(&pool, arguments->options[ENV_JSON]);
	if (!status)
		status = dn_pool_preload_list(&pool, true, &preload, &error);
	if (status)
		return dn_command_finish(status, &error);
	if (pool.config.private_ipc)
		fprintf(stderr,
			"danaus: warning: pool '%s' has a private IPC namespace, so a program "
			"outside it stays on FUSE; use `danaus exec`, or a pool with --ipc host\n",
			pool.name);
	status = variables_print(preload, dn_pool_runtime_file(&pool, DN_POOL_ATTACH).text,
				 arguments->options[ENV_JSON]);
	free(preload);
	return status;
}

const struct dn_command dn_command_env = {
	.name = "env",
	.operands = "POOL",
	.summary = "Print the variables that preload a pool's library by hand",
	.details =
		"Use it as: eval \"$(danaus env POOL)\". The pool needs --ipc host.\n"
		"Or, with any pool: podman run $(danaus env POOL --podman) --rootfs MOUNTPOINT ...",
	.operands_min = 1,
	.operands_max = 1,
	.options =
		{
			[ENV_PODMAN] = {"podman", NULL, "print arguments for `podman run` instead"},
			[ENV_JSON] = DN_OPTION_JSON,
		},
	.run = env_run,
};
