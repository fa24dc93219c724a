#include "service/back/observe.h"

#include <limits.h>
#include <seccomp.h>
#include <stdlib.h>

#include "common/clock.h"
#include "service/insight/tracer.h"

static const enum dn_act acts[DN_OP_COUNT] = {
	[DN_OP_LOOKUP] = DN_ACT_LOOKUP,
	[DN_OP_GETATTR] = DN_ACT_GETATTR,
	[DN_OP_SETATTR] = DN_ACT_SETATTR,
	[DN_OP_READLINK] = DN_ACT_READLINK,
	[DN_OP_READDIR] = DN_ACT_READDIR,
	[DN_OP_OPEN] = DN_ACT_OPEN,
	[DN_OP_CREATE] = DN_ACT_CREATE,
	[DN_OP_CLOSE] = DN_ACT_CLOSE,
	[DN_OP_READ] = DN_ACT_READ,
	[DN_OP_WRITE] = DN_ACT_WRITE,
	[DN_OP_FALLOCATE] = DN_ACT_FALLOCATE,
	[DN_OP_FSYNC] = DN_ACT_FSYNC,
	[DN_OP_SYNCFS] = DN_ACT_FSYNC,
	[DN_OP_STATFS] = DN_ACT_STATFS,
	[DN_OP_MAKE] = DN_ACT_MAKE,
	[DN_OP_LINK] = DN_ACT_LINK,
	[DN_OP_UNLINK] = DN_ACT_UNLINK,
	[DN_OP_RMDIR] = DN_ACT_RMDIR,
	[DN_OP_RENAME] = DN_ACT_RENAME,
	[DN_OP_GETXATTR] = DN_ACT_GETXATTR,
	[DN_OP_LISTXATTR] = DN_ACT_GETXATTR,
	[DN_OP_SETXATTR] = DN_ACT_SETXATTR,
	[DN_OP_REMOVEXATTR] = DN_ACT_SETXATTR,
	[DN_OP_LOCK] = DN_ACT_LOCK,
	[DN_OP_TEST_LOCK] = DN_ACT_LOCK,
};

void dn_back_observe(const struct dn_request *request, int64_t result, uint64_t began_ns)
{
	if (request->op < DN_OP_COUNT && request->op != DN_OP_TRACE)
		dn_tally_request(dn_account_current(), DN_VIA_RING, acts[request->op], result,
				 dn_monotonic_ns() - began_ns);
}

/* A session is one program, so a thread remembers the last. Returns false for a false claim. */
static bool session_identify(struct dn_call *call, struct dn_traced *traced)
{
	static _Thread_local struct {
		struct dn_traced_process process;
		uint32_t session;
	} last;
	struct dn_session_report report;

	if (!dn_session_report(call->identity, dn_session_slot(call->session), &report) ||
	    report.session != call->session)
		return false;
	if (last.session != call->session || last.process.pid != report.pid)
		last.process = dn_tracer_identify(report.pid);
	last.session = call->session;
	traced->process = last.process;
	traced->account = report.account;
	return true;
}

int dn_back_trace(struct dn_call *call, const char *path)
{
	const struct dn_request *request = &call->asked;
	char dir[PATH_MAX];
	struct dn_traced traced = {
		.via = request->flags ? DN_VIA_RING : DN_VIA_CACHE,
		.result = (int64_t)request->offset,
		.took_ns = request->size ? dn_tracer_calibrate(request->size) : -1,
		.dir = dir,
		.name = path,
	};

	if (!dn_tracer_listens() || !session_identify(call, &traced))
		return 0;
	if (*path == '/' || !dn_files_name(call->files, request->node, dir, sizeof(dir)))
		*dir = '\0';

	char *operation = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, (int)request->mode);

	traced.operation = operation ?: "other";
	dn_tracer_send(&traced);
	free(operation);
	return 0;
}
