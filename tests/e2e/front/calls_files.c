/* Data, descriptors and attributes. */
#include "calls.h"

enum {
	LARGE = (5 << 19) + 123, /* several requests' worth */
	PART = 700001,
};

static char pattern[LARGE], back[LARGE];

static void show_text(int fd)
{
	char text[64];
	ssize_t size = F(pread)(fd, text, sizeof(text), 0);

	for (ssize_t i = 0; i < size; i++)
		putchar(text[i] ? text[i] : '_');
	printf(" at %ld\n", (long)F(lseek)(fd, 0, SEEK_CUR));
}

static void try_small(void)
{
	char text[8];
	struct iovec parts[] = {{"ab", 2}, {NULL, 0}, {"cde", 3}};
	int fd = (int)SHOW(open, "small", O_RDWR | O_CREAT | O_EXCL, 0666);

	SHOW(write, fd, "0123", 4);
	SHOW(writev, fd, parts, 3);
	SHOW(pwrite, fd, "X", 1, 12);
	SHOW(pwritev, fd, parts, 1, 1);
	SHOW(write, fd, "", 0);
	show_text(fd);
	SHOW(read, fd, text, sizeof(text));
	SHOW(read, fd, text, sizeof(text));
	SHOW(pread, fd, text, 1, -1);
	SHOW(pread, fd, text, 1, LONG_MAX);
	SHOW(pread, fd, text, 1, 1L << 40);
	SHOW(pwrite, fd, text, 1, -1);
	SHOW(lseek, fd, -1, SEEK_SET);
	SHOW(lseek, fd, -3, SEEK_END);
	SHOW(lseek, fd, -30, SEEK_CUR);
	SHOW(lseek, fd, 0, 77);
	SHOW(lseek, fd, 0, SEEK_DATA);
	SHOW(lseek, fd, 0, SEEK_HOLE);
	SHOW(lseek, fd, 13, SEEK_DATA);
	SHOW(ftruncate, fd, 3);
	SHOW(truncate, "small", 6);
	SHOW(ftruncate, fd, -1);
	SHOW(truncate, "p", 0);
	show_text(fd);
	SHOW(fcntl, fd, F_SETFL, O_APPEND);
	SHOW(lseek, fd, 0, SEEK_SET);
	SHOW(write, fd, "end", 3);
	SHOW(pwrite, fd, "!", 1, 0);
	show_text(fd);
	SHOW(fsync, fd);
	SHOW(fdatasync, fd);
	SHOW(syncfs, fd);
	SHOW(posix_fadvise, fd, 0, 0, POSIX_FADV_SEQUENTIAL);
	SHOW(posix_fadvise, fd, 0, 0, 99);
	SHOW(fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, 2);
	SHOW(fallocate, fd, 0, 0, 0);
	SHOW(fallocate, fd, 0, 0, 14);
	SHOW(unlink, "small");
	show_text(fd);
	SHOW(close, fd);
	SHOW(close, fd);
	SHOW(read, fd, text, 1);
}

static void check_back(int fd, size_t size)
{
	memset(back, 0, sizeof(back));
	SHOW(pread, fd, back, sizeof(back), 0);
	printf("equal: %d\n", !memcmp(pattern, back, size));
}

static void try_large(void)
{
	struct iovec out[] = {{pattern, PART}, {pattern + PART, LARGE - PART}};
	struct iovec in[] = {{back, 1}, {back + 1, 2 * PART}, {back + 1 + 2 * PART, PART}};
	int fd = F(open)("large", O_RDWR | O_CREAT, 0666);
	int copy = F(open)("copy", O_RDWR | O_CREAT | O_SYNC, 0666);
	off_t from = 0, to = 0;

	for (size_t i = 0; i < LARGE; i++)
		pattern[i] = (char)(i * 7 + i / 4093);
	SHOW(writev, fd, out, 2);
	check_back(fd, LARGE);
	memset(back, 0, sizeof(back));
	SHOW(preadv, fd, in, 3, 0);
	printf("equal: %d\n", !memcmp(pattern, back, 3 * PART + 1));
	/* Either call may stop early. */
	while (from < PART && F(copy_file_range)(fd, &from, copy, &to, PART - from, 0) > 0)
		;
	SHOW(lseek, copy, to, SEEK_SET);
	SHOW(lseek, fd, from, SEEK_SET);
	while (F(sendfile)(copy, fd, NULL, LARGE) > 0)
		;
	SHOW(lseek, fd, 0, SEEK_CUR);
	check_back(copy, LARGE);
	SHOW(ftruncate, fd, 0);
	SHOW(fcntl, fd, F_SETFL, O_APPEND);
	SHOW(write, fd, pattern, LARGE);
	SHOW(lseek, fd, 0, SEEK_CUR);
	check_back(fd, LARGE);
	F(close)(fd);
	F(close)(copy);
}

static void try_wrong_access(void)
{
	char byte;
	int reader = F(open)("p/f", O_RDONLY), writer = F(open)("p/f", O_WRONLY);
	int dir = F(open)("p", O_RDONLY);

	SHOW(write, reader, "x", 1);
	SHOW(ftruncate, reader, 0);
	SHOW(fallocate, reader, 0, 0, 1);
	SHOW(fsync, reader);
	SHOW(read, writer, &byte, 1);
	SHOW(pread, writer, &byte, 1, 0);
	SHOW(read, dir, &byte, 1);
	SHOW(write, dir, "x", 1);
	SHOW(ftruncate, dir, 0);
	SHOW(fsync, dir);
	F(close)(reader);
	F(close)(writer);
	F(close)(dir);
	SHOW(close, F(open)("p/f", O_RDONLY | O_TRUNC));
	show_stat("p/f");
}

void try_data(void)
{
	try_small();
	try_large();
	try_wrong_access();
}

void try_descriptors(void)
{
	put("digits", "0123456789");

	int fd = (int)SHOW(open, "digits", O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_DSYNC);
	int copy = (int)SHOW(dup, fd);
	int high = (int)SHOW(fcntl, fd, F_DUPFD_CLOEXEC, 20);

	SHOW(fcntl, fd, F_GETFD);
	SHOW(fcntl, copy, F_GETFD);
	SHOW(fcntl, high, F_GETFD);
	SHOW(fcntl, copy, F_SETFD, FD_CLOEXEC);
	SHOW(fcntl, copy, F_GETFD);
	SHOW(fcntl, fd, F_GETFL);
	SHOW(fcntl, copy, F_SETFL, O_WRONLY | O_TRUNC);
	SHOW(fcntl, high, F_GETFL);
	SHOW(fcntl, fd, F_DUPFD, -1);
	SHOW(lseek, copy, 4, SEEK_SET);
	SHOW(close, fd);
	SHOW(write, high, "x", 1);
	show_text(copy);
	SHOW(dup2, copy, copy);
	SHOW(dup3, copy, copy, 0);
	SHOW(dup2, copy, -1);
	SHOW(dup2, 99, copy);
	SHOW(open, "p", O_RDONLY);
	SHOW(dup3, copy, fd, O_CLOEXEC);
	SHOW(fcntl, fd, F_GETFD);
	show_text(fd);
	SHOW(dup2, STDIN_FILENO, fd);
	SHOW(lseek, fd, 0, SEEK_CUR);
	show_text(high);
	F(close)(fd);
	F(close)(copy);
	F(close)(high);
}

static void show_times(int fd)
{
	struct stat status = {0};

	F(fstat)(fd, &status);
	printf("times %ld.%ld %ld.%ld\n", (long)status.st_atim.tv_sec, status.st_atim.tv_nsec,
	       (long)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

static void try_xattrs(int fd)
{
	char value[32] = "";

	SHOW(getxattr, "owned", "user.a", value, sizeof(value));
	SHOW(setxattr, "owned", "user.a", "one", 3, XATTR_REPLACE);
	SHOW(setxattr, "owned", "user.a", "one", 3, XATTR_CREATE);
	SHOW(fsetxattr, fd, "user.a", "two", 3, XATTR_CREATE);
	SHOW(fsetxattr, fd, "user.a", "four", 4, 0);
	SHOW(fsetxattr, fd, "", "x", 1, 0);
	SHOW(fsetxattr, fd, "user.a", "x", 1, 8);
	SHOW(lsetxattr, "p/to-f", "user.a", "x", 1, 0);
	SHOW(fgetxattr, fd, "user.a", NULL, 0);
	SHOW(fgetxattr, fd, "user.a", value, 2);
	SHOW(lgetxattr, "owned", "user.a", value, sizeof(value));
	puts(value);
	SHOW(listxattr, "owned", NULL, 0);
	SHOW(flistxattr, fd, value, 2);
	SHOW(llistxattr, "owned", value, sizeof(value));
	puts(value);
	SHOW(removexattr, "owned", "user.a");
	SHOW(fremovexattr, fd, "user.a");
}

void try_attributes(void)
{
	struct timespec both[] = {{1000, 1}, {2000, 2}}, one[] = {{0, UTIME_OMIT}, {3000, 3}};
	struct timespec wrong[] = {{0, -1}, {0, 0}};

	put("owned", "x");

	int fd = F(open)("owned", O_RDONLY);

	SHOW(access, "owned", R_OK | W_OK);
	SHOW(access, "owned", X_OK);
	SHOW(access, "owned", 8);
	SHOW(chmod, "owned", 06755);
	SHOW(faccessat, AT_FDCWD, "owned", X_OK, AT_EACCESS);
	show_stat("owned");
	SHOW(chown, "owned", 12, -1);
	show_stat("owned");
	SHOW(fchown, fd, -1, 34);
	SHOW(fchmod, fd, 0400);
	show_stat("owned");
	SHOW(lchown, "p/to-f", 5, 6);
	show_stat("p/to-f");
	show_stat("p/f");
	SHOW(utimensat, AT_FDCWD, "owned", both, 0);
	show_times(fd);
	SHOW(futimens, fd, one);
	show_times(fd);
	SHOW(futimens, fd, wrong);
	SHOW(utimensat, AT_FDCWD, "absent", NULL, 0);
	try_xattrs(fd);
	F(close)(fd);
}
