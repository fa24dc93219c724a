/* A client that attaches to a pool by hand, and is bound by nothing that the library does. */
#pragma once

#include "check.h"
#include "ring/attach.h"
#include "ring/client.h"

struct client {
	int socket;
	int shmid;
	struct dn_ring_client ring;
	struct dn_ring_call call; /* its one buffer */
	dn_node_id root;	  /* of the pool's only mount */
	/* Those of the greeting, and then those of the cache's segments. */
	int fds[DN_HELLO_FDS + DN_ATTACH_SEGMENTS_MAX];
	size_t fd_count;
};

/* The second also finds the root. */
void client_join(struct client *client);
void client_attach(struct client *client);
void client_fetch_segments(struct client *client);

/* The reply stays in client->call. */
int64_t client_send(struct client *client, struct dn_request request, const void *payload,
		    size_t size);

/* These must succeed. */
dn_node_id client_lookup(struct client *client, dn_node_id dir, const char *name);
dn_handle_id client_open(struct client *client, dn_node_id node, int flags);
void client_read(struct client *client, dn_handle_id handle);

/* attack.c. words are what `linked-intruder hold` printed. */
void attack(struct client *client, char **words);
