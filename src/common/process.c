#include "common/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"

bool dn_process_read(pid_t pid, const char *file, char *text, size_t size)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);

	dn_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	text[length > 0 ? length : 0] = '\0';
	return length > 0;
}

/* The kernel escapes a newline in the name, which comes first. */
pid_t dn_process_of_thread(pid_t thread)
{
	char status[512];
	const char *line = dn_process_read(thread, "status", status, sizeof(status))
				   ? strstr(status, "\nTgid:")
				   : NULL;

	return line ? (pid_t)strtol(line + strlen("\nTgid:"), NULL, 10) : 0;
}

void dn_process_command(pid_t pid, char *command, size_t size)
{
	if (dn_process_read(pid, "comm", command, size) && *command)
		command[strlen(command) - 1] = '\0';
}
