/* What a daemon is started with.
 *
 * Both are run as `PROGRAM POOL`, with the pool's directories in the environment, and with its log
 * as standard output and error.
 */
#pragma once

#include <signal.h>

enum {
	/* A pipe to `pool create`: one NUL once the pool is ready, or else the reason why not. The
	 * supervisor passes it to the first service; later ones find /dev/null. */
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

/* The beacon's epoch under the first service. */
#define DN_FIRST_EPOCH 1

/* The exit status of a first service that cannot start, after which there is no second. */
#define DN_EXIT_REFUSED 3

/* To the supervisor: end the pool after writing back, or at once. */
#define DN_SIGNAL_STOP SIGTERM
#define DN_SIGNAL_ABORT SIGQUIT

/* Logs text, and tells `pool create`; "" means ready. Closes DN_FD_REPORT. */
void dn_handover_report(const char *text);
