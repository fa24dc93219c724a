/* Tells the supervisor at once that the service has been killed: see DN_FD_LIFELINE. */
#pragma once

/* Call it first, while the process has one thread. */
void dn_lifeline_start(void);
