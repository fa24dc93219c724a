#include "engine/wait.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/util.h"

static int interrupts = -1;
static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

/* As under nohup. */
static bool is_ignored(int number)
{
	struct sigaction action;

	return sigaction(number, NULL, &action) < 0 || action.sa_handler == SIG_IGN;
}

static void end(int number)
{
	(void)number;
	_exit(0);
}

void dn_wait_end_at_interrupt(void)
{
	for (size_t i = 0; i < DN_COUNT(caught); i++)
		if (!is_ignored(caught[i]))
			sigaction(caught[i], &(struct sigaction){.sa_handler = end}, NULL);
}

void dn_wait_catch_interrupts(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	/* A blocked signal is queued even if it is ignored. */
	for (size_t i = 0; i < DN_COUNT(caught); i++)
		if (!is_ignored(caught[i]))
			sigaddset(&signals, caught[i]);
	interrupts = signalfd(interrupts, &signals, SFD_CLOEXEC);
	if (interrupts >= 0)
		sigprocmask(SIG_BLOCK, &signals, NULL);
}

int dn_wait_readable(int fd, int timeout_ms)
{
	struct pollfd watched[] = {{.fd = fd, .events = POLLIN},
				   {.fd = interrupts, .events = POLLIN}};
	struct signalfd_siginfo info;
	int ready = TEMP_FAILURE_RETRY(poll(watched, DN_COUNT(watched), timeout_ms));

	if (ready <= 0)
		return ready ? -errno : -ETIMEDOUT;
	if (watched[0].revents)
		return 0;
	return read(interrupts, &info, sizeof(info)) < 0 ? -errno : -EINTR;
}
