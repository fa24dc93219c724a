/* Shared buffers: chunks of the ring's segment, which a read or a write names instead of copying.
 *
 * They are mapped a second time, each at its own offset in a window of addresses that outlives any
 * session. So a buffer stays where it is when it stops being shared.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

/* What a request's `shared` must be for this range, or 0 if it has to be copied. */
uint32_t dn_shared_locate(const void *start, size_t size);

/* The same for the *size bytes of a vector that follow its first `at`. If they are scattered, and
 * may_shorten allows it, *size may become that of a first piece that is shared. */
uint32_t dn_shared_step(const struct iovec *parts, size_t at, size_t *size, bool may_shorten);

/* Whether dn_shared_alloc() returned it. */
bool dn_shared_holds(const void *buffer);

/* The rest need the lock. */

/* Needs a session. Returns NULL if there is no room. */
void *dn_shared_alloc(size_t size);
void dn_shared_free(void *buffer);

/* Turns every buffer into private memory, with its contents or with zeros, and frees the chunks
 * that this process claimed. The service does not end a session that still has any. */
void dn_shared_withdraw(bool keep_contents);
