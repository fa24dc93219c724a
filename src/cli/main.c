/* The danaus command: it finds the subcommand, which does the rest. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/fstab.h"
#include "common/util.h"

static const struct dn_command *const commands[] = {
	&dn_command_pool_create,  &dn_command_pool_list,    &dn_command_pool_resize,
	&dn_command_pool_stop,	  &dn_command_pool_start,   &dn_command_pool_serve,
	&dn_command_pool_restart, &dn_command_pool_destroy, &dn_command_balance,
	&dn_command_service_add,  &dn_command_service_list, &dn_command_service_remove,
	&dn_command_mount,	  &dn_command_umount,	    &dn_command_run_container,
	&dn_command_ps,		  &dn_command_logs,	    &dn_command_stop,
	&dn_command_start,	  &dn_command_rm,	    &dn_command_exec,
	&dn_command_env,	  &dn_command_status,	    &dn_command_events,
	&dn_command_check,	  &dn_command_flatten,	    &dn_command_warm,
	&dn_command_image_import, &dn_command_image_list,   &dn_command_image_commit,
	&dn_command_image_remove, &dn_command_image_prune,  &dn_command_top,
	&dn_command_trace,	  &dn_command_metrics,	    &dn_command_doctor,
	&dn_command_config_check,
};

/* If the command's name begins with this word, returns the rest of it: "" or " SECOND". */
static const char *name_after(const struct dn_command *command, const char *word)
{
	size_t length = strcspn(command->name, " ");

	return strlen(word) == length && !strncmp(command->name, word, length)
		       ? command->name + length
		       : NULL;
}

/* Lists the commands of one group, such as "pool", or all of them. */
static int overview_print(const char *group)
{
	printf("Usage: danaus COMMAND [OPTION...] [ARGUMENT...]\n\n"
	       "Danaus gives each tenant of a host its own filesystem client: a pool.\n\n"
	       "Commands:\n");
	for (size_t i = 0; i < DN_COUNT(commands); i++)
		if (!group || name_after(commands[i], group))
			printf("  %-14s %s\n", commands[i]->name, commands[i]->summary);
	printf("\nEvery command has --help. `danaus --version` prints the version.\n"
	       "Pools are kept in $DANAUS_STATE_DIR, and their sockets in $DANAUS_RUNTIME_DIR.\n");
	return EXIT_SUCCESS;
}

static int command_unknown(const char *group, const char *word)
{
	if (word)
		fprintf(stderr, "danaus: unknown command '%s'", word);
	else
		fprintf(stderr, "danaus: a command is missing");
	fprintf(stderr, " (see `danaus %s%s--help`)\n", group ? group : "", group ? " " : "");
	return DN_EXIT_USAGE;
}

static int dispatch(char **words)
{
	const char *group = NULL;

	for (size_t i = 0; *words && i < DN_COUNT(commands); i++) {
		const char *rest = name_after(commands[i], words[0]);

		if (!rest)
			continue;
		if (!*rest)
			return dn_command_run(commands[i], words + 1);
		if (words[1] && !strcmp(rest + 1, words[1]))
			return dn_command_run(commands[i], words + 2);
		group = words[0];
	}

	const char *word = words[group != NULL];

	if (word && (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help")))
		return overview_print(group);
	if (word && !group && !strcmp(word, "--version"))
		return puts("danaus " DN_VERSION) < 0;
	return command_unknown(group, word);
}

/* A message meant for a closed standard stream must not land in a state file or a socket. */
static void streams_reserve(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
	while (fd >= 0 && fd <= STDERR_FILENO);
	if (fd >= 0)
		close(fd);
}

int main(int argc, char **argv)
{
	streams_reserve();

	const char *name = argc ? basename(argv[0]) : "";
	char **words = argv + (argc > 0);
	int status;

	if (!strcmp(name, DN_MOUNT_HELPER))
		status = dn_fstab_mount(words);
	else if (!strcmp(name, DN_UMOUNT_HELPER))
		status = dn_fstab_umount(words);
	else
		status = dispatch(words);

	if (fflush(stdout) == 0 && !ferror(stdout))
		return status;
	fprintf(stderr, "danaus: cannot write the output: %m\n");
	return EXIT_FAILURE;
}
