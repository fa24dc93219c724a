/* A pool's events: an append-only log in its state directory, with a JSON object on each line.
 *
 * Any thread of any of the pool's processes may append, and none ever waits for another. A log that
 * has reached DN_EVENTS_FILE_BYTES becomes the old one, in place of the one before.
 */
#pragma once

#include "engine/pool.h"

#define DN_POOL_EVENTS DN_POOL_NOTES "/events"
#define DN_POOL_EVENTS_OLD DN_POOL_NOTES "/events.old"

enum {
	DN_EVENTS_VERSION = 1,
	DN_EVENTS_FILE_BYTES = 1 << 20,
};

/* kind is for programs, such as "mount"; the rest is a phrase for people. An event that cannot be
 * written goes to standard error instead. Preserves errno. */
void dn_event(const struct dn_pool *pool, const char *kind, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
