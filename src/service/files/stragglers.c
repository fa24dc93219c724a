#include "service/files/stragglers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "service/files/locks.h"

/* A process gives its memory up before its files, and so before its locks. Of the files in /proc
 * that tell, this one does not wait for a process that is in exec. */
static bool process_is_ending(int32_t pid)
{
	char path[32], status[8192];

	snprintf(path, sizeof(path), "/proc/%d/status", pid);

	dn_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, status, sizeof(status) - 1);

	if (size <= 0)
		return dn_process_has_exited(pid);
	status[size] = '\0';
	return !strstr(status, "\nVmSize:");
}

static void list_enter(struct dn_arbiter *arbiter, struct dn_call *call)
{
	DN_GUARD(&arbiter->lock);

	call->enlisted = true;
	call->pid = call->identity ? dn_call_pid(call) : 0;
	DL_APPEND(arbiter->changing, call);
}

/* It is listed before it is judged, so either this or the envoy sees that the program has gone. */
int dn_stragglers_enlist(struct dn_call *call)
{
	struct dn_arbiter *arbiter = &call->files->arbiter;

	if (!arbiter->went_abroad)
		return 0;
	if (!call->enlisted)
		list_enter(arbiter, call);
	if (call->identity ? dn_process_has_exited(call->pid) : call->abandoned)
		return -EINTR;
	return 0;
}

void dn_stragglers_discharge(struct dn_call *call)
{
	struct dn_arbiter *arbiter = &call->files->arbiter;
	DN_GUARD(&arbiter->lock);

	DL_DELETE(arbiter->changing, call);
	call->enlisted = false;
}

/* The kernel lets a program die only once its request has been abandoned. */
bool dn_stragglers_remain(const struct dn_arbiter *arbiter)
{
	const struct dn_call *call;

	DL_FOREACH(arbiter->changing, call)
		if (call->identity ? process_is_ending(call->pid) : call->abandoned)
			return true;
	return false;
}
