/* The daemons' threads: named, with a modest stack, and with every signal blocked. */
#pragma once

#include <pthread.h>
#include <sched.h>

/* Says that the process is in a cpuset, which alone decides its cores, and that those may just have
 * changed. Threads that start from now on will follow that cpuset. */
void dn_threads_follow_cpuset(void);

/* How often that has been called. */
unsigned dn_threads_cpuset_changes(void);

/* Runs body on cpus, or on all of the process's if that is NULL: never on the creator's own, which
 * may be pinned. The thread is detached if thread is NULL. Returns 0 or -errno. */
int dn_thread_start(pthread_t *thread, const char *name, const cpu_set_t *cpus,
		    void *(*body)(void *), void *argument);
