/* What a supervisor owns: the pool's locks, sockets and beacon, and all that its services have
 * given it to keep. The first supervisor founds it, and each passes it whole to its successor.
 */
#pragma once

#include "common/keeper.h"
#include "common/region.h"
#include "engine/pool.h"

struct dn_estate {
	struct dn_keeper *keeper;
	struct dn_region beacon;
};

/* Also makes the pool's IPC namespace, and enters it. */
int dn_estate_found(struct dn_estate *estate, const struct dn_pool *pool, struct dn_error *error);

/* Starts program, while no service runs. After a success the caller must exit at once; after a
 * failure the estate is still its own. */
int dn_estate_bequeath(struct dn_estate *estate, const struct dn_pool *pool, const char *program,
		       struct dn_error *error);

/* That program's half. If it succeeds it has reported so, and its predecessor has exited. */
int dn_estate_inherit(struct dn_estate *estate, const struct dn_pool *pool, struct dn_error *error);

/* Sends what is kept to a new daemon, which may fail to read for timeout_s (0: for ever). */
int dn_estate_show(struct dn_estate *estate, int socket, unsigned timeout_s);

/* Tells the clients that a service has gone. */
void dn_estate_move_epoch(struct dn_estate *estate);
