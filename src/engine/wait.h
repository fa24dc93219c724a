/* Waiting, in a command that has something to undo if it is interrupted. */
#pragma once

enum {
	DN_FOR_EVER = -1
};

/* From now on SIGINT, SIGTERM, SIGHUP and SIGQUIT do not end the process. Each makes one wait,
 * the present or the next, give -EINTR. For a process with one thread. */
void dn_wait_catch_interrupts(void);

/* For one that has nothing to undo: from now on they end the process at once, with status 0. */
void dn_wait_end_at_interrupt(void);

/* Returns 0 once fd is readable or closed, -ETIMEDOUT or -EINTR. With fd -1 it only sleeps. */
int dn_wait_readable(int fd, int timeout_ms);
