#include "common/thread.h"

#include <signal.h>
#include <unistd.h>

#include "common/util.h"

int dn_thread_start(pthread_t *thread, const char *name, const cpu_set_t *cpus,
		    void *(*body)(void *), void *argument)
{
	pthread_attr_t attributes;
	pthread_t started;
	cpu_set_t process_cpus;
	sigset_t signals;

	if (!cpus && !sched_getaffinity(getpid(), sizeof(process_cpus), &process_cpus))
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
