/* A container, as one pool's host knows it. layout.h says where its files are.
 *
 * Whoever changes a container holds its lock: a command, or the monitor that a command has passed
 * the lock to. A running container whose lock is free has lost its monitor. The state is saved
 * before anything that needs clearing is made, so the next holder can clear whatever was left.
 */
#pragma once

#include "container/layout.h"
#include "container/record.h"
#include "engine/channel.h"

enum dn_phase {
	DN_PHASE_NEW, /* it has not run here */
	DN_PHASE_RUNNING,
	DN_PHASE_SUSPENDED, /* it ended with its pool, and starts again with it */
	DN_PHASE_EXITED,
};

struct dn_container_state {
	enum dn_phase phase;
	char id[DN_TOKEN_BYTES];
	struct dn_pathname runtime; /* the program */
	int pid;		    /* of its first process, or 0 */
	int exit_status;	    /* or -1 */
	int stop_signal;
	int volume_count;
	int remove_at_exit;
};

struct dn_container {
	const struct dn_pool *pool; /* borrowed, as is the name */
	const char *name;
	int lock;			 /* or -1 */
	struct dn_container_state state; /* as last loaded or saved */
};

#define DN_CONTAINER_INIT(of_pool, its_name)                                                       \
	{                                                                                          \
		.pool = (of_pool), .name = (its_name), .lock = -1                                  \
	}
#define dn_container_auto __attribute__((cleanup(dn_container_unlock))) struct dn_container

/* Files in its state directory, and in its runtime directory. "" is the directory. */
struct dn_pathname dn_container_state_file(const struct dn_container *container, const char *file);
struct dn_pathname dn_container_runtime_file(const struct dn_container *container,
					     const char *file);

/* Takes the lock, and loads the state. Gives -EWOULDBLOCK, unexplained, if it is held. */
int dn_container_lock(struct dn_container *container, struct dn_error *error);
/* Waits a while for whoever is starting it or clearing up. Gives -EALREADY if it runs. */
int dn_container_lock_idle(struct dn_container *container, struct dn_error *error);
void dn_container_unlock(struct dn_container *container);
bool dn_container_is_locked(const struct dn_container *container);

/* A state that is missing or torn is that of a new container. */
int dn_container_load(struct dn_container *container, struct dn_error *error);

/* Saving is atomic, but durable only after a sync, for which nobody should have to wait. */
int dn_container_save(const struct dn_container *container, struct dn_error *error);
void dn_container_sync(const struct dn_container *container);

/* Removes the runtime directory; or both directories, which also ends the lock. */
void dn_container_erase_runtime(const struct dn_container *container);
void dn_container_erase(struct dn_container *container);

/* The monitor calls this, so that dn_container_monitor_open() finds it until it ends. */
int dn_container_monitor_announce(const struct dn_container *container, struct dn_error *error);

/* These return a pidfd that the caller owns, or -ESRCH. */
int dn_container_monitor_open(const struct dn_container *container);
int dn_container_process_open(const struct dn_container *container);

bool dn_container_is_running(const struct dn_container *container);

/* Loads the state, and says whether a stop signal could be lost: the program may be about to start,
 * or is process 1 and has had no time to install a handler. */
bool dn_container_is_starting(struct dn_container *container);

/* Whether the backend has it, or cannot say. */
bool dn_container_exists(const struct dn_container *container);

/* An array of the names that have a state directory in the pool; NULL without memory. */
json_t *dn_containers_local(const struct dn_pool *pool);

/* Sends one of the requests of service/containers.c, again if the service dies. It takes the
 * reference of arguments, to which it adds the name. */
int dn_container_ask(const struct dn_container *container, const char *request, json_t *arguments,
		     int timeout_ms, json_t **result, struct dn_error *error);
