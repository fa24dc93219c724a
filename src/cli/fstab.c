#include "cli/fstab.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/nearest.h"
#include "common/text.h"
#include "common/util.h"
#include "engine/engine.h"
#include "engine/kernel_mount.h"
#include "engine/units.h"
#include "engine/wait.h"

enum {
	EXIT_MISUSED = 1,
	EXIT_NOT_MOUNTED = 32,
	WORDS_MAX = 2 * DN_OPTIONS_MAX,
};

/* What mount(8) passes its helpers. */
struct request {
	char *operands[2];
	size_t operand_count;
	char *options;
	bool letters[128];
};

/* For mount(8) or systemd alone, or true of every mount of ours. */
static const char *const passed_over[] = {
	"defaults", "rw",   "auto", "noauto",  "nofail",   "_netdev",	 "nouser",  "async",
	"dev",	    "suid", "exec", "noatime", "relatime", "nodiratime", "comment", NULL};

static bool request_take(char **words, struct request *request)
{
	for (; *words; words++) {
		char *word = *words;

		if (*word != '-' && request->operand_count == DN_COUNT(request->operands))
			return false;
		if (*word != '-')
			request->operands[request->operand_count++] = word;
		else if (!strcmp(word, "-o") && words[1])
			request->options = *++words;
		else if (!strcmp(word, "-t") && words[1])
			words++;
		else if (word[1 + strspn(word + 1, "flnrsv")])
			return false;
		else
			while (*++word)
				request->letters[(int)*word] = true;
	}
	return true;
}

static bool is_passed_over(const char *name)
{
	return !strncasecmp(name, "x-", 2) || !strcmp(dn_nearest_of(name, passed_over), name);
}

/* Adds the option as `danaus mount` takes it. Returns false once it has complained. */
static bool option_take(json_t *flags, char *option, bool sloppy)
{
	char *value = option, *name = strsep(&value, "=");
	struct dn_nearest nearest = {.typed = name};

	if (!*name || is_passed_over(name))
		return true;
	if (!strcmp(name, "ro"))
		name = "read-only";
	for (char *at = name; (at = strchr(at, '_'));)
		*at = '-';
	if (dn_command_option_index(&dn_command_mount, name) >= 0)
		return !json_array_append_new(
			flags, json_sprintf("--%s%s%s", name, value ? "=" : "", value ?: ""));
	for (const struct dn_option *known = dn_command_mount.options; known->name; known++)
		dn_nearest_offer(&nearest, known->name);
	if (!sloppy)
		fprintf(stderr,
			"danaus: a mount cannot have the option '%.80s'; the nearest is '%s'\n",
			name, nearest.best);
	return sloppy;
}

/* A stopped pool is started. What that brings back at the point gives way to what is asked now. */
static int pool_ready(const char *name, const char *point, bool *is_mounted)
{
	dn_pool_auto pool = DN_POOL_INIT;
	dn_channel_auto channel = DN_CHANNEL_INIT(&pool);
	struct dn_error error;
	int status = dn_pool_open(&pool, name, &error);

	if (status < 0)
		return dn_command_finish(status, &error);
	if (dn_pool_supervisor(&pool)) {
		*is_mounted = dn_kernel_mount_find(name, point);
		return 0;
	}
	dn_wait_catch_interrupts();
	if (dn_command_finish(dn_pool_start(&pool, &error), &error) && !dn_pool_supervisor(&pool))
		return EXIT_FAILURE;
	if (!dn_kernel_mount_find(name, point))
		return 0;
	return dn_command_finish(dn_pool_unmount(&channel, point, false, &error), &error);
}

/* Unless util-linux has a note of a mount, umount(8) asks statfs() for its type, which is just
 * "fuse", and so runs no helper. Any option that begins with "x-" makes a note. */
static void mount_note(const char *pool, const char *point)
{
	pid_t child = fork();

	if (child > 0)
		waitpid(child, NULL, 0);
	if (child)
		return;
	execl("/bin/mount", "mount", "--fake", "--internal-only", "--no-canonicalize", "-t",
	      "fuse.danaus", "-o", "x-danaus", dn_pathname(DN_SOURCE_PREFIX "%s", pool).text, point,
	      NULL);
	_exit(EXIT_FAILURE);
}

static int mount_make(char *pool, const char *given_point, const json_t *flags, bool is_fake)
{
	struct dn_pathname point;
	char *words[WORDS_MAX + 3] = {pool, point.text};
	bool is_mounted = false;

	if (dn_pathname_resolve(given_point, &point) < 0)
		point = dn_pathname("%s", given_point);
	for (size_t i = 0; i < json_array_size(flags) && i < WORDS_MAX; i++)
		words[2 + i] = (char *)json_string_value(json_array_get(flags, i));
	if (is_fake)
		return 0;
	if (pool_ready(pool, point.text, &is_mounted))
		return EXIT_NOT_MOUNTED;
	if (is_mounted) {
		fprintf(stderr, "danaus: pool '%s' is already mounted at %s, and stays as it is\n",
			pool, point.text);
		return 0;
	}

	int exit_status = dn_command_run(&dn_command_mount, words);

	if (!exit_status)
		mount_note(pool, point.text);
	return exit_status == DN_EXIT_USAGE ? EXIT_MISUSED : exit_status * EXIT_NOT_MOUNTED;
}

int dn_fstab_mount(char **words)
{
	struct request request = {0};
	json_auto_t *flags = json_array();

	if (!request_take(words, &request) || request.operand_count != 2) {
		fputs("usage: mount -t danaus POOL[:/PATH] MOUNTPOINT [-o OPTION[,OPTION...]]\n"
		      "The options are those of `danaus mount`, without their dashes.\n",
		      stderr);
		return EXIT_MISUSED;
	}

	char *path = request.operands[0];

	/* The kernel's table names it so. A pool that is itself called danaus has a path there. */
	if (!strncmp(path, DN_SOURCE_PREFIX, strlen(DN_SOURCE_PREFIX)) &&
	    path[strlen(DN_SOURCE_PREFIX)] != '/')
		path += strlen(DN_SOURCE_PREFIX);

	char *pool = strsep(&path, ":");

	if (!dn_name_valid(pool)) {
		fprintf(stderr, "danaus: " DN_BAD_POOL_NAME "\n", pool, DN_NAME_MAX);
		return EXIT_MISUSED;
	}
	if (path && !option_take(flags, dn_pathname("path=%s", path).text, false))
		return EXIT_MISUSED;
	while (request.options)
		if (!option_take(flags, strsep(&request.options, ","), request.letters['s']))
			return EXIT_MISUSED;
	return mount_make(pool, request.operands[1], flags, request.letters['f']);
}

/* It is not if it is a bind mount of one, or if its pool has died. */
static bool is_served(const char *name, const char *point)
{
	dn_pool_auto pool = DN_POOL_INIT;
	json_auto_t *report = NULL;
	const json_t *mount;
	size_t i;

	if (dn_pool_open(&pool, name, NULL) ||
	    dn_channel_status(&pool, DN_ANSWER_TIMEOUT_MS, &report, NULL))
		return false;
	json_array_foreach(json_object_get(report, "mounts"), i, mount)
		if (dn_texts_equal(dn_json_text(mount, "mount_point"), point))
			return true;
	return false;
}

int dn_fstab_umount(char **words)
{
	struct request request = {0};
	struct dn_pathname point;

	if (!request_take(words, &request) || request.operand_count != 1 ||
	    dn_pathname_resolve(request.operands[0], &point) < 0) {
		fputs("usage: umount [-f] [-l] MOUNTPOINT\n", stderr);
		return EXIT_MISUSED;
	}

	struct dn_pathname pool = dn_kernel_mount_pool(point.text);
	bool force = request.letters['f'], lazy = request.letters['l'];
	char *command[] = {pool.text, point.text, force ? "--force" : NULL, NULL};

	if (!lazy && is_served(pool.text, point.text))
		return dn_command_run(&dn_command_umount, command) ? EXIT_NOT_MOUNTED : 0;
	if (!umount2(point.text,
		     UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0) | (force ? MNT_FORCE : 0)))
		return 0;
	fprintf(stderr, "danaus: cannot unmount %s: %m\n", point.text);
	return EXIT_NOT_MOUNTED;
}
