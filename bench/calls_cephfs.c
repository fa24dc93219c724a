#include <cephfs/libcephfs.h>
#include <err.h>
#include <errno.h>
#include <stdlib.h>

#include "calls.h"

enum {
	AT_POSITION = -1
};

static struct ceph_mount_info *client;

static int result(int status)
{
	if (status >= 0)
		return status;
	errno = -status;
	return -1;
}

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	if (!value)
		errx(2, "$%s is not set", name);
	return value;
}

void calls_begin(void)
{
	const char *conf = variable("BENCH_CEPH_CONF"), *root = variable("BENCH_CEPH_ROOT");

	if (result(ceph_create(&client, variable("BENCH_CEPH_ID"))) < 0 ||
	    result(ceph_conf_read_file(client, conf)) < 0 ||
	    result(ceph_conf_parse_env(client, NULL)) < 0 || result(ceph_mount(client, root)) < 0)
		err(1, "cannot mount %s of %s", root, conf);
}

void calls_end(void)
{
	ceph_shutdown(client);
}

int call_open(const char *path, int flags, mode_t mode)
{
	return result(ceph_open(client, path, flags, mode));
}

int call_close(int fd)
{
	return result(ceph_close(client, fd));
}

ssize_t call_read(int fd, void *buffer, size_t bytes)
{
	return call_pread(fd, buffer, bytes, AT_POSITION);
}

ssize_t call_pread(int fd, void *buffer, size_t bytes, off_t offset)
{
	return result(ceph_read(client, fd, buffer, (int64_t)bytes, offset));
}

ssize_t call_write(int fd, const void *buffer, size_t bytes)
{
	return call_pwrite(fd, buffer, bytes, AT_POSITION);
}

ssize_t call_pwrite(int fd, const void *buffer, size_t bytes, off_t offset)
{
	return result(ceph_write(client, fd, buffer, (int64_t)bytes, offset));
}

int call_fsync(int fd)
{
	return result(ceph_fsync(client, fd, 0));
}

int call_stat(const char *path, struct stat *status)
{
	struct ceph_statx found;

	if (result(ceph_statx(client, path, &found, CEPH_STATX_BASIC_STATS, 0)) < 0)
		return -1;
	*status = (struct stat){.st_mode = found.stx_mode, .st_size = (off_t)found.stx_size};
	return 0;
}

int call_mkdir(const char *path, mode_t mode)
{
	return result(ceph_mkdir(client, path, mode));
}

int call_unlink(const char *path)
{
	return result(ceph_unlink(client, path));
}
