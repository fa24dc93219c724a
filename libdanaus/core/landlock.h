/* Finding out whether the process was started under Landlock rules, which the ring would bypass. */
#pragma once

#include <stdbool.h>

/* Doubt means yes. socket is connected to the pool. Needs the lock. */
bool dn_landlock_may_apply(int socket);
