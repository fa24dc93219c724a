/* Stopping and removing a container, whether its monitor is alive or not. */
#pragma once

#include "container/container.h"

/* Sends its stop signal, or SIGKILL, if it runs; and returns whether it did. Needs no lock. */
bool dn_container_signal_end(struct dn_container *container, bool kill);

/* Calls ask for each of names, an array: at once, or when it is no longer starting, or at last at
 * until_ns of dn_monotonic_ns(). Gives -EINTR if it is interrupted first. */
int dn_containers_ask_end(const struct dn_pool *pool, json_t *names, uint64_t until_ns,
			  void (*ask)(struct dn_container *container, void *context), void *context,
			  struct dn_error *error);

/* Waits until it has ended and its monitor has cleared up, and takes the lock. It kills it at
 * kill_ns, and gives -ETIME at give_up_ns; both are of dn_monotonic_ns(). */
int dn_container_await_end(struct dn_container *container, uint64_t kill_ns, uint64_t give_up_ns,
			   struct dn_error *error);

#define DN_ANY_RUN (-1)

/* Likewise, for the run whose first process was pid, or 0 if there was none. Gives -EALREADY,
 * unexplained, if that is over and another has begun. */
int dn_container_await_run_end(struct dn_container *container, int pid, uint64_t kill_ns,
			       struct dn_error *error);

/* Gives a monitor that has let go of the lock a moment to leave the pool's cgroups. */
void dn_monitor_await_exit(int monitor);

/* The rest need the lock, and may be repeated. */

/* Kills what is left of it, makes its data durable, and records the phase. One that has exited
 * and was run with --rm is removed. If this fails, the phase stays. */
int dn_container_settle(struct dn_container *container, enum dn_phase phase,
			struct dn_error *error);

/* Suspends it without a word to the service. */
int dn_container_abandon(struct dn_container *container, struct dn_error *error);

/* Ends other pools' holds on its root and, if its record is given, on its exclusive volumes. */
int dn_container_take_over(const struct dn_container *container, json_t *record,
			   struct dn_error *error);

/* Removes a container that is not running from the backend, unless id is given and another has
 * its name by now; and from this host. */
int dn_container_remove(struct dn_container *container, const char *id, struct dn_error *error);
