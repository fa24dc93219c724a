/* What the functions of danaus.h share. */
#pragma once

#pragma GCC visibility push(default)
#include <danaus.h>
#pragma GCC visibility pop

#include "core/kernel.h"

/* Starts the front driver, the first time. */
void dn_api_start(void);

/* Makes a system call through the front driver. Returns its result, or -errno. */
long dn_api_run(long number, long a, long b, long c, long d, long e, long f);

static inline long dn_api_result(long result)
{
	if (result >= 0 || result < -4095)
		return result;
	errno = (int)-result;
	return -1;
}

#define DN_API_ARGS(number, a, b, c, d, e, f, ...)                                                 \
	dn_api_run(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

/* As dn_sys(); and the same, returning as the C library would. */
#define dn_api_sys(...) DN_API_ARGS(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define dn_api(...) dn_api_result(dn_api_sys(__VA_ARGS__))

/* Finishes every batch's requests on fd, which is about to be closed. */
void dn_batches_settle(int fd);

/* Lets a fork that is under way pass on fd, which has just been opened. */
void dn_api_bequeath(int fd);

/* The handlers for pthread_atfork(3). */
void dn_api_before_fork(void);
void dn_api_after_fork_in_parent(void);
void dn_api_after_fork_in_child(void);
