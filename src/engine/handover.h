/* What a daemon is started with.
 *
 * Both are run as `PROGRAM POOL`, with the pool's directories in the environment, and with its log
 * as standard output and error.
 */
#pragma once

#include <signal.h>

#include "common/pulse.h"

/* Of all that is described here, with the keeper's messages and the pulse. */
#define DN_HANDOVER_VERSION 1

/* A supervisor's second argument, if it is to succeed the one at the other end of DN_FD_KEEPER. */
#define DN_SUCCEED_ARGUMENT "--succeed"
/* The only argument of a service that is just to show that it runs, by exiting with status 0. */
#define DN_CHECK_ARGUMENT "--check"

enum {
	/* A pipe to whoever starts the supervisor: one NUL once the pool is ready, or else the
	 * reason why not. The first supervisor passes it to the first service; others find
	 * /dev/null. */
	DN_FD_REPORT = 3,
	/* The service's socket to the supervisor's keeper. */
	DN_FD_KEEPER,
	/* A pipe that one thread of the service holds alone, so that it closes when the service is
	 * killed, even if another thread is stuck in the kernel and keeps the process from ending.
	 */
	DN_FD_LIFELINE,
};

/* What the supervisor puts in the keeper. */
#define DN_KEPT_ATTACH "pool/attach"
#define DN_KEPT_CONTROL "pool/control"
#define DN_KEPT_BEACON "pool/beacon"
#define DN_KEPT_PULSE "pool/pulse"
#define DN_KEPT_PULSE_BELL "pool/pulse-bell"

/* The beacon's epoch under the first service. */
#define DN_FIRST_EPOCH 1

/* The exit status of a first service that cannot start, after which there is no second. */
#define DN_EXIT_REFUSED 3
/* That of a service whose build cannot read the kept state, and has not touched it. */
#define DN_EXIT_FOREIGN 4
/* That of one whose backend has evicted it. */
#define DN_EXIT_EVICTED 5

/* To the supervisor: end the pool after writing back, or at once. */
#define DN_SIGNAL_STOP SIGTERM
#define DN_SIGNAL_ABORT SIGQUIT
/* And: kill the service, and give way to the supervisor that is installed beside the sender. */
#define DN_SIGNAL_GIVE_WAY SIGUSR1

/* To either daemon: the pool's cores have changed. One of an earlier version ignores it. */
#define DN_SIGNAL_CORES SIGWINCH

/* In a service's environment, if its supervisor follows resizing. It has the second value if the
 * pool has a cpuset, and is otherwise empty. */
#define DN_RESIZES_VARIABLE "DANAUS_RESIZES"
#define DN_RESIZES_CPUSET "cpuset"

/* Logs text, and tells whoever started us; "" means ready. Closes DN_FD_REPORT. */
void dn_handover_report(const char *text);
