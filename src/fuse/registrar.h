/* The registrar: a child of the service that registers backing files with FUSE connections.
 *
 * The kernel asks CAP_SYS_ADMIN for that, which the service should not have. The registrar has that
 * capability alone, holds no descriptor but its socket, and takes only memfds that are sealed.
 *
 * It also drops the kernel's pages for the service. That waits for READs, and cannot be killed
 * meanwhile: a service that died in it would never end, and so never have a successor to answer
 * them.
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

/* Returns once the kernel has no pages of the inode; or false, if there is no registrar. */
bool dn_registrar_drop_pages(int device, uint64_t inode);
