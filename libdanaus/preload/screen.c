/* Most calls that are not ours are on pipes, sockets and the host's files. This turns them away
 * before the vector registers are saved, so it is built to use none, and must call no other file.
 */
#include "core/borrow.h"
#include "core/private.h"
#include "preload/hook.h"

bool dn_dispatch_concerns(int fd)
{
	return dn_table_is_light(fd) || dn_table_is_borrowed(fd) || !dn_is_settled(fd) ||
	       dn_private_owns(fd);
}
