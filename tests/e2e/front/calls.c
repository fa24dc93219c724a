/* usage: calls DIRECTORY OUTSIDE
 * DIRECTORY is empty. OUTSIDE is a file of another mount. */
#include "calls.h"

#include <stdlib.h>

static const char *top;

long show(const char *text, long result)
{
	if (result < 0)
		printf("%s: %s\n", text, strerror(errno));
	else
		printf("%s = %ld\n", text, result);
	return result;
}

void show_stat(const char *path)
{
	struct stat status;

	if (F(lstat)(path, &status) < 0)
		printf("%s: %s\n", path, strerror(errno));
	else if (S_ISDIR(status.st_mode))
		printf("%s: mode %o\n", path, status.st_mode);
	else
		printf("%s: mode %o, owner %u:%u, %lu links, %ld bytes\n", path, status.st_mode,
		       status.st_uid, status.st_gid, (unsigned long)status.st_nlink,
		       (long)status.st_size);
}

void put(const char *path, const char *text)
{
	int fd = F(open)(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);

	if (F(write)(fd, text, strlen(text)) < 0 || F(close)(fd) < 0)
		show(path, -1);
}

const char *absolute(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", top, name);
	return path;
}

static void try_outside(const char *outside)
{
	char byte = 0;

	F(symlink)(outside, "out");

	int fd = (int)SHOW(open, "out", O_RDONLY);

	SHOW(read, fd, &byte, 1);
	printf("%c\n", byte);
	SHOW(close, fd);
	SHOW(access, outside, R_OK);
	SHOW(rename, "out", "/dev/shm/danaus-never-made");
	SHOW(link, "/dev/null", "null");
	SHOW(open, "out/", O_RDONLY);
}

int main(int argc, char **argv)
{
	if (argc != 3 || F(chdir)(argv[1]) < 0)
		return EXIT_FAILURE;
	top = argv[1];
	umask(022);
	try_paths();
	try_names();
	try_listings();
	try_data();
	try_descriptors();
	try_attributes();
	try_outside(argv[2]);
	return EXIT_SUCCESS;
}
