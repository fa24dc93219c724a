#include "common/thread.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"

static _Atomic unsigned cpuset_changes;

void dn_threads_follow_cpuset(void)
{
	cpuset_changes++;
}

unsigned dn_threads_cpuset_changes(void)
{
	return cpuset_changes;
}

/* The kernel remembers what a thread asked for, and never gives it more. So one that is to follow a
 * cpuset asks for every core. */
static bool process_cpus_read(cpu_set_t *cpus)
{
	memset(cpus, 0xff, sizeof(*cpus));
	return cpuset_changes || !sched_getaffinity(getpid(), sizeof(*cpus), cpus);
}

int dn_thread_start(pthread_t *thread, const char *name, const cpu_set_t *cpus,
		    void *(*body)(void *), void *argument)
{
	pthread_attr_t attributes;
	pthread_t started;
	cpu_set_t process_cpus;
	sigset_t signals;

	if (!cpus && process_cpus_read(&process_cpus))
		cpus = &process_cpus;
	sigfillset(&signals);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 2 * DN_MIB);
	pthread_attr_setsigmask_np(&attributes, &signals);
	if (cpus)
		pthread_attr_setaffinity_np(&attributes, sizeof(*cpus), cpus);

	int error = pthread_create(&started, &attributes, body, argument);

	pthread_attr_destroy(&attributes);
	if (error)
		return -error;
	pthread_setname_np(started, name);
	if (thread)
		*thread = started;
	else
		pthread_detach(started);
	return 0;
}
