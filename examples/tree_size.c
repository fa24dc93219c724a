/* Adds up the sizes of the files beneath a directory, through libdanaus.
 *
 *     cc tree_size.c $(pkg-config --cflags --libs danaus) -o tree_size
 *     danaus exec POOL --no-preload -- ./tree_size MOUNTPOINT
 */
#include <danaus.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Returns the size, or -1 with errno set. */
static long long size_of(int parent, const char *name)
{
	struct stat status;

	if (danaus_fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;
	if (!S_ISDIR(status.st_mode))
		return status.st_size;

	int fd = danaus_openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DANAUS_DIR *dir = fd < 0 ? NULL : danaus_fdopendir(fd);
	long long total = 0;
	struct dirent *entry;

	if (!dir)
		return -1;
	while (total >= 0 && (errno = 0, entry = danaus_readdir(dir))) {
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
			continue;

		long long size = size_of(fd, entry->d_name);

		total = size < 0 ? -1 : total + size;
	}

	int error = errno;

	danaus_closedir(dir);
	errno = error;
	return error ? -1 : total;
}

int main(int argc, char **argv)
{
	if (argc != 2) {
		fprintf(stderr, "usage: %s DIRECTORY\n", argv[0]);
		return 2;
	}

	long long size = size_of(AT_FDCWD, argv[1]);

	if (size < 0) {
		perror(argv[1]);
		return 1;
	}
	printf("%lld\n", size);
	return 0;
}
