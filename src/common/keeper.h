/* Named descriptors that outlive the service.
 *
 * The service and its supervisor each have a keeper. The service's reports every change to the
 * supervisor's, which hands them all to the next service. A change survives the service's death
 * once its call has returned. Any thread may call.
 */
#pragma once

#include <stddef.h>

enum {
	DN_KEEPER_NAME_MAX = 63
};

struct dn_keeper;

/* supervisor is a borrowed SOCK_SEQPACKET socket to report to, or -1. Returns NULL without memory.
 */
struct dn_keeper *dn_keeper_create(int supervisor);
void dn_keeper_destroy(struct dn_keeper *keeper);

/* Keeps a duplicate of fd, in place of whatever had that name. Returns 0 or -errno. */
int dn_keeper_put(struct dn_keeper *keeper, const char *name, int fd);

/* Returns a descriptor that is the keeper's, valid until its name is dropped or put, or -ENOENT. */
int dn_keeper_get(struct dn_keeper *keeper, const char *name);

void dn_keeper_drop(struct dn_keeper *keeper, const char *name);

/* Drops every name that begins with prefix, except those that begin with spare (or NULL). */
void dn_keeper_sweep(struct dn_keeper *keeper, const char *prefix, const char *spare);

/* Sends everything kept, then an end mark, for the peer's dn_keeper_receive(). */
int dn_keeper_hand_over(struct dn_keeper *keeper, int socket);

/* Applies one message from another keeper, without reporting it. Returns 1 for a change, 0 at an
 * end mark, -EPIPE once the peer has gone, or another -errno. */
int dn_keeper_receive(struct dn_keeper *keeper, int socket);
