/* Tickets let a client reopen, through FUSE, a file that it has open over the ring and could not
 * open by name. A ticket is an unguessable name, good for one use and for no more access than the
 * client has. The oldest lapses when there are too many. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "service/files/handles.h"
#include "service/files/intents.h"
#include "service/files/nodes.h"
#include "service/files/publish.h"

ssize_t dn_call_ticket(struct dn_call *call, struct dn_file_ref file, char *path, size_t size)
{
	dn_autoput struct dn_vnode *node = NULL;
	struct dn_kept_ticket ticket;
	uint64_t secret[2];
	int status = dn_file_get(call, file, 0, &node, &ticket.flags);

	if (status)
		return status;
	/* The kernel gives a directory one name, and would move it, with any mounts beneath it. */
	if (S_ISDIR(node->kept->type) && node->kept->fate == DN_NODE_LINKED)
		return -EACCES;
	if (getrandom(secret, sizeof(secret), 0) != sizeof(secret))
		return -EIO;
	ticket.node = node->id;
	snprintf(ticket.name, sizeof(ticket.name), "%016" PRIx64 "%016" PRIx64, secret[0],
		 secret[1]);

	DN_GUARD(&call->files->lock);
	struct dn_kept *kept = call->files->kept;

	kept->tickets[kept->next_ticket++ % DN_TICKETS_MAX] = ticket;
	return snprintf(path, size, DN_TICKET_DIR "/%s", ticket.name);
}

static struct dn_kept_ticket *ticket_find(struct dn_kept *kept, const char *name)
{
	for (uint32_t age = 1; age <= DN_TICKETS_MAX; age++) {
		struct dn_kept_ticket *ticket =
			&kept->tickets[(kept->next_ticket - age) % DN_TICKETS_MAX];

		if (ticket->node && !strncmp(ticket->name, name, sizeof(ticket->name)))
			return ticket;
	}
	return NULL;
}

/* Spends the ticket, if it is for a file of that type and allows the flags. Returns its node's id,
 * or 0. */
static dn_node_id redeem(struct dn_call *call, const char *name, uint32_t type, uint32_t flags)
{
	if (dn_intent_replay(call))
		return call->intent->node;

	struct dn_intent *intent = dn_intent_prepare(call, DN_INTENT_OPEN);
	DN_GUARD(&call->files->lock);
	struct dn_kept_ticket *ticket = ticket_find(call->files->kept, name);

	if (!ticket || call->files->kept->nodes[(uint32_t)ticket->node].type != type ||
	    (dn_open_rights(flags) & ~dn_open_rights(ticket->flags)))
		return 0;
	intent->node = ticket->node;
	dn_intent_end(intent, 0);
	ticket->node = 0;
	return intent->node;
}

int dn_kernel_ticket_open(struct dn_call *call, const char *name, uint32_t flags,
			  struct dn_opened *opened)
{
	dn_autoput struct dn_vnode *node = NULL;

	if (dn_node_get(call, redeem(call, name, S_IFREG, flags), &node))
		return -EPERM;

	DN_EXCLUDE(node);

	/* Only if the handle that the ticket was for has been closed since. */
	if ((flags & O_ACCMODE) != O_RDONLY && node->opens.passing && !node->kept->renewed)
		return -ETXTBSY;
	return dn_handle_open_entry(call, node, flags, opened);
}

int dn_kernel_ticket_lookup(struct dn_call *call, const char *name, struct dn_node_info *info)
{
	dn_autoput struct dn_vnode *node = NULL;

	if (dn_node_get(call, redeem(call, name, S_IFDIR, O_RDONLY), &node))
		return -ENOENT;

	DN_SHARE(node);

	return dn_publish_entry(call, node, info);
}
