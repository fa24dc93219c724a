#include "service/files/lost_locks.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "service/files/abroad.h"
#include "service/files/locks.h"
#include "service/files/losses.h"

#define STAND_IN ((uint64_t)1 << 63)

/* The type of a loss's range. */
enum {
	UNREPORTED = F_WRLCK,
	REPORTED = F_RDLCK,
};

struct dn_lock_file dn_lost_locks_file(struct dn_lock_file file)
{
	return (struct dn_lock_file){file.scope | STAND_IN, file.ino};
}

bool dn_claim_is_loss(const struct dn_claim *claim)
{
	return claim->file.scope & STAND_IN;
}

void dn_lost_lock_note(struct dn_arbiter *arbiter, const struct dn_claim *lock)
{
	if (lock->owner.kind != DN_LOCK_POSIX || lock->pid <= 0)
		return;
	dn_claims_set(&arbiter->claims,
		      &(struct dn_claim){.file = dn_lost_locks_file(lock->file),
					 .owner = {.id = lock->pid, .kind = DN_LOCK_POSIX},
					 .range = {0, DN_RANGE_END, UNREPORTED},
					 .handle = lock->handle,
					 .pid = lock->pid});
}

/* The kernel names the thread that calls, but the process that locks. */
static bool is_caller(const struct dn_call *call, int32_t pid)
{
	struct stat info;
	char path[48];

	if (call->identity)
		return dn_call_pid(call) == pid;
	snprintf(path, sizeof(path), "/proc/%d/task/%u", pid, call->thread);
	return call->thread == (uint32_t)pid || !stat(path, &info);
}

static struct dn_held *loss_find(const struct dn_call *call, struct dn_lock_file file)
{
	const struct dn_lock_file stand_in = dn_lost_locks_file(file);
	struct dn_held *held = dn_claims_of(&call->files->arbiter.claims, &stand_in);

	while (held && !is_caller(call, held->claim->pid))
		held = held->next;
	return held;
}

int dn_lost_lock_report(const struct dn_call *call, const struct dn_vnode *node)
{
	struct dn_arbiter *arbiter = &call->files->arbiter;

	if (node->mount->layer->stable || !arbiter->used)
		return 0;

	DN_GUARD(&arbiter->lock);
	struct dn_held *loss = loss_find(call, dn_abroad_file(node));

	if (!loss)
		return 0;
	loss->claim->range.type = REPORTED;
	dn_loss_report(call->files, loss->claim->handle);
	return -EIO;
}

void dn_lost_lock_acknowledge(const struct dn_call *call, struct dn_lock_file file)
{
	DN_GUARD(&call->files->arbiter.lock);
	struct dn_held *loss = loss_find(call, file);

	if (!loss || loss->claim->range.type != REPORTED)
		return;
	dn_loss_acknowledge(call->files, loss->claim->handle);
	dn_claims_remove(&call->files->arbiter.claims, loss);
}

int dn_lost_lock_close(const struct dn_call *call, struct dn_lock_file file)
{
	DN_GUARD(&call->files->arbiter.lock);
	struct dn_held *loss = loss_find(call, file);
	int status = loss && loss->claim->range.type == UNREPORTED ? -EIO : 0;

	if (loss)
		dn_claims_remove(&call->files->arbiter.claims, loss);
	return status;
}
