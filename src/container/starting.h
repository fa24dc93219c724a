/* Starting a container, as a command does it: by passing its lock to a new monitor.
 *
 * The caller holds the pool's lock, of either kind, until the start has been awaited.
 */
#pragma once

#include "container/runtime.h"

struct dn_start {
	struct dn_container container;
	const char *runtime; /* or NULL for the last one, or the usual */
	bool attach;
	bool take_over; /* for dn_start_again() */

	/* The rest is ours. */
	const json_t *made; /* the record, if the container is new */
	int socket, monitor;
	int input;
	struct dn_launched launched; /* its outputs are the monitor's copies */
};

#define DN_START_INIT(of_pool, its_name)                                                           \
	{                                                                                          \
		.container = DN_CONTAINER_INIT(of_pool, its_name), .socket = -1, .monitor = -1,    \
		.input = -1, .launched = DN_LAUNCHED_INIT                                          \
	}
#define dn_start_auto __attribute__((cleanup(dn_start_close))) struct dn_start

void dn_start_close(struct dn_start *start);

/* Begin: by making the container from record, which is borrowed; or with one that exists, for
 * which -EALREADY means that it runs. */
int dn_start_new(struct dn_start *start, json_t *record, struct dn_error *error);
int dn_start_again(struct dn_start *start, struct dn_error *error);

/* Returns once its program runs. If that fails or is interrupted, a new container is removed. */
int dn_start_await(struct dn_start *start, struct dn_error *error);

/* For a start with attach: passes on streams and signals until the container has ended and its data
 * is durable. Returns the exit status, or -errno. */
int dn_start_follow(struct dn_start *start, struct dn_error *error);
