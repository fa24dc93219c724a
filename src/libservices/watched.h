/* The watched libservice: it lies over a backend, changes nothing, and shows in the pulse which
 * threads are waiting for that backend. Its nodes are the backend's own. */
#pragma once

#include "libservices/layer.h"

/* Puts one in the place of *backend, which it then owns and destroys. If there is no memory, it
 * destroys that at once, and leaves NULL. Returns 0 or -ENOMEM. */
int dn_watched_wrap(struct dn_layer **backend);
