#include "engine/child.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

static void signals_reset(void)
{
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

int dn_child_prepare(const int *fds, size_t count)
{
	int null = open("/dev/null", O_RDWR);
	int moved[DN_CHILD_FDS_MAX];

	assert(count <= DN_CHILD_FDS_MAX);
	/* First out of the way, as one's source may be another's destination. */
	for (size_t i = 0; i < count; i++) {
		moved[i] = fcntl(fds[i] < 0 ? null : fds[i], F_DUPFD, (int)count);
		if (moved[i] < 0)
			return -errno;
	}
	for (size_t i = 0; i < count; i++)
		if (dup2(moved[i], (int)i) < 0)
			return -errno;
	closefrom((int)count);
	signals_reset();
	return 0;
}
