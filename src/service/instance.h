/* A filesystem instance: one mount, with its stack, its place in the file table and its FUSE
 * server.
 *
 * Whoever changes an instance holds it first, and may then block without the service's lock. Its
 * record is saved before the file table hears of it, and deleted after everything else is gone.
 */
#pragma once

#include "fuse/server.h"
#include "service/control.h"
#include "service/stack.h"

struct dn_instance {
	struct dn_service *service;
	uint32_t slot;
	json_t *storage; /* holds the record's strings */
	struct dn_mount_record record;
	dn_account account;

	/* The holder's. */
	struct dn_stack stack;
	bool in_table;

	/* The holder changes these under the service's lock. */
	const char *held_for; /* what `status` calls it meanwhile; NULL if nobody holds it */
	struct dn_fuse *fuse; /* NULL if there is none, or no longer */
	bool excused;	      /* from its account's limits */
	bool failed;	      /* its layers could not be opened again after a restart */
};

/* Mounts what the call's request, a record, describes. Its descriptor is that of /dev/fuse. */
int dn_instance_mount(struct dn_control_call *call);

/* Holds the first instance that matches, which is asked under the service's lock. Gives -ENXIO,
 * unexplained, if there is none, and -EAGAIN if somebody else goes on holding it. */
typedef bool dn_instance_match(const struct dn_instance *instance, const void *key);
int dn_instance_hold(struct dn_service *service, dn_instance_match *match, const void *key,
		     struct dn_instance **instance, struct dn_error *error);

/* With the service's lock: a mount that uses the filesystem service of that name, or NULL. */
const struct dn_instance *dn_instances_find_on(struct dn_service *service, const char *name);

/* Makes a held instance's ring calls wait; -EBUSY if a file is open over the ring, unless force. */
int dn_instance_close(struct dn_instance *instance, bool force);

/* Lets go of a held instance, and lets its ring calls go on. */
void dn_instance_release(struct dn_instance *instance);

/* Cuts a closed instance off from the kernel, makes its data durable and frees it. If that fails,
 * it is only released, unless force. */
int dn_instance_remove(struct dn_instance *instance, bool force, struct dn_error *error);

/* Whether it had a kernel mount and has lost it. For the holder, or under the service's lock. */
bool dn_instance_detached(const struct dn_instance *instance);

/* The steps of a restart: first of all, before the back driver starts, and after it. */
int dn_instances_load(struct dn_service *service, struct dn_error *error);
void dn_instances_resume(struct dn_service *service);
void dn_instances_resume_fuse(struct dn_service *service);

/* Makes every mount's data durable, and stops at the first failure. */
int dn_instances_write_back(struct dn_service *service, struct dn_error *error);

/* Writes every mount back, and keeps hold of them, for a service about to exit. Returns how many.
 */
size_t dn_instances_sync(struct dn_service *service);
