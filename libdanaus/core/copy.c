/* copy_file_range and sendfile with a file of ours at either end: a read, and then a write. */
#include <unistd.h>

#include "core/dispatch.h"
#include "core/scratch.h"
#include "core/serve.h"

struct end {
	int fd;
	int64_t *given; /* the caller's offset, or NULL to use the descriptor's */
	int flags;
	uint32_t type;
	uint32_t dev_major, dev_minor;
	uint64_t ino;
};

/* Runs a call on a descriptor that may be light or real. */
static long run(long number, long fd, long b, long c, long d)
{
	struct dn_syscall call = {number, {fd, b, c, d}};

	return dn_front_dispatch(&call) == DN_ANSWERED ? call.number : dn_kernel_run(&call);
}

static bool examine(struct end *end)
{
	struct dn_file *file = dn_table_get(end->fd);
	struct statx found;

	if (file) {
		*end = (struct end){end->fd,
				    end->given,
				    file->flags,
				    file->type,
				    file->mount.dev_major,
				    file->mount.dev_minor,
				    file->ino};
		dn_file_put(file);
		return true;
	}
	end->flags = (int)run(SYS_fcntl, end->fd, F_GETFL, 0, 0);
	if (end->flags < 0 || end->flags & O_PATH || dn_kernel_identify(end->fd, "", &found) < 0)
		return false;
	end->type = found.stx_mode & S_IFMT;
	end->dev_major = found.stx_dev_major;
	end->dev_minor = found.stx_dev_minor;
	end->ino = found.stx_ino;
	return true;
}

static bool same_device(const struct end *a, const struct end *b)
{
	return a->dev_major == b->dev_major && a->dev_minor == b->dev_minor;
}

static bool is_ours(int fd)
{
	return dn_table_is_light(fd) || dn_table_is_borrowed(fd);
}

/* Whether it is a plain case. The kernel knows the errors of the others. */
static bool is_plain(struct end *from, struct end *to)
{
	return (is_ours(from->fd) || is_ours(to->fd)) && examine(from) && examine(to) &&
	       from->type == S_IFREG && (from->flags & O_ACCMODE) != O_WRONLY &&
	       (to->flags & O_ACCMODE) != O_RDONLY && !(to->flags & O_APPEND) &&
	       !(to->flags & O_DIRECT) && !(from->flags & O_DIRECT) &&
	       !(same_device(from, to) && from->ino == to->ino) &&
	       (!from->given || *from->given >= 0) && (!to->given || *to->given >= 0);
}

static long copy_chunk(const struct end *from, int64_t offset, const struct end *to, char *buffer,
		       size_t size)
{
	long got = run(SYS_pread64, from->fd, (long)buffer, (long)size, offset);

	if (got <= 0)
		return got;
	if (!to->given)
		return run(SYS_write, to->fd, (long)buffer, got, 0);
	got = run(SYS_pwrite64, to->fd, (long)buffer, got, *to->given);
	if (got > 0)
		*to->given += got;
	return got;
}

static long copy(const struct end *from, const struct end *to, size_t size)
{
	int64_t offset = from->given ? *from->given : run(SYS_lseek, from->fd, 0, SEEK_CUR, 0);
	char *buffer = offset < 0 ? NULL : dn_scratch_borrow();
	long result = DN_SCRATCH_BYTES;
	size_t done = 0;

	if (!buffer)
		return DN_HAND_OVER;
	size = dn_min(size, INT32_MAX & ~4095);
	while (done < size && result == DN_SCRATCH_BYTES) {
		result = copy_chunk(from, offset + (int64_t)done, to, buffer,
				    dn_min(size - done, DN_SCRATCH_BYTES));
		done += result > 0 ? result : 0;
	}
	dn_scratch_return(buffer);
	if (!done)
		return size ? result : 0;
	if (from->given)
		*from->given += (int64_t)done;
	else
		run(SYS_lseek, from->fd, (long)done, SEEK_CUR, 0);
	return (long)done;
}

long dn_serve_copy_file_range(const struct dn_syscall *call)
{
	struct end from = {.fd = (int)call->args[0], .given = dn_pointer(call->args[1])};
	struct end to = {.fd = (int)call->args[2], .given = dn_pointer(call->args[3])};

	if ((unsigned)call->args[5] || !is_plain(&from, &to))
		return DN_HAND_OVER;
	if (to.type != S_IFREG)
		return -EINVAL;
	return same_device(&from, &to) ? copy(&from, &to, call->args[4]) : -EXDEV;
}

long dn_serve_sendfile(const struct dn_syscall *call)
{
	struct end from = {.fd = (int)call->args[1], .given = dn_pointer(call->args[2])};
	struct end to = {.fd = (int)call->args[0]};
	size_t size = call->args[3];

	if (!is_plain(&from, &to) || (long)size < 0 ||
	    (to.type != S_IFREG && to.type != S_IFSOCK && to.type != S_IFIFO))
		return DN_HAND_OVER;
	/* The kernel stops when a pipe is full, where a write would wait for its reader. */
	if (to.type == S_IFIFO && !(to.flags & O_NONBLOCK))
		return DN_HAND_OVER;
	return copy(&from, &to, size);
}
