/* A service in this process, from the rings down to a directory, with a client of root's and one of
 * an ordinary user's. An input is a series of their requests, served on the calling thread. */
#pragma once

#include "fuzz.h"
#include "service/back/members.h"

enum shape {
	SHAPE_UNION,
	SHAPE_EXCLUSIVE,
	SHAPE_SHARED,
	SHAPES,
};

enum {
	CLIENTS = 2,
	IDS_MAX = 64,
	SECRET_BYTES = 1000,
};

struct service {
	char *path;
	enum shape shape;
	bool fuse; /* the kernel has the mount too */
	struct dn_keeper *keeper;

	struct dn_layer *disk, *lower, *upper, *top;
	struct dn_back_config config;
	struct dn_members members;
	bool mounted, recovered;

	/* The clients' side, which outlives the service. */
	struct dn_ring_segment *segments[CLIENTS];
	uint32_t sessions[CLIENTS];
	uint64_t ids[IDS_MAX]; /* of nodes and handles, as replies have brought them */
	unsigned id_count;
	bool trusted; /* the user may have been given the secret by now */
};

/* The bytes of a file that only root may read. They are too many for an input to spell. */
const uint8_t *secret(void);

/* Reads the shape of the mount from the input. */
struct service *service_create(struct input *input);
void service_destroy(struct service *service);

/* Leaves what the service kept in a new keeper, as if it had been killed, and stops it. */
void service_die(struct service *service);
/* Returns false if the next service refuses what it finds. */
bool service_restart(struct service *service);

/* Calls visit for each descriptor in the keeper. */
void service_kept_visit(struct service *service, void (*visit)(void *, const char *name, int fd),
			void *context);

/* steps.c */

void steps_run(struct service *service, struct input *input, unsigned most);
/* Makes every kind of request, so that they succeed. Returns how many it added. */
unsigned steps_seed(struct seed *seed, bool as_root);
