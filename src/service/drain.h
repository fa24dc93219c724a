/* Bringing the service to rest, before it makes way for another. */
#pragma once

#include <stdbool.h>

/* Admits no more calls, for good. Returns whether those in progress have ended, within seconds. */
bool dn_calls_drain(void);
