/* The daemons' threads: named, with a modest stack, and with every signal blocked. */
#pragma once

#include <pthread.h>
#include <sched.h>

/* Runs body on cpus, or on all of the process's if that is NULL: never on the creator's own, which
 * may be pinned. The thread is detached if thread is NULL. Returns 0 or -errno. */
int dn_thread_start(pthread_t *thread, const char *name, const cpu_set_t *cpus,
		    void *(*body)(void *), void *argument);
