#include "core/host.h"

#include <string.h>
#include <sys/resource.h>

#include "core/borrow.h"
#include "core/explain.h"
#include "core/kernel.h"
#include "core/landlock.h"
#include "core/places.h"
#include "core/private.h"
#include "core/real.h"
#include "core/session.h"
#include "core/table.h"

enum {
	/* Each leaves a retired cache's address space behind. */
	DETACHMENTS_MAX = 64,
};

#define ADDRESS_SPACE_NEEDED (64 * DN_GIB)

struct dn_host dn_host = {.working_directory = AT_FDCWD};

/* The mark is a soft limit just below the hard one, on a resource that the kernel has long ignored.
 * Unlike a variable, it reaches every descendant, whatever environment it is given. */
static bool has_sandbox_mark(struct rlimit *limit)
{
	dn_sys(SYS_prlimit64, 0, RLIMIT_LOCKS, NULL, limit);
	return limit->rlim_max && limit->rlim_cur == limit->rlim_max - 1;
}

void dn_host_mark_sandboxed(void)
{
	static _Atomic bool is_marked; /* and a filter may forbid the calls by now */
	struct rlimit limit = {0};

	if (is_marked)
		return;
	if (!has_sandbox_mark(&limit) && limit.rlim_max) {
		limit.rlim_cur = limit.rlim_max - 1;
		dn_sys(SYS_prlimit64, 0, RLIMIT_LOCKS, &limit, NULL);
	}
	is_marked = !dn_host_is_vfork_child();
}

bool dn_host_start(const char *socket_path, bool is_linked)
{
	if (!socket_path || !dn_session_set_socket(socket_path) || dn_own_init() < 0)
		return false;
	if (!is_linked && has_sandbox_mark(&(struct rlimit){0}))
		return false;
	dn_host.is_linked = is_linked;
	dn_host.sees_all_calls = !is_linked;
	dn_own.threaded = is_linked;
	if (!is_linked) {
		/* There is no other thread yet to create a file in between. */
		dn_host.umask = (uint32_t)dn_sys(SYS_umask, 0777);
		dn_sys(SYS_umask, dn_host.umask);
	}
	dn_host.mode = DN_MODE_FULL;
	return true;
}

static long parse_umask(const char *status)
{
	static const char label[] = "\nUmask:\t";
	long mask = 0;

	while (*status && strncmp(status, label, sizeof(label) - 1))
		status++;
	if (!*status)
		return -ENOENT;
	for (status += sizeof(label) - 1; *status >= '0' && *status <= '7'; status++)
		mask = mask * 8 + (*status - '0');
	return mask;
}

long dn_host_umask(void)
{
	char status[128] = "";

	if (dn_host.sees_all_calls)
		return dn_host.umask;

	long fd = dn_sys(SYS_openat, AT_FDCWD, "/proc/thread-self/status", O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return fd;
	dn_sys(SYS_read, fd, status, sizeof(status) - 1);
	dn_sys(SYS_close, fd);
	return parse_umask(status);
}

void dn_host_read_limits(void)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

	dn_sys(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit);
	dn_host.file_size_limit = limit.rlim_cur;
}

bool dn_host_may_attach(void)
{
	struct rlimit space = {RLIM_INFINITY, RLIM_INFINITY};

	if (dn_host.mode == DN_MODE_OFF)
		return false;
	if (dn_host.is_linked || dn_session_is_attached())
		return true;
	/* The rings and the cache would take address space that the program is counting on. */
	dn_sys(SYS_prlimit64, 0, RLIMIT_AS, NULL, &space);
	return space.rlim_cur >= ADDRESS_SPACE_NEEDED &&
	       !dn_landlock_may_apply(dn_session_connect());
}

static bool keep_none(struct dn_file *file)
{
	(void)file;
	return false;
}

void dn_host_adopt(bool (*keep)(struct dn_file *file))
{
	dn_own.adopted = true;
	dn_own.threaded = !dn_host.sees_all_calls;
	/* The parent's session would last as long as our copy of its socket, and we would use up
	 * each other's news of mounts. */
	dn_private_close(DN_PRIVATE_SOCKET);
	dn_private_close(DN_PRIVATE_MOUNTINFO);
	dn_table_inherit(keep ? keep : keep_none);
	if (dn_host.has_had_threads)
		dn_borrowed_verify();
}

void dn_host_check_identity(void)
{
	if (dn_host.sees_all_calls || !dn_session_is_attached() ||
	    (dn_sys(SYS_geteuid) == dn_session.uid && dn_sys(SYS_getegid) == dn_session.gid))
		return;
	dn_host_raise_gate();
	dn_host_detach();
	dn_host_lower_gate();
}

void dn_host_review(void)
{
	static bool reviewing; /* making descriptors real consults the places, which come here */

	if (!dn_own.adopted) {
		dn_host_adopt(NULL);
		reviewing = false;
	}
	if (reviewing)
		return;
	reviewing = true;
	dn_host_read_limits();
	dn_session_check();
	dn_host_check_identity();
	if (!dn_host.sees_all_calls)
		dn_private_verify(DN_PRIVATE_PLACEHOLDER);
	reviewing = false;
}

void dn_host_detach(void)
{
	static unsigned detachments;

	dn_lock();
	if (dn_session_is_attached() && !dn_host.is_linked && ++detachments > DETACHMENTS_MAX)
		dn_host.mode = DN_MODE_OFF;
	dn_borrowed_give_up();
	dn_session_end();
	dn_private_close(DN_PRIVATE_MOUNTINFO);
	dn_private_close(DN_PRIVATE_PLACEHOLDER);
	dn_places_forget();
	dn_unlock();
}

void dn_host_restrict(enum dn_mode mode)
{
	if (dn_host.mode <= mode)
		return;
	dn_lock();
	/* The mode falls last: once it is off, nobody looks for light descriptors. */
	dn_host_raise_gate();
	dn_explain(DN_REASON_RESTRICTED, mode ? "all but path queries" : "every call", -1);
	dn_borrowed_give_up();
	if (dn_host.mode > mode)
		dn_host.mode = mode;
	if (mode == DN_MODE_OFF)
		dn_host_detach();
	dn_host_lower_gate();
	dn_unlock();
}

void dn_host_lose_sight(void)
{
	dn_host_restrict(DN_MODE_QUERIES);
	dn_host.sees_all_calls = false;
	dn_own.threaded = true;
}

void dn_host_hold_gate(void)
{
	dn_own.pid = (int)dn_sys(SYS_getpid);
	dn_own.gate++;
}

void dn_host_raise_gate(void)
{
	dn_host_hold_gate();
	dn_make_all_real();
}

void dn_host_lower_gate(void)
{
	dn_own.gate--;
}
