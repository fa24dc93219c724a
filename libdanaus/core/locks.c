#include "core/locks.h"

#include <linux/futex.h>
#include <time.h>

#include "core/open.h"
#include "core/session.h"
#include "ring/lock.h"

/* How often a waiter looks whether the pool still exists. A signal that comes while it is looking
 * does not end the wait, so this is no round number, as a program's timer would be. */
#define PATROL_NS 1371300000

/* A filter of the inodes on which the process has ever set a POSIX lock. */
static _Atomic uint64_t locked;

static uint64_t filter_bit(const struct dn_file *file)
{
	return (uint64_t)1 << dn_mix(file->ino) % 64;
}

static long lock_ask(const struct dn_file *file, struct dn_request request,
		     struct dn_file_lock *lock)
{
	struct dn_question question = {.request = request,
				       .data = {lock, sizeof(*lock)},
				       .answer = lock,
				       .answer_size =
					       request.op == DN_OP_TEST_LOCK ? sizeof(*lock) : 0};

	question.request.node = file->node;
	question.request.handle = file->handle;
	return dn_ask(&question);
}

/* Of the futex calls that take a timeout, only futex_waitv (Linux 5.16) honours SA_RESTART. */
static long bell_sleep(_Atomic uint32_t *bell, uint32_t seen)
{
	const struct futex_waitv word = {.val = seen, .uaddr = (uintptr_t)bell, .flags = FUTEX_32};
	struct timespec until = {0};

	dn_sys(SYS_clock_gettime, CLOCK_MONOTONIC, &until);
	until.tv_sec += (until.tv_nsec + PATROL_NS) / 1000000000;
	until.tv_nsec = (until.tv_nsec + PATROL_NS) % 1000000000;

	long result = dn_sys(SYS_futex_waitv, &word, 1, 0, &until, CLOCK_MONOTONIC);

	return result == -ENOSYS || result == -EPERM ? dn_sys(SYS_futex, bell, FUTEX_WAIT, seen)
						     : result;
}

/* Returns -EINTR, or anything else if it is time to ask again. */
static long bell_await(_Atomic uint32_t *bell, uint32_t seen)
{
	long result;

	do
		result = bell_sleep(bell, seen);
	while (result == -ETIMEDOUT && dn_session_is_attached() && dn_session.client.pool_alive());
	return result;
}

static long lock_wait(const struct dn_file *file, struct dn_file_lock *lock)
{
	const struct dn_ring_client *client = &dn_session.client;
	/* No other wait of the process has its lock at this address. */
	struct dn_request request = {
		.op = DN_OP_LOCK, .flags = DN_LOCK_WAIT, .offset = (uintptr_t)lock};
	_Atomic uint32_t *bell =
		&client->segment->lock_bells[dn_lock_bell(client->session, request.offset)];

	for (;;) {
		uint32_t seen = atomic_load(bell);
		long result = lock_ask(file, request, lock);

		if (result != DN_LOCK_QUEUED)
			return result == -EAGAIN ? -EINTR : result;
		if (bell_await(bell, seen) == -EINTR)
			request.flags = 0;
	}
}

static long lock_set(struct dn_file *file, struct dn_file_lock *lock, bool may_wait)
{
	long result = dn_file_unpin(file);

	if (result < 0)
		return result;
	if (lock->kind == DN_LOCK_POSIX)
		atomic_fetch_or(&locked, filter_bit(file));
	return may_wait ? lock_wait(file, lock)
			: lock_ask(file, (struct dn_request){.op = DN_OP_LOCK}, lock);
}

static long lock_test(struct dn_file *file, struct dn_file_lock *lock, struct flock *answer)
{
	if (lock->kind == DN_LOCK_POSIX && lock->range.type == F_UNLCK)
		return -EINVAL;

	long result = dn_file_unpin(file);

	if (result < 0 ||
	    (result = lock_ask(file, (struct dn_request){.op = DN_OP_TEST_LOCK}, lock)) < 0)
		return result;
	dn_file_lock_report(lock, answer);
	return 0;
}

/* Returns the offset that l_start counts from, or -errno. */
static long origin_of(struct dn_target *target, int whence)
{
	long result;

	switch (whence) {
	case SEEK_SET:
		return 0;
	case SEEK_CUR:
		return (long)(*target->file->position & ~DN_POSITION_FROZEN);
	case SEEK_END:
		result = dn_node_describe(&target->found);
		return result < 0 ? result : (long)target->found.info.attr.size;
	default:
		return -EINVAL;
	}
}

static long range_of(struct dn_target *target, const struct flock *given, struct dn_range *range)
{
	int64_t first = origin_of(target, given->l_whence), last = INT64_MAX;

	if (first < 0)
		return first;
	if (__builtin_add_overflow(first, given->l_start, &first))
		return -EOVERFLOW;
	if (first < 0 || (given->l_len < 0 && first + given->l_len < 0))
		return -EINVAL;
	if (given->l_len > 0 && __builtin_add_overflow(first, given->l_len - 1, &last))
		return -EOVERFLOW;
	if (given->l_len < 0) {
		last = first - 1;
		first += given->l_len;
	}
	*range = (struct dn_range){first, last, given->l_type};
	return 0;
}

static long fcntl_act(struct dn_target *target, const long *args)
{
	int command = (int)args[0];
	struct flock *given = dn_pointer(args[1]);
	bool is_ofd = command == F_OFD_GETLK || command == F_OFD_SETLK || command == F_OFD_SETLKW;
	struct dn_file_lock lock = {.kind = is_ofd ? DN_LOCK_OFD : DN_LOCK_POSIX};

	if (dn_mount_has_fuse(&target->mount))
		return DN_HAND_OVER;

	long result = given ? range_of(target, given, &lock.range) : -EFAULT;

	if (result < 0)
		return result;
	if (is_ofd && given->l_pid)
		return -EINVAL;
	target->found.was_asked = true;
	if (command == F_GETLK || command == F_OFD_GETLK)
		return lock_test(target->file, &lock, given);
	return lock_set(target->file, &lock, command == F_SETLKW || command == F_OFD_SETLKW);
}

static long flock_act(struct dn_target *target, const long *args)
{
	int operation = (int)args[0], which = operation & ~LOCK_NB;
	struct dn_file_lock lock = dn_file_lock_of_flock(operation);

	if (dn_mount_has_fuse(&target->mount))
		return DN_HAND_OVER;
	if (which != LOCK_SH && which != LOCK_EX && which != LOCK_UN)
		return -EINVAL;
	target->found.was_asked = true;
	return lock_set(target->file, &lock, !(operation & LOCK_NB));
}

static long serve_light(const struct dn_syscall *call, dn_action *action)
{
	int fd = (int)call->args[0];

	return dn_table_is_light(fd) ? dn_serve_fd(fd, &call->args[1], 0, action) : DN_HAND_OVER;
}

long dn_serve_lock(const struct dn_syscall *call)
{
	return serve_light(call, fcntl_act);
}

long dn_serve_flock(const struct dn_syscall *call)
{
	return serve_light(call, flock_act);
}

void dn_locks_close(const struct dn_file *file)
{
	struct dn_file_lock all = {{0, DN_RANGE_END, F_UNLCK}, .kind = DN_LOCK_POSIX};

	if (!dn_mount_has_fuse(&file->mount) && (atomic_load(&locked) & filter_bit(file)))
		lock_ask(file, (struct dn_request){.op = DN_OP_LOCK}, &all);
}
