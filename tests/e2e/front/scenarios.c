/* usage: scenarios [NAME]
 * Runs one scenario, or lists them. */
#include "scenarios.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>

void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: %s (last error: %s)\n", file, line, condition, strerror(errno));
	_exit(EXIT_FAILURE);
}

int make_file(const char *path, const char *text)
{
	int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);

	CHECK(fd >= 0 && pwrite(fd, text, strlen(text), 0) == (ssize_t)strlen(text));
	return fd;
}

bool reads(int fd, const char *text)
{
	char got[64];
	ssize_t size = (ssize_t)strlen(text);

	return read(fd, got, size) == size && !memcmp(got, text, size);
}

bool holds(const char *path, const char *text)
{
	int fd = open(path, O_RDONLY);
	char more;
	bool same = fd >= 0 && reads(fd, text) && read(fd, &more, 1) == 0;

	return close(fd) == 0 && same;
}

void await_success(pid_t child)
{
	int status;

	CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

bool in_child(void)
{
	pid_t child = fork();

	if (child)
		await_success(child);
	return !child;
}

int main(int argc, char **argv)
{
	const struct scenario *const groups[] = {process_scenarios,
						 thread_scenarios,
						 sharing_scenarios,
						 kernel_scenarios,
						 signal_scenarios,
						 flag_scenarios,
						 NULL};

	syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
	for (const struct scenario *const *group = groups; *group; group++) {
		for (const struct scenario *scenario = *group; scenario->name; scenario++) {
			if (argc < 2) {
				puts(scenario->name);
			} else if (!strcmp(argv[1], scenario->name)) {
				scenario->run();
				/* Sandboxes leave little else allowed. */
				_exit(EXIT_SUCCESS);
			}
		}
	}
	return argc < 2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
