/* Descriptors across fork(2).
 *
 * Those that can be are made real, and the kernel shares them. A file in a mount without FUSE has
 * its position moved to shared memory, and the child takes a handle of its own for it, while the
 * parent keeps the file open and waits.
 */
#include "api/api.h"
#include "core/host.h"
#include "core/open.h"
#include "core/scratch.h"
#include "core/session.h"

struct bequest {
	int pipe[2]; /* the child writes to it when it has its handles */
	size_t count;
	struct dn_file *files[];
};

enum {
	BEQUEST_MAX = (DN_SCRATCH_BYTES - sizeof(struct bequest)) / sizeof(struct dn_file *),
};

/* Several threads may be forking at once. */
static _Thread_local struct bequest *bequest;

static bool is_shared(const struct dn_file *file)
{
	return file->position != &file->own_position;
}

/* Needs the lock, on which a call that finds the old position frozen waits. */
static void share_position(struct dn_file *file)
{
	_Atomic uint64_t *shared = dn_kernel_map(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
						 MAP_SHARED | MAP_ANONYMOUS, -1);

	if (!shared)
		return;
	*shared = atomic_fetch_or(&file->own_position, DN_POSITION_FROZEN);
	file->position = shared;
}

void dn_api_before_fork(void)
{
	dn_host_raise_gate();
	bequest = dn_table_any_light() ? (struct bequest *)dn_scratch_borrow() : NULL;
	if (!bequest)
		return;
	*bequest = (struct bequest){.pipe = {-1, -1}};
	dn_sys(SYS_pipe2, bequest->pipe, O_CLOEXEC);
	dn_lock();
	for (int fd = 0; (fd = dn_table_next_light(fd)) >= 0 && bequest->count < BEQUEST_MAX;
	     fd++) {
		struct dn_file *file = dn_table_get(fd);

		/* Only by a handle does the service know two processes to have one open file. */
		if (file)
			dn_file_unpin(file);
		if (file && !is_shared(file))
			share_position(file);
		if (file)
			bequest->files[bequest->count++] = file;
	}
	dn_unlock();
}

void dn_api_after_fork_in_parent(void)
{
	char nothing;

	dn_host_lower_gate();
	if (!bequest)
		return;
	dn_sys(SYS_close, bequest->pipe[1]);
	while (dn_sys(SYS_read, bequest->pipe[0], &nothing, 1) == -EINTR)
		;
	dn_sys(SYS_close, bequest->pipe[0]);
	while (bequest->count)
		dn_file_put(bequest->files[--bequest->count]);
	dn_scratch_return((char *)bequest);
}

static bool take_over(struct dn_file *file)
{
	struct dn_question question = {.request = {.op = DN_OP_DUP, .handle = file->handle}};

	if (!is_shared(file) || dn_session_attach() < 0)
		return false;
	if (!file->handle)
		return dn_file_take_handle(file) == 0;
	if (dn_ask(&question) < 0)
		return false;
	file->handle = question.reply.handle;
	return true;
}

void dn_api_after_fork_in_child(void)
{
	dn_lock();
	dn_host_adopt(take_over);
	dn_unlock();
	if (!bequest)
		return;
	/* A byte, since another thread's child may hold the pipe open too. */
	dn_sys(SYS_write, bequest->pipe[1], "", 1);
	dn_sys(SYS_close, bequest->pipe[0]);
	dn_sys(SYS_close, bequest->pipe[1]);
	dn_scratch_return((char *)bequest);
}
