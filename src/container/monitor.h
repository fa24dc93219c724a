/* What a container's monitor is started with, and what it says.
 *
 * It is run as `danaus-monitor POOL NAME`, with the pool's log as standard output and error. Its
 * standard input is the container's. Over DN_MONITOR_FD_COMMAND, in the messages of channel.h:
 *
 *   command  {"record", "runtime", "fresh", "attached", "console_size"}
 *   monitor  {"error", "errno"}, once it has undone its work; or {"terminal"} with a pidfd of
 *            the container, and then, if that is true, {} with the master
 *   command  {"close": OUTPUT}, at any time
 *   monitor  {"exit_status"}, with "error" if the container's data is not yet durable
 *
 * The command may leave or die at any time; the container goes on.
 */
#pragma once

#include <signal.h>

#define DN_MONITOR_FILE "libexec/danaus-monitor"

enum {
	DN_MONITOR_FD_COMMAND = 3,
	DN_MONITOR_FD_LOCK,
	/* Two pipes, to which it copies the output for a command that is attached. */
	DN_MONITOR_FD_OUTPUTS,

	/* Between a container's stop signal and SIGKILL, unless `stop` says otherwise. */
	DN_STOP_GRACE_MS = 10000,
};

/* To a monitor: stop the container, to start again with its pool. A host that shuts down asks the
 * same. */
#define DN_MONITOR_SUSPEND SIGTERM
/* Likewise, but kill it, and leave its mounts to whoever is ending the pool. */
#define DN_MONITOR_ABANDON SIGQUIT
/* Kill it for good. */
#define DN_MONITOR_CANCEL SIGINT
