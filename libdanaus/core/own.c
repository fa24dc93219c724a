#include "core/own.h"

#include <linux/futex.h>
#include <signal.h>
#include <sys/mman.h>

#include "ring/sys.h"

struct dn_own dn_own;

_Static_assert(sizeof(dn_own) % 4096 == 0, "it is wiped as whole pages");

int dn_own_init(void)
{
	dn_own.adopted = true;
	return (int)dn_sys(SYS_madvise, &dn_own, sizeof(dn_own), MADV_WIPEONFORK);
}

static void set_signal_mask(uint64_t mask, uint64_t *before)
{
	dn_sys(SYS_rt_sigprocmask, SIG_SETMASK, &mask, before, sizeof(mask));
}

static bool acquire(bool wait)
{
	uint32_t self = (uint32_t)dn_sys(SYS_gettid);
	uint32_t owner = 0;
	uint64_t sigset = 0;

	if (atomic_load(&dn_own.lock_owner) == self) {
		dn_own.lock_depth++;
		return true;
	}
	set_signal_mask(UINT64_MAX, &sigset);
	while (!atomic_compare_exchange_strong(&dn_own.lock_owner, &owner, self)) {
		if (!wait) {
			set_signal_mask(sigset, NULL);
			return false;
		}
		/* Either dn_unlock() sees this count, or the futex sees that the owner has left. */
		atomic_fetch_add(&dn_own.lock_waiters, 1);
		dn_sys(SYS_futex, &dn_own.lock_owner, FUTEX_WAIT_PRIVATE, owner);
		atomic_fetch_sub(&dn_own.lock_waiters, 1);
		owner = 0;
	}
	dn_own.lock_depth = 1;
	dn_own.lock_sigset = sigset;
	return true;
}

void dn_lock(void)
{
	acquire(true);
}

bool dn_try_lock(void)
{
	return acquire(false);
}

void dn_unlock(void)
{
	uint64_t sigset = dn_own.lock_sigset;

	if (--dn_own.lock_depth)
		return;
	atomic_store(&dn_own.lock_owner, 0);
	if (atomic_load(&dn_own.lock_waiters))
		dn_sys(SYS_futex, &dn_own.lock_owner, FUTEX_WAKE_PRIVATE, 1);
	set_signal_mask(sigset, NULL);
}
