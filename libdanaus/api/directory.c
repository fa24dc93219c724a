/* Directory streams, and the working directory. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "api/api.h"
#include "core/host.h"
#include "core/places.h"
#include "core/scratch.h"
#include "core/session.h"
#include "core/table.h"

/* It lives in a scratch buffer, since the library never calls malloc. */
struct danaus_dir {
	int fd;
	long position;
	size_t next, size; /* in entries */
	alignas(struct dirent) char entries[32 << 10];
};

_Static_assert(sizeof(struct danaus_dir) <= DN_SCRATCH_BYTES, "a stream fits in a scratch buffer");
_Static_assert(offsetof(struct dirent, d_name) == offsetof(struct dn_dirent, name),
	       "entries are handed out as they come");

static DANAUS_DIR *stream_for(int fd, long position)
{
	DANAUS_DIR *dir = (DANAUS_DIR *)dn_scratch_borrow();

	if (!dir) {
		errno = ENOMEM;
		return NULL;
	}
	dir->fd = fd;
	dir->position = position;
	dir->next = dir->size = 0;
	return dir;
}

DANAUS_DIR *danaus_opendir(const char *path)
{
	int fd = danaus_open(path, O_RDONLY | O_NONBLOCK | O_DIRECTORY | O_CLOEXEC);
	DANAUS_DIR *dir = fd < 0 ? NULL : stream_for(fd, 0);

	if (!dir && fd >= 0)
		dn_api_sys(SYS_close, fd);
	return dir;
}

DANAUS_DIR *danaus_fdopendir(int fd)
{
	struct stat status;

	if (danaus_fstat(fd, &status) < 0)
		return NULL;
	if (!S_ISDIR(status.st_mode)) {
		errno = ENOTDIR;
		return NULL;
	}

	off_t position = danaus_lseek(fd, 0, SEEK_CUR);

	return position < 0 ? NULL : stream_for(fd, position);
}

struct dirent *danaus_readdir(DANAUS_DIR *dir)
{
	if (dir->next >= dir->size) {
		long size = dn_api_sys(SYS_getdents64, dir->fd, dir->entries, sizeof(dir->entries));

		/* A directory that has been removed is merely at its end. */
		if (size == -ENOENT || dn_api_result(size) <= 0)
			return NULL;
		dir->next = 0;
		dir->size = size;
	}

	struct dirent *entry = (struct dirent *)(dir->entries + dir->next);

	dir->next += entry->d_reclen;
	dir->position = entry->d_off;
	return entry;
}

void danaus_seekdir(DANAUS_DIR *dir, long position)
{
	dn_api_sys(SYS_lseek, dir->fd, position, SEEK_SET);
	dir->position = position;
	dir->next = dir->size = 0;
}

void danaus_rewinddir(DANAUS_DIR *dir)
{
	danaus_seekdir(dir, 0);
}

long danaus_telldir(DANAUS_DIR *dir)
{
	return dir->position;
}

int danaus_dirfd(DANAUS_DIR *dir)
{
	return dir->fd;
}

int danaus_closedir(DANAUS_DIR *dir)
{
	int fd = dir->fd;

	dn_scratch_return((char *)dir);
	return danaus_close(fd);
}

static bool is_without_fuse(int fd)
{
	struct dn_file *file = dn_table_get(fd);
	bool is = file && !dn_mount_has_fuse(&file->mount);

	if (file)
		dn_file_put(file);
	return is;
}

static long enter_in_kernel(int fd)
{
	dn_lock();

	long result = dn_api_sys(SYS_fchdir, fd);
	int before = result < 0 ? AT_FDCWD : atomic_exchange(&dn_host.working_directory, AT_FDCWD);

	dn_unlock();
	if (before != AT_FDCWD)
		dn_api_sys(SYS_close, before);
	return result;
}

/* Out of the way of the numbers that the program expects, if its limit allows. */
static long duplicate_high(int fd)
{
	long copy = dn_api_sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 1000);

	return copy < 0 ? dn_api_sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : copy;
}

/* The descriptor is replaced in place, since another thread may have just read its number. */
static long enter_without_fuse(int fd)
{
	dn_lock();

	int before = dn_host.working_directory;
	long result = before == AT_FDCWD ? duplicate_high(fd)
					 : dn_api_sys(SYS_dup3, fd, before, O_CLOEXEC);

	if (result >= 0)
		dn_host.working_directory = (int)result;
	dn_unlock();
	return result;
}

int danaus_fchdir(int fd)
{
	if (!is_without_fuse(fd))
		return (int)dn_api_result(enter_in_kernel(fd));

	long result = dn_api_sys(SYS_faccessat2, fd, ".", X_OK, AT_EACCESS);

	return dn_api_result(result < 0 ? result : enter_without_fuse(fd)) < 0 ? -1 : 0;
}

int danaus_chdir(const char *path)
{
	/* The kernel's directories need not be readable. */
	long fd = dn_api_sys(SYS_openat, AT_FDCWD, path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fd == -EOPNOTSUPP)
		fd = dn_api_sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return (int)dn_api_result(fd);

	int result = danaus_fchdir((int)fd);

	dn_api_sys(SYS_close, fd);
	return result;
}

/* Returns the size of the path with its NUL, or -errno. */
static long path_of(const struct dn_file *file, char *path)
{
	uint32_t generation;
	char *end;

	do {
		const struct dn_places *map = dn_places_get(&generation);
		const struct dn_place *place = dn_places_find(map, file->mount.id);

		end = place ? stpcpy(path, dn_place_path(map, place)) : NULL;
	} while (!dn_places_held(generation));
	if (!end)
		return -ENOENT;

	struct dn_question question = {.request = {.op = DN_OP_PATH, .node = file->node},
				       .answer = end + 1,
				       .answer_size = PATH_MAX};
	long length = dn_ask(&question);

	if (length < 0 || length >= PATH_MAX)
		return length < 0 ? length : -ENAMETOOLONG;
	end[1 + length] = 0;
	*end = end[1] || end == path ? '/' : 0;
	return (long)strlen(path) + 1;
}

static long copy_path_of(const struct dn_file *file, char *buffer, size_t size)
{
	char *path = dn_scratch_borrow();
	long result = path ? path_of(file, path) : -ENOMEM;

	if (result > 0 && (size_t)result > size)
		result = -ERANGE;
	if (result > 0)
		memcpy(buffer, path, result);
	dn_scratch_return(path);
	return result;
}

char *danaus_getcwd(char *buffer, size_t size)
{
	struct dn_file *file = dn_table_get(dn_host.working_directory);
	long result = -EINVAL;

	if (buffer && size)
		result = file ? copy_path_of(file, buffer, size) : dn_sys(SYS_getcwd, buffer, size);
	if (file)
		dn_file_put(file);
	/* The kernel says "(unreachable)" of one that is outside the root. */
	if (result > 0 && *buffer != '/')
		result = -ENOENT;
	return dn_api_result(result) < 0 ? NULL : buffer;
}
