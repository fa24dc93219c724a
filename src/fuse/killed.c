/* The kernel sends INTERRUPT for a request's first signal only, which need not be the fatal one. So
 * that only starts a watch, over every slow request, which lasts until there is none.
 */
#include "fuse/killed.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/thread.h"

enum {
	WATCH_PAUSE_US = 100000,
	/* The thread that read the request may be slower than the one that read its INTERRUPT. */
	LOOKS_PER_ALERT = 10,
};

#define SIGNAL_BIT(number) ((uint64_t)1 << ((number)-1))

/* Those whose default action does not end a process. */
#define HARMLESS_SIGNALS                                                                           \
	(SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) |   \
	 SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct dn_fuse_errand *errands; /* of every mount; guarded by lock, as are the next two */
static bool watching;
static unsigned alerts; /* looks still owed to the last reason for a watch */

static uint64_t signals_in(const char *status, const char *field)
{
	const char *line = strstr(status, field);

	return line ? strtoull(line + strlen(field), NULL, 16) : 0;
}

static bool is_being_killed(uint32_t thread)
{
	char path[32], status[8192];

	snprintf(path, sizeof(path), "/proc/%u/status", thread);

	dn_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, status, sizeof(status) - 1);

	if (size < 0)
		return false;
	status[size] = '\0';

	uint64_t pending = signals_in(status, "\nSigPnd:") | signals_in(status, "\nShdPnd:");
	uint64_t survived = signals_in(status, "\nSigBlk:") | signals_in(status, "\nSigIgn:") |
			    signals_in(status, "\nSigCgt:") | HARMLESS_SIGNALS;

	return pending & ~survived;
}

/* The answer that comes later is turned down, as after any interruption. */
static void abandon(struct dn_fuse_errand *errand)
{
	struct fuse_out_header answer = {sizeof(answer), -EINTR, errand->unique};

	errand->call->abandoned = true;
	(void)!write(errand->device, &answer, sizeof(answer));
}

/* Returns whether the watch goes on. */
static bool watch_once(void)
{
	DN_GUARD(&lock);
	struct dn_fuse_errand *errand;

	watching = alerts > 0;
	alerts -= watching;
	DL_FOREACH(errands, errand) {
		if (errand->call->abandoned)
			continue;
		if (errand->lingers && is_being_killed(errand->call->thread))
			abandon(errand);
		watching = watching || errand->lingers;
		errand->lingers = true;
	}
	return watching;
}

static void *watch(void *unused)
{
	(void)unused;
	while (watch_once())
		usleep(WATCH_PAUSE_US);
	return NULL;
}

/* The kernel waits for O_DIRECT without a word of any signal. */
static bool calls_for_watch(const struct fuse_in_header *message)
{
	if (message->opcode == FUSE_READ)
		return ((const struct fuse_read_in *)(message + 1))->flags & O_DIRECT;
	if (message->opcode == FUSE_WRITE)
		return ((const struct fuse_write_in *)(message + 1))->flags & O_DIRECT;
	return message->opcode == FUSE_INTERRUPT;
}

/* A mapped page that is written back must not fail, whoever started that. */
static bool has_waiter(const struct fuse_in_header *message)
{
	if (message->opcode == FUSE_WRITE &&
	    ((const struct fuse_write_in *)(message + 1))->write_flags & FUSE_WRITE_CACHE)
		return false;
	return message->pid;
}

void dn_fuse_errand_begin(struct dn_fuse_errand *errand, struct dn_call *call, int device,
			  const struct fuse_in_header *message)
{
	DN_GUARD(&lock);

	*errand = (struct dn_fuse_errand){.call = has_waiter(message) ? call : NULL,
					  .device = device,
					  .unique = message->unique};
	if (errand->call)
		DL_APPEND(errands, errand);
	if (!calls_for_watch(message))
		return;
	alerts = LOOKS_PER_ALERT;
	if (!watching)
		watching = !dn_thread_start(NULL, "fuse-watch", NULL, watch, NULL);
}

void dn_fuse_errand_end(struct dn_fuse_errand *errand)
{
	DN_GUARD(&lock);

	if (errand->call)
		DL_DELETE(errands, errand);
}
