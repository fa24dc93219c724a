/* The kernel sends no unlock when a file is closed. A process's locks end with the FLUSH that names
 * their owner, and an open file's with its RELEASE.
 *
 * A request that must wait is left unanswered, and its thread goes on to others. Whoever takes it
 * out of the queue answers it.
 */
#include "fuse/locks.h"

#include <errno.h>
#include <linux/fuse.h>
#include <sys/file.h>

#include "service/files/locks.h"

static struct dn_file_lock lock_of(const struct flock *lock)
{
	uint64_t first = lock->l_start;

	return (struct dn_file_lock){.range = {first,
					       lock->l_len ? first + lock->l_len - 1 : DN_RANGE_END,
					       lock->l_type},
				     .kind = DN_LOCK_POSIX,
				     .pid = lock->l_pid};
}

static void wait_finish(const struct dn_lock_wait *wait, int status)
{
	fuse_reply_err(wait->context, -status);
}

static bool wait_interrupted(const struct dn_lock_wait *wait)
{
	return fuse_req_interrupted(wait->context);
}

/* libfuse marks the request first, so one that is not queued yet never will be; and it keeps the
 * request until we return, even if another thread answers it. */
static void on_interrupt(fuse_req_t request, void *files)
{
	if (dn_locks_cancel(files, &(struct dn_lock_wait){.context = request}))
		fuse_reply_err(request, EINTR);
}

static void lock_set(fuse_req_t request, const struct fuse_file_info *file,
		     struct dn_file_lock lock, bool may_wait)
{
	const struct dn_lock_wait wait = {wait_finish, wait_interrupted, .context = request};
	struct dn_call *call = dn_fuse_call(request);

	if (may_wait)
		fuse_req_interrupt_func(request, on_interrupt, call->files);

	int status =
		dn_kernel_lock(call, file->fh, file->lock_owner, &lock, may_wait ? &wait : NULL);

	if (status != DN_LOCK_QUEUED)
		fuse_reply_err(request, -status);
}

void dn_fuse_getlk(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file,
		   struct flock *lock)
{
	struct dn_file_lock found = lock_of(lock);
	int status = dn_call_test_lock(dn_fuse_call(request), file->fh, file->lock_owner, &found);

	(void)id;
	dn_file_lock_report(&found, lock);
	if (status)
		fuse_reply_err(request, -status);
	else
		fuse_reply_lock(request, lock);
}

void dn_fuse_setlk(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file,
		   struct flock *lock, int may_wait)
{
	(void)id;
	lock_set(request, file, lock_of(lock), may_wait);
}

void dn_fuse_flock(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file, int operation)
{
	(void)id;
	lock_set(request, file, dn_file_lock_of_flock(operation), !(operation & LOCK_NB));
}

/* After ENOSYS, the kernel sends no more on that connection. */
void dn_fuse_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
	const struct dn_fuse_mount *mount = fuse_req_userdata(request);

	(void)id;
	fuse_reply_err(request, mount->described.stable
					? ENOSYS
					: -dn_kernel_lock_flush(dn_fuse_call(request), file->fh,
								file->lock_owner));
}

void dn_fuse_locks_preview(const struct dn_fuse_mount *mount, const struct fuse_buf *message)
{
	const struct fuse_in_header *header = message->mem;

	if (header->opcode == FUSE_RELEASE && !mount->described.stable)
		dn_kernel_lock_release(mount->files,
				       ((const struct fuse_release_in *)(header + 1))->fh);
}
