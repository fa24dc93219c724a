/* Descriptors across fork(2).
 *
 * Those that can be are made real, and the kernel shares them. A file in a mount without FUSE has
 * its position moved to shared memory, and the child takes a handle of its own for it, while the
 * parent keeps the file open and waits.
 *
 * Forks take turns. Nothing else waits for one, since the program's own fork handlers may be
 * waiting for any thread: a thread that opens a file meanwhile adds it to the bequest itself.
 */
#include <pthread.h>

#include "api/api.h"
#include "core/host.h"
#include "core/open.h"
#include "core/session.h"
#include "core/shared.h"
#include "core/table.h"

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
/* The child writes to it when it has its handles. Guarded by the turn. */
static int receipt[2];

/* These change under the lock. */
static _Atomic bool is_forking;
static struct dn_file *bequest[DN_TABLE_FILES]; /* references, by index */
static uint32_t bequest_end;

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

/* Needs the lock. */
static void bequeath(int fd)
{
	struct dn_file *file = dn_table_is_light(fd) ? dn_table_get(fd) : NULL;

	if (!file)
		return;

	uint32_t index = dn_file_index(file);

	if (bequest[index]) {
		dn_file_put(file);
		return;
	}
	/* Only by a handle does the service know two processes to have one open file. */
	dn_file_unpin(file);
	if (!is_shared(file))
		share_position(file);
	bequest_end = (uint32_t)dn_max(bequest_end, index + 1);
	bequest[index] = file;
}

/* An open enters the table and then reads is_forking; a fork writes that and then reads the table.
 */
void dn_api_bequeath(int fd)
{
	if (dn_likely(!is_forking))
		return;
	dn_lock();
	if (is_forking)
		bequeath(fd);
	dn_unlock();
}

void dn_api_before_fork(void)
{
	pthread_mutex_lock(&turn);
	dn_host_raise_gate();
	receipt[0] = receipt[1] = -1;
	dn_sys(SYS_pipe2, receipt, O_CLOEXEC);
	dn_lock();
	is_forking = true;
	for (int fd = 0; (fd = dn_table_next_light(fd)) >= 0; fd++)
		bequeath(fd);
	dn_unlock();
}

static bool has_bequest(void)
{
	dn_lock();

	bool has = bequest_end;

	is_forking = has;
	dn_unlock();
	return has;
}

void dn_api_after_fork_in_parent(void)
{
	char nothing;

	dn_host_lower_gate();
	dn_sys(SYS_close, receipt[1]);
	if (has_bequest())
		while (dn_sys(SYS_read, receipt[0], &nothing, 1) == -EINTR)
			;
	dn_sys(SYS_close, receipt[0]);
	dn_lock();
	is_forking = false;
	while (bequest_end) {
		struct dn_file *file = bequest[--bequest_end];

		bequest[bequest_end] = NULL;
		if (file)
			dn_file_put(file);
	}
	dn_unlock();
	pthread_mutex_unlock(&turn);
}

static bool take_over(struct dn_file *file)
{
	struct dn_question question = {
		.request = {.op = DN_OP_DUP, .node = file->node, .handle = file->handle}};

	if (bequest[dn_file_index(file)] != file || !is_shared(file) || dn_session_attach() < 0)
		return false;
	if (dn_ask(&question) < 0)
		return false;
	file->handle = question.reply.handle;
	return true;
}

/* The kernel copies descriptors before memory, so the table may list one that came too late. */
static void forget_latecomers(void)
{
	struct dn_file *file;

	for (int fd = 0; (fd = dn_table_next_light(fd)) >= 0; fd++) {
		long flags = dn_sys(SYS_fcntl, fd, F_GETFL);

		if (flags < 0 || !(flags & O_PATH))
			dn_table_take(fd, &file);
	}
}

void dn_api_after_fork_in_child(void)
{
	dn_lock();
	forget_latecomers();
	dn_shared_withdraw(false);
	dn_host_adopt(take_over);
	is_forking = false;
	while (bequest_end)
		bequest[--bequest_end] = NULL;
	dn_unlock();
	/* A byte, since a child made behind our back may hold the pipe open too. */
	dn_sys(SYS_write, receipt[1], "", 1);
	dn_sys(SYS_close, receipt[0]);
	dn_sys(SYS_close, receipt[1]);
	turn = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
