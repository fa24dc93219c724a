/* Who is at the other end of a connection, by the kernel's word alone. */
#pragma once

#include "service/files/clients.h"

/* Gives -EPERM for a process whose rights the service could not mirror exactly; it stays on FUSE.
 * One in another IPC namespace is admitted, and finds out for itself that it cannot attach a ring.
 */
int dn_peer_identify(int socket, struct dn_credentials *credentials, struct dn_process *process);

int dn_peer_uid(int socket, uid_t *uid);

/* Returns a descriptor that is readable once the process has ended, or -errno: -ESRCH if it has. */
int dn_process_watch(const struct dn_process *process);

dn_mount_lister dn_process_list_mounts;
