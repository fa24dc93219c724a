/* A process cannot read its filter, but it can ask. Before a call is first served, it is rehearsed
 * in the kernel with one argument spoilt, so that it can do nothing. The filter runs first, and if
 * the kernel then complains of that argument, the filter has let the call through.
 *
 * A filter depends on nothing but the call, so the answer is remembered: for that number, and for
 * those descriptors, flags, modes and ids. Addresses, sizes and offsets are taken not to matter.
 */
#include "preload/filter.h"

#include <stdatomic.h>
#include <sys/prctl.h>

#include "common/util.h"
#include "core/dispatch.h"
#include "core/kernel.h"
#include "preload/legacy.h"

struct rehearsal {
	uint8_t spoilt; /* one argument, a pointer or a descriptor; none if it is never served */
	uint8_t matter; /* the arguments that a rule may turn on */
};

/* clang-format off */
static const struct rehearsal rehearsals[DN_SYS_FIRST_UNKNOWN] = {
	[SYS_openat] = {A1, A0 | A2 | A3},

	[SYS_read] = {A1, A0},
	[SYS_pread64] = {A1, A0},
	[SYS_readv] = {A1, A0},
	[SYS_preadv] = {A1, A0},
	[SYS_preadv2] = {A1, A0 | A5},
	[SYS_write] = {A1, A0},
	[SYS_pwrite64] = {A1, A0},
	[SYS_writev] = {A1, A0},
	[SYS_pwritev] = {A1, A0},
	[SYS_pwritev2] = {A1, A0 | A5},
	[SYS_lseek] = {A0, A2},
	[SYS_getdents64] = {A0, 0},
	[SYS_copy_file_range] = {A1, A0 | A2},
	[SYS_sendfile] = {A2, A0 | A1},

	[SYS_truncate] = {A0, 0},
	[SYS_ftruncate] = {A0, 0},
	[SYS_fallocate] = {A0, A1},
	[SYS_fsync] = {A0, 0},
	[SYS_fdatasync] = {A0, 0},
	[SYS_sync_file_range] = {A0, A3},
	[SYS_syncfs] = {A0, 0},
	[SYS_fadvise64] = {A0, A3},
	[SYS_readahead] = {A0, 0},
	[SYS_statfs] = {A0, 0},
	[SYS_fstatfs] = {A0, 0},

	[SYS_fstat] = {A0, 0},
	[SYS_newfstatat] = {A1, A0 | A3},
	[SYS_statx] = {A1, A0 | A2},
	[SYS_faccessat] = {A1, A0 | A2},
	[SYS_faccessat2] = {A1, A0 | A2 | A3},
	[SYS_readlinkat] = {A1, A0},
	[SYS_fchmod] = {A0, A1},
	[SYS_fchmodat] = {A1, A0 | A2},
	[DN_SYS_FCHMODAT2] = {A1, A0 | A2 | A3},
	[SYS_fchown] = {A0, A1 | A2},
	[SYS_fchownat] = {A1, A0 | A2 | A3 | A4},
	[SYS_utimensat] = {A1, A0 | A3},

	[SYS_getxattr] = {A0, 0},
	[SYS_lgetxattr] = {A0, 0},
	[SYS_fgetxattr] = {A0, 0},
	[SYS_listxattr] = {A0, 0},
	[SYS_llistxattr] = {A0, 0},
	[SYS_flistxattr] = {A0, 0},
	[SYS_setxattr] = {A0, A4},
	[SYS_lsetxattr] = {A0, A4},
	[SYS_fsetxattr] = {A0, A4},
	[SYS_removexattr] = {A0, 0},
	[SYS_lremovexattr] = {A0, 0},
	[SYS_fremovexattr] = {A0, 0},

	[SYS_mkdirat] = {A1, A0 | A2},
	[SYS_mknodat] = {A1, A0 | A2 | A3},
	[SYS_symlinkat] = {A0, A1},
	[SYS_unlinkat] = {A1, A0 | A2},
	[SYS_linkat] = {A1, A0 | A2 | A4},
	[SYS_renameat] = {A1, A0 | A2},
	[SYS_renameat2] = {A1, A0 | A2 | A4},
};
/* clang-format on */

/* The prints of calls that were let through. Relaxed: each word stands alone. */
static _Atomic uint64_t allowed[1024];

bool dn_filter_is_present(void)
{
	long mode = dn_sys(SYS_prctl, PR_GET_SECCOMP);

	return mode && mode != -EINVAL; /* which a kernel without seccomp gives */
}

static uint64_t print_of(long number, const long *args, unsigned matter)
{
	uint64_t print = dn_mix(~number);

	for (; matter; matter &= matter - 1)
		print = dn_mix(print + (uint32_t)args[__builtin_ctz(matter)]);
	return print | (uint64_t)1 << 63; /* never 0 */
}

static __attribute__((noinline)) bool rehearse(const struct dn_syscall *call, unsigned spoilt)
{
	struct dn_syscall harmless = *call;

	/* Neither a descriptor, nor an address of the process's. */
	harmless.args[dn_legacy_origin(call->number, __builtin_ctz(spoilt))] = -1;

	long result = dn_kernel_run(&harmless);

	return result == -EFAULT || result == -EBADF;
}

bool dn_filter_allows(const struct dn_syscall *call, const struct dn_syscall *modern)
{
	if ((unsigned long)modern->number >= DN_COUNT(rehearsals) ||
	    !rehearsals[modern->number].spoilt)
		return true;

	const struct rehearsal *rehearsal = &rehearsals[modern->number];
	uint64_t print = print_of(call->number, modern->args, rehearsal->matter);
	_Atomic uint64_t *memo = &allowed[print % DN_COUNT(allowed)];

	if (atomic_load_explicit(memo, memory_order_relaxed) == print)
		return true;
	if (!rehearse(call, rehearsal->spoilt))
		return false;
	atomic_store_explicit(memo, print, memory_order_relaxed);
	return true;
}
