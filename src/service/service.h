/* A pool's service: the process that runs its filesystem services, under any number of mounts. */
#pragma once

#include <pthread.h>

#include "engine/fs_record.h"
#include "service/back/back.h"

struct dn_fs;
struct dn_instance;
struct dn_stack;

struct dn_service {
	struct dn_pool pool;
	struct dn_keeper *keeper;
	uint32_t restarts;
	struct dn_sched *sched;

	/* Set while starting, and constant once ready. */
	struct dn_arena *arena;
	struct dn_layer *backend; /* these two are the default filesystem service's */
	struct dn_cache *cache;
	struct dn_files *files;
	struct dn_back *back;

	/* Guards the rest. It is never held across I/O, so that `status` always answers. */
	pthread_mutex_t lock;
	pthread_cond_t changed; /* ready was set, an instance released, or a dn_fs changed state */
	bool ready;
	struct dn_error waiting_for; /* until then */
	struct dn_fs *filesystems[DN_FS_MAX];
	struct dn_instance *instances[DN_MOUNTS_MAX];
	struct dn_stack *stacks; /* all that are open */
};

/* Takes over what the supervisor has kept, and reads the lists of mounts and services. Gives
 * -EMEDIUMTYPE, having changed nothing, if that is in a format which this build cannot read. */
int dn_service_init(struct dn_service *service, const char *pool, struct dn_error *error);

/* Opens the backends, resumes the mounts and begins serving. */
int dn_service_start(struct dn_service *service, struct dn_error *error);

/* Gives -EAGAIN, and the reason, if it is not ready within timeout_ms. */
int dn_service_await(struct dn_service *service, unsigned timeout_ms, struct dn_error *error);

/* Writes back, before the process exits. With no mount left, it also leaves the backends. */
void dn_service_stop(struct dn_service *service);

/* Waits for `changed`, with the lock held. Returns false at the deadline, of dn_monotonic_ns(). */
bool dn_service_wait(struct dn_service *service, uint64_t deadline_ns);
