/* What the library knows of the process that it is a guest in, and how much it may do there. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/own.h"
#include "ring/sys.h"

/* It only ever falls. */
enum dn_mode {
	DN_MODE_OFF,	 /* everything goes to the kernel */
	DN_MODE_QUERIES, /* path calls that change nothing and yield no descriptor are served */
	DN_MODE_FULL,
};

struct dn_host {
	_Atomic enum dn_mode mode;
	bool is_linked; /* this is libdanaus, which sees only the calls that are made through it */
	/* Every chdir, close and umask comes through us, so what they set may be remembered. */
	_Atomic bool sees_all_calls;
	_Atomic uint32_t umask;
	_Atomic uint64_t file_size_limit;
	_Atomic int working_directory; /* AT_FDCWD, or a descriptor in a mount without FUSE */
	_Atomic bool has_had_threads;  /* it, or a process that it was forked from */
	_Atomic bool cancels_threads;
};

extern struct dn_host dn_host;

/* Returns false, with the mode left off, if there can be no pool at socket_path. */
bool dn_host_start(const char *socket_path, bool is_linked);

/* Whether a new descriptor may be light. Ask again once it is in the table: whoever changes the
 * answer makes all descriptors real afterwards, so one of the two deals with it. */
static inline bool dn_host_allows_light(void)
{
	return dn_host.mode == DN_MODE_FULL && !dn_own.gate;
}

/* A vfork child runs in its parent's memory, so it must change nothing. Its descriptors are real.
 */
static inline bool dn_host_is_vfork_child(void)
{
	return dn_unlikely(dn_own.gate) && dn_sys(SYS_getpid) != dn_own.pid;
}

/* Returns the umask, or -errno. */
long dn_host_umask(void);
void dn_host_read_limits(void);

/* Needs the lock. */
bool dn_host_may_attach(void);

/* A sandbox's rules outlast exec, and the next program could not tell that they are there. This
 * leaves it a mark, at which dn_host_start() refuses. A vfork child may call it. */
void dn_host_mark_sandboxed(void);

/* Catches up with what may have changed unseen. Needs the lock. */
void dn_host_review(void);

/* Notices a change of user or group that was made unseen. */
void dn_host_check_identity(void);

/* For when the process has another identity, root or namespace. The next call attaches anew. */
void dn_host_detach(void);

/* Lowers the mode for good, and makes all descriptors real. */
void dn_host_restrict(enum dn_mode mode);

/* For when the process may use descriptors, or change its state, without our seeing it. */
void dn_host_lose_sight(void);

/* Makes descriptors real and keeps new ones so, until the gate is lowered. */
void dn_host_raise_gate(void);
void dn_host_lower_gate(void);

/* Raises the gate, and leaves the light descriptors to the caller. */
void dn_host_hold_gate(void);

struct dn_file;

/* Puts in order what a forked child has inherited. See dn_table_inherit() for keep. */
void dn_host_adopt(bool (*keep)(struct dn_file *file));
