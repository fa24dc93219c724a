/* The registrar: a child of the service that registers backing files with FUSE connections.
 *
 * The kernel asks CAP_SYS_ADMIN for that, which the service should not have. The registrar has that
 * capability alone, holds no descriptor but its socket, and takes only memfds that are sealed.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Call it once, while the process has one thread. Without the capability it starts nothing. */
void dn_registrar_start(void);
bool dn_registrar_running(void);

/* Returns the kernel's id for fd on the connection of device, or -errno. -EPERM is for good. */
int32_t dn_registrar_add(int device, int fd);

/* Does not wait for it to happen. */
void dn_registrar_remove(int device, int32_t id);
