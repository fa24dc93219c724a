/* Whose a lock is, on which file, and when it ends.
 *
 * Every claim names a handle, and goes when that is closed; so the end of a session or of a mount
 * needs nothing more. An open file's claims pass instead to another handle of it, if a fork has
 * made one. Only taking and testing wait for the backend: a lock can be released while it is away.
 */
#include "service/files/locks.h"

#include <poll.h>
#include <sys/syscall.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "ring/wait.h"
#include "service/files/abroad.h"
#include "service/files/handles.h"
#include "service/files/intents.h"
#include "service/files/losses.h"
#include "service/files/lost_locks.h"
#include "service/files/nodes.h"

enum {
	DEPARTURE_PAUSE_US = 200
};

#define DEPARTURE_LIMIT_NS DN_NS_PER_S

static const struct dn_kept_handle *handle_of(const struct dn_files *files, dn_handle_id id)
{
	return &files->kept->handles[(uint32_t)id % DN_HANDLES_MAX];
}

static bool handle_is_open(const struct dn_files *files, dn_handle_id id)
{
	return handle_of(files, id)->id == id;
}

static int32_t pid_of(const struct dn_files *files, const struct dn_kept_handle *handle)
{
	const struct dn_kept_identity *identity =
		&files->kept->identities[handle->owner % DN_IDENTITIES_MAX];

	return identity->sessions[dn_session_slot(handle->session) % DN_SESSIONS_MAX].process.pid;
}

int32_t dn_call_pid(const struct dn_call *call)
{
	return call->identity->kept->sessions[dn_session_slot(call->session) % DN_SESSIONS_MAX]
		.process.pid;
}

static int node_of(struct dn_call *call, struct dn_file_ref file, struct dn_vnode **node,
		   uint32_t *flags)
{
	if (!file.handle)
		return dn_file_get(call, file, 0, node, flags);
	*node = dn_node_find(call->files, dn_handle_node(call, file.handle, flags));
	return *node ? 0 : -EBADF;
}

static void owner_name(const struct dn_call *call, uint64_t kernel_owner, struct dn_claim *claim)
{
	const struct dn_kept_handle *handle = handle_of(call->files, claim->handle);
	struct dn_lock_owner *owner = &claim->owner;

	if (owner->kind != DN_LOCK_POSIX) {
		owner->id = handle->description;
		claim->pid = -1;
	} else if (call->identity) {
		*owner = (struct dn_lock_owner){call->session, call->identity->slot, DN_LOCK_POSIX};
		claim->pid = pid_of(call->files, handle);
	} else {
		owner->id = kernel_owner;
	}
	if (!call->identity)
		owner->origin = dn_origin_of_mount(call->mount);
}

/* flags receives the handle's. */
static int claim_make(struct dn_call *call, struct dn_file_ref file, uint64_t kernel_owner,
		      const struct dn_file_lock *lock, struct dn_claim *claim, uint32_t *flags)
{
	dn_autoput struct dn_vnode *node = NULL;
	int status = node_of(call, file, &node, flags);

	if (status)
		return status;
	if (call->identity && dn_mount_has_kernel(node->mount))
		return DN_HAND_OVER;
	if (!dn_range_valid(&lock->range) || lock->kind > DN_LOCK_FLOCK)
		return -EINVAL;
	if (!file.handle && (lock->kind != DN_LOCK_POSIX || lock->range.type != F_UNLCK))
		return -EBADF;
	if (file.handle && handle_of(call->files, file.handle)->session != call->session)
		return -EBADF;
	*claim = (struct dn_claim){.file = dn_abroad_file(node),
				   .owner.kind = lock->kind,
				   .range = lock->range,
				   .handle = file.handle,
				   .pid = lock->pid};
	if (lock->kind == DN_LOCK_FLOCK)
		claim->range = (struct dn_range){0, DN_RANGE_END, lock->range.type};
	owner_name(call, kernel_owner, claim);
	return 0;
}

static bool access_suffices(const struct dn_claim *claim, uint32_t flags)
{
	return claim->owner.kind == DN_LOCK_FLOCK || claim->range.type == F_UNLCK ||
	       (dn_open_rights(flags) &
		(claim->range.type == F_RDLCK ? DN_MAY_READ : DN_MAY_WRITE));
}

bool dn_process_has_exited(int32_t pid)
{
	dn_autoclose int process = (int)syscall(SYS_pidfd_open, pid, 0);
	struct pollfd ended = {.fd = process, .events = POLLIN};

	return process < 0 ? errno == ESRCH : poll(&ended, 1, 0) > 0;
}

static bool kernel_is_behind(struct dn_mount *mount)
{
	DN_GUARD(&mount->kernel_lock);

	return mount->kernel ? mount->kernel->is_behind(mount->kernel) : mount->kernel_awaited;
}

/* Whether news that ends the claim may be on its way to us. */
static bool may_be_leaving(struct dn_files *files, const struct dn_claim *claim, bool closing)
{
	const struct dn_kept_handle *handle = handle_of(files, claim->handle);

	if (claim->owner.origin >= dn_origin_of_mount(0))
		return closing &&
		       kernel_is_behind(
			       &files->mounts[claim->owner.origin - dn_origin_of_mount(0)]);
	return handle->id != claim->handle || !dn_handle_owned(files, handle) ||
	       dn_process_has_exited(pid_of(files, handle));
}

static bool obstacle_copy(struct dn_arbiter *arbiter, const struct dn_claim *wanted,
			  struct dn_claim *claim, bool *closing)
{
	DN_GUARD(&arbiter->lock);
	const struct dn_held *held = dn_claims_obstacle(&arbiter->claims, wanted);

	if (held) {
		*claim = *held->claim;
		*closing = held->closing;
	}
	return held;
}

/* A program may count on a lock being free once its holder has closed the file or been waited for.
 * But the kernel tells us of a last close only after it has returned, and we hear of an exit in our
 * own time. So before anybody is refused, such news is given time to arrive. */
static void departures_await(struct dn_files *files, const struct dn_claim *wanted)
{
	uint64_t deadline_ns = dn_monotonic_ns() + DEPARTURE_LIMIT_NS;
	dn_handle_id staying = 0;
	struct dn_claim obstacle;
	bool closing;

	while (obstacle_copy(&files->arbiter, wanted, &obstacle, &closing) &&
	       obstacle.handle != staying && dn_monotonic_ns() < deadline_ns) {
		if (may_be_leaving(files, &obstacle, closing))
			usleep(DEPARTURE_PAUSE_US);
		else
			staying = obstacle.handle;
	}
}

static int envoy_join(struct dn_call *call, const struct dn_claim *claim, struct dn_envoy **envoy)
{
	dn_autoput struct dn_vnode *node = NULL;
	uint32_t flags;

	*envoy = NULL;
	if (claim->range.type == F_UNLCK)
		return 0;
	return node_of(call, (struct dn_file_ref){.handle = claim->handle}, &node, &flags)
		       ?: dn_abroad_join(node, claim, envoy);
}

static int claim_request(struct dn_call *call, const struct dn_claim *wanted,
			 const struct dn_lock_wait *wait)
{
	struct dn_arbiter *arbiter = &call->files->arbiter;
	struct dn_envoy *envoy;
	int status = envoy_join(call, wanted, &envoy);

	if (status)
		return status;

	DN_GUARD(&arbiter->lock);

	/* A close clears the id and then reads this, so one of us sees the other. */
	arbiter->used = true;
	status = envoy ? dn_envoy_secure(envoy, wanted) : 0;
	if (!status && wanted->handle && !handle_is_open(call->files, wanted->handle))
		status = -EBADF;
	if (!status)
		status = call->abandoned ? -EINTR : dn_arbiter_request(arbiter, wanted, wait);
	if (envoy)
		dn_envoy_leave(envoy);
	return status;
}

static int lock_request(struct dn_call *call, struct dn_file_ref file, uint64_t kernel_owner,
			const struct dn_file_lock *lock, const struct dn_lock_wait *wait)
{
	struct dn_claim wanted;
	uint32_t flags = 0;
	int status = claim_make(call, file, kernel_owner, lock, &wanted, &flags);

	if (status)
		return status;
	if (!access_suffices(&wanted, flags))
		return -EBADF;
	/* A wait can be refused too, for a deadlock with a process that is no more. */
	if (!wait || wanted.owner.kind == DN_LOCK_POSIX)
		departures_await(call->files, &wanted);
	dn_lost_lock_acknowledge(call, wanted.file);
	dn_loss_acknowledge(call->files, file.handle);
	if (wanted.range.type == F_UNLCK)
		dn_abroad_leaving(call->files, &wanted);
	status = claim_request(call, &wanted, wait);
	if (wanted.range.type == F_UNLCK || (!status && wanted.range.type == F_RDLCK))
		dn_abroad_left(call->files, &wanted.file, file.handle);
	return status;
}

static void bell_ring(struct dn_identity *identity, uint32_t bell)
{
	DN_GUARD(&identity->lock);

	if (!identity->segment)
		return;
	identity->segment->lock_bells[bell]++;
	dn_futex_wake(&identity->segment->lock_bells[bell], INT_MAX);
}

/* The client learns the outcome by asking again. */
static void client_wake(const struct dn_lock_wait *wait, int status)
{
	(void)status;
	bell_ring(wait->context, dn_lock_bell(wait->session, wait->id));
}

int dn_call_lock(struct dn_call *call, struct dn_file_ref file, const struct dn_file_lock *lock,
		 uint32_t flags, uint64_t wait_id)
{
	const struct dn_lock_wait wait = {.finish = client_wake,
					  .context = call->identity,
					  .session = call->session,
					  .id = wait_id};

	if (wait_id)
		dn_locks_cancel(call->files, &wait);
	return lock_request(call, file, 0, lock, flags & DN_LOCK_WAIT ? &wait : NULL);
}

int dn_call_test_lock(struct dn_call *call, dn_handle_id handle, uint64_t owner,
		      struct dn_file_lock *lock)
{
	struct dn_arbiter *arbiter = &call->files->arbiter;
	struct dn_envoy *envoy;
	struct dn_claim wanted;
	uint32_t flags;
	int status = claim_make(call, (struct dn_file_ref){.handle = handle}, owner, lock, &wanted,
				&flags);

	if (!status && wanted.owner.kind == DN_LOCK_FLOCK)
		status = -EINVAL;
	if (status || (status = envoy_join(call, &wanted, &envoy)))
		return status;
	departures_await(call->files, &wanted);

	DN_GUARD(&arbiter->lock);
	const struct dn_held *held = wanted.range.type == F_UNLCK
					     ? dn_claims_own(&arbiter->claims, &wanted)
					     : dn_claims_obstacle(&arbiter->claims, &wanted);

	/* Another host's pid would mean nothing here. */
	lock->pid = held ? held->claim->pid : 0;
	if (held)
		lock->range = held->claim->range;
	else if (envoy)
		status = dn_envoy_test(envoy, &lock->range);
	else
		lock->range.type = F_UNLCK;
	if (envoy)
		dn_envoy_leave(envoy);
	return status;
}

int dn_kernel_lock(struct dn_call *call, dn_handle_id handle, uint64_t owner,
		   const struct dn_file_lock *lock, const struct dn_lock_wait *wait)
{
	return lock_request(call, (struct dn_file_ref){.handle = handle}, owner, lock, wait);
}

bool dn_locks_cancel(struct dn_files *files, const struct dn_lock_wait *wait)
{
	DN_GUARD(&files->arbiter.lock);

	return dn_arbiter_withdraw(&files->arbiter, wait);
}

static void owner_leave(struct dn_arbiter *arbiter, const struct dn_claim *unlock)
{
	DN_GUARD(&arbiter->lock);

	dn_arbiter_request(arbiter, unlock, NULL);
	for (struct dn_held *held = dn_claims_of(&arbiter->claims, &unlock->file); held;
	     held = held->next)
		held->closing = held->closing || held->claim->handle == unlock->handle;
}

int dn_kernel_lock_flush(struct dn_call *call, dn_handle_id handle, uint64_t owner)
{
	const struct dn_file_lock all = {.range = {0, DN_RANGE_END, F_UNLCK}};
	struct dn_claim wanted;
	uint32_t flags;
	int status = 0;

	if (call->files->arbiter.used && !claim_make(call, (struct dn_file_ref){.handle = handle},
						     owner, &all, &wanted, &flags)) {
		dn_abroad_leaving(call->files, &wanted);
		owner_leave(&call->files->arbiter, &wanted);
		dn_abroad_left(call->files, &wanted.file, handle);
		status = dn_lost_lock_close(call, wanted.file);
	}
	return status ?: dn_loss_report_at_close(call->files, handle);
}

/* Another handle of an open file, or 0. */
static dn_handle_id heir_find(const struct dn_files *files, dn_handle_id description,
			      dn_handle_id leaving)
{
	for (uint32_t i = 1; i < files->kept->handle_limit; i++) {
		dn_handle_id id = files->kept->handles[i].id;

		if (id && id != leaving && files->kept->handles[i].description == description &&
		    handle_is_open(files, id))
			return id;
	}
	return 0;
}

/* Needs the arbiter's lock. */
static void claims_end(struct dn_files *files, struct dn_lock_file file, dn_handle_id handle,
		       bool may_have_heir)
{
	struct dn_arbiter *arbiter = &files->arbiter;
	dn_handle_id heir = 0;
	bool removed = false;

	for (struct dn_held *held = dn_claims_of(&arbiter->claims, &file), *next; held;
	     held = next) {
		struct dn_claim *claim = held->claim;
		bool inherited = claim->owner.kind != DN_LOCK_POSIX;

		next = held->next;
		if (claim->handle != handle)
			continue;
		if (inherited && may_have_heir) {
			heir = heir_find(files, claim->owner.id, handle);
			may_have_heir = false;
		}
		if (inherited && heir) {
			claim->handle = heir;
		} else {
			dn_arbiter_remove(arbiter, held);
			removed = true;
		}
	}
	if (removed)
		dn_arbiter_review(arbiter, &file);
}

static bool is_through(const struct dn_claim *wanted, const void *handle)
{
	return wanted->handle == *(const dn_handle_id *)handle;
}

/* A mount that could not be resumed has no layer; dn_locks_recover() ends its claims. */
static void handle_forget(const struct dn_vnode *node, dn_handle_id handle, bool may_have_heir)
{
	struct dn_files *files = node->mount->files;
	DN_GUARD(&files->arbiter.lock);

	dn_arbiter_dismiss(&files->arbiter, is_through, &handle, -EBADF);
	if (!node->mount->layer)
		return;
	claims_end(files, dn_abroad_file(node), handle, may_have_heir);
	claims_end(files, dn_lost_locks_file(dn_abroad_file(node)), handle, false);
}

int dn_locks_handle_closing(struct dn_call *call, dn_handle_id handle)
{
	struct dn_files *files = call->files;
	dn_autoput struct dn_vnode *node = NULL;
	uint32_t flags;
	int status = 0;

	if (files->arbiter.used &&
	    !node_of(call, (struct dn_file_ref){.handle = handle}, &node, &flags)) {
		const struct dn_lock_file file = dn_abroad_file(node);

		/* With FUSE, the library also closes handles that the program does not. */
		if (!dn_mount_has_kernel(node->mount))
			status = dn_lost_lock_close(call, file);
		if (dn_abroad_leaving(files, &(struct dn_claim){.file = file, .handle = handle})) {
			handle_forget(node, handle, true);
			dn_abroad_left(files, &file, handle);
		}
	}
	return status ?: dn_loss_report_at_close(files, handle);
}

void dn_locks_handle_closed(struct dn_vnode *node, dn_handle_id handle, bool kernel)
{
	if (node->mount->files->arbiter.used)
		handle_forget(node, handle, !kernel && node->opens.all);
}

void dn_kernel_lock_release(struct dn_files *files, dn_handle_id handle)
{
	if (!files->arbiter.used)
		return;

	uint32_t flags;
	dn_autoput struct dn_vnode *node = dn_node_find(
		files, dn_handle_node(&(struct dn_call){.files = files}, handle, &flags));

	if (node)
		handle_forget(node, handle, false);
}

static bool is_from(const struct dn_claim *wanted, const void *slot)
{
	return wanted->owner.origin == dn_origin_of_mount(*(const uint32_t *)slot);
}

void dn_kernel_lock_abandon(struct dn_files *files, uint32_t slot)
{
	DN_GUARD(&files->arbiter.lock);

	dn_arbiter_dismiss(&files->arbiter, is_from, &slot, -ENOTCONN);
}

static void strays_end(struct dn_files *files)
{
	struct dn_arbiter *arbiter = &files->arbiter;
	DN_GUARD(&arbiter->lock);

	for (uint32_t i = 1; i < arbiter->claims.kept->limit; i++) {
		const struct dn_claim *claim = arbiter->claims.held[i].claim;

		if (claim && !handle_is_open(files, claim->handle))
			claims_end(files, claim->file, claim->handle, true);
	}
}

void dn_locks_recover(struct dn_files *files)
{
	strays_end(files);
	dn_abroad_recover(files);
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		for (uint32_t i = 0;
		     files->kept->identities[slot].session_limit && i < DN_LOCK_BELLS; i++)
			bell_ring(&files->identities[slot], i);
	}
}
