/* How layers travel from danaus-import, which parses archives, to the service, which trusts nothing
 * that they say. The request "image-import" brings a stream socket. On it:
 *
 *   service    a byte for each of the request's layers: 1 if the store lacks it
 *   importer   for each of those, in order: entries, a file's followed by its data; LAYER_END
 *   importer   COMMIT, once every digest has been verified
 *
 * A service that refuses closes the socket, and explains in its reply.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/util.h"

#define WIRE_DATA_BYTES DN_MIB

enum wire_kind {
	WIRE_ENTRY = 1,
	WIRE_DATA,
	WIRE_LAYER_END,
	WIRE_COMMIT,
};

struct wire_frame {
	uint32_t kind;
	uint32_t size;	 /* of what follows: at most WIRE_DATA_BYTES */
	uint64_t offset; /* of data, which ascends; what is passed over is a hole */
};

/* Then the path and the target, each terminated; then for each extended attribute its name,
 * terminated, a uint32_t size and the value. */
struct wire_entry {
	uint32_t mode; /* a hard link has no type */
	uint32_t uid;
	uint32_t gid;
	uint32_t mtime_ns;
	int64_t mtime_s;
	uint64_t size;
	uint64_t rdev;
	char text[];
};

/* These move exactly size bytes, or give -EPIPE once the peer has gone, or another -errno. */
int wire_send(int socket, const void *bytes, size_t size);
int wire_receive(int socket, void *bytes, size_t size);
