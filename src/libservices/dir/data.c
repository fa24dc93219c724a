/* File data.
 *
 * The cache above holds what it reads and writes, so whole pages bypass the kernel's: they go by
 * O_DIRECT if there is at least a block of them. Less than that would wait for the disk each time
 * to save very little memory, and is buffered, like all that is not aligned.
 *
 * The kernel keeps the two kinds coherent, unless a buffered write dirties a folio while a direct
 * write to it is in flight. So direct writes share the file's lock, and buffered ones own it.
 */
#include "libservices/dir/internal.h"

#define TRANSFER_MAX_BYTES DN_GIB

static bool may_go_direct(const struct dir_io *io)
{
	return io->size >= DN_BLOCK_BYTES && !((uintptr_t)io->buffer % DN_PAGE_BYTES) &&
	       !(io->offset % DN_PAGE_BYTES);
}

static ssize_t transfer_once(struct dir_file *file, struct dir_io io, bool direct)
{
	bool writing = io.kind == DIR_IO_WRITE;
	struct dir_loan loan;

	if (direct)
		io.size -= io.size % DN_PAGE_BYTES;
	io.fd = writing ? dir_file_fd(file, direct ? DIR_WRITE_DIRECT : DIR_WRITE)
			: dir_file_fd(file, direct ? DIR_READ_DIRECT : DIR_READ);
	if (io.fd < 0)
		return io.fd;
	if (!writing)
		return dir_uring_run(&file->dir->uring, &io);
	if (direct)
		pthread_rwlock_rdlock(&file->lock);
	else
		pthread_rwlock_wrlock(&file->lock);
	dir_loan_set_id(&loan, file);

	ssize_t moved = dir_uring_run(&file->dir->uring, &io);

	dir_loan_end(&loan);
	pthread_rwlock_unlock(&file->lock);
	return moved;
}

static ssize_t transfer(struct dn_layer *self, struct dn_node *node, enum dir_io_kind kind,
			char *buffer, size_t size, uint64_t offset)
{
	dir_held struct dir_file *file = NULL;
	ssize_t moved = offset > INT64_MAX ? -EINVAL : dir_file_hold(self, node, &file);
	bool direct_works = true;
	size_t done = 0;

	if (moved)
		return moved;
	while (done < size) {
		struct dir_io io = {.kind = kind,
				    .buffer = buffer + done,
				    .size = dn_min(size - done, TRANSFER_MAX_BYTES),
				    .offset = offset + done};
		bool direct = direct_works && may_go_direct(&io);

		moved = transfer_once(file, io, direct);
		/* The filesystem has no direct I/O, or not for this alignment or this memory. */
		if (direct && (moved == -EINVAL || moved == -EFAULT)) {
			direct_works = false;
			continue;
		}
		if (moved <= 0)
			break;
		done += moved;
		if (direct && kind == DIR_IO_READ && moved % DN_PAGE_BYTES)
			break; /* the end of the file */
	}
	/* A short read would be taken for the end of the file. */
	return moved < 0 && (kind == DIR_IO_READ || !done) ? moved : (ssize_t)done;
}

ssize_t dir_read(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
		 uint64_t offset, struct dn_audience audience)
{
	(void)audience;
	return transfer(self, node, DIR_IO_READ, buffer, size, offset);
}

ssize_t dir_write(struct dn_layer *self, struct dn_node *node, const void *buffer, size_t size,
		  uint64_t offset, struct dn_audience audience)
{
	(void)audience;
	return transfer(self, node, DIR_IO_WRITE, (char *)buffer, size, offset);
}

int dir_file_truncate(struct dir_file *file, uint64_t size)
{
	int fd = dir_file_fd(file, DIR_WRITE);
	struct dir_loan loan;

	if (fd < 0)
		return fd;
	dir_loan_set_id(&loan, file);

	int status = ftruncate(fd, (off_t)size) < 0 ? -errno : 0;

	dir_loan_end(&loan);
	return status;
}

int dir_fallocate(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
		  uint64_t size)
{
	dir_held struct dir_file *file = NULL;
	int status = dir_file_hold(self, node, &file);
	int fd = status ? status : dir_file_fd(file, DIR_WRITE);
	struct dir_loan loan;

	if (fd < 0)
		return fd;
	dir_loan_set_id(&loan, file);
	status = fallocate(fd, mode, (off_t)offset, (off_t)size) < 0 ? -errno : 0;
	dir_loan_end(&loan);
	return status;
}

int64_t dir_seek(struct dn_layer *self, struct dn_node *node, uint64_t offset, int whence)
{
	dir_held struct dir_file *file = NULL;
	int status = dir_file_hold(self, node, &file);
	int fd = status ? status : dir_file_fd(file, DIR_READ);

	if (fd < 0)
		return fd;

	off_t found = lseek(fd, (off_t)offset, whence);

	return found < 0 ? -errno : found;
}

static int sync_all(struct dir_layer *dir)
{
	pthread_mutex_lock(&dir->lock);

	bool has_mounts = dir->devices->next;

	pthread_mutex_unlock(&dir->lock);
	/* A descriptor kept for syncfs() on each mount inside the tree would keep it busy. */
	if (has_mounts)
		sync();
	return syncfs(dir->root_fd) < 0 ? -errno : 0;
}

int dir_fsync(struct dn_layer *self, struct dn_node *node)
{
	dir_held struct dir_file *file = NULL;

	/* Files of other types cannot be opened. */
	if (!node || !(S_ISREG(dir_node_of(node)->type) || S_ISDIR(dir_node_of(node)->type)))
		return sync_all(dir_of(self));

	int status = dir_file_hold(self, node, &file);
	/* Even a new descriptor is told of a failed write-back that nobody has heard of yet. */
	struct dir_io io = {.kind = DIR_IO_FSYNC,
			    .fd = status ? status : dir_file_fd(file, DIR_READ)};

	return io.fd < 0 ? io.fd : (int)dir_uring_run(&dir_of(self)->uring, &io);
}
