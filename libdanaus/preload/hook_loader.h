/* Hearing from the dynamic loader when it loads or unloads objects. */
#pragma once

#include <stdint.h>

/* Starts to listen, if the loader allows. The process must have one thread, with signals blocked.
 */
void dn_loader_watch(void);

/* Grows with every change to the list of objects. It is 0 if the loader is not watched. */
uint64_t dn_loader_generation(void);
