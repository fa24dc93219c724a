#include "api/api.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/dispatch.h"
#include "core/host.h"
#include "core/real.h"
#include "core/table.h"
#include "ring/attach.h"

static void start(void)
{
	if (dn_host_start(getenv(DN_SOCKET_VARIABLE), true) &&
	    pthread_atfork(dn_api_before_fork, dn_api_after_fork_in_parent,
			   dn_api_after_fork_in_child))
		dn_host.mode = DN_MODE_OFF;
}

void dn_api_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (dn_unlikely(dn_host.mode == DN_MODE_OFF))
		pthread_once(&once, start);
}

long dn_api_run(long number, long a, long b, long c, long d, long e, long f)
{
	struct dn_syscall call = {number, {a, b, c, d, e, f}};

	dn_api_start();

	enum dn_verdict verdict = dn_front_dispatch(&call);

	if (verdict == DN_ANSWERED && number == SYS_openat && call.number >= 0)
		dn_api_bequeath((int)call.number);
	if (verdict == DN_ANSWERED)
		return call.number;

	long result = dn_kernel_run(&call);

	if (verdict == DN_PASS_THEN)
		result = dn_front_after(&call, result);
	/* The number was free, so its light descriptor had been closed behind our back. */
	if (number == SYS_openat && dn_table_is_light((int)result))
		dn_table_set((int)result, NULL);
	return result;
}

int danaus_make_real(int fd)
{
	long result = dn_make_real(fd);

	if (!result)
		result = dn_sys(SYS_fcntl, fd, F_GETFD);
	return result < 0 ? (int)dn_api_result(result) : 0;
}

void danaus_refresh(void)
{
	if (dn_host.mode == DN_MODE_OFF)
		return;
	dn_host_raise_gate();
	dn_host_detach();
	dn_host_lower_gate();
}
