/* The scheduler's libservice. Its nodes are the backend's own.
 *
 * These pass it by, uncounted: what a Ceph client answers from the capabilities of a file that it
 * has in hand (getattr, getxattr, seek), and what keeps promises to others (commit, tokens,
 * delegations, locks).
 */
#include <errno.h>
#include <stdlib.h>

#include "common/cleanup.h"
#include "libservices/forward.h"
#include "libservices/sched/state.h"
#include "libservices/sched/window.h"

struct scheduled {
	struct dn_forward forward;
	struct dn_sched *sched;
	struct window window;
};

static struct scheduled *scheduled_of(struct dn_layer *self)
{
	return DN_CONTAINER(self, struct scheduled, forward.layer);
}

static void call_count(struct dn_sched *sched, struct dn_work work, uint64_t cost)
{
	sched_usage_add(sched, dn_account_current(), work, cost);
	if (!dn_account_prepaid())
		dn_account_defer(work.calls, work.bytes);
}

static void call_begin(struct dn_layer *self, struct window_pass *pass, const char *operation,
		       uint64_t cost)
{
	*pass = (struct window_pass){
		.waiter.ticket = {.account = dn_account_current(), .cost = cost},
		.operation = operation};
	sched_window_enter(&scheduled_of(self)->window, pass);
}

static void call_end(struct dn_layer *self, struct window_pass *pass, uint64_t bytes, uint64_t cost)
{
	struct scheduled *scheduled = scheduled_of(self);
	struct party *party = &scheduled->sched->parties[pass->waiter.ticket.account];

	sched_window_leave(&scheduled->window, pass, cost);
	call_count(scheduled->sched, (struct dn_work){1, bytes}, cost);
	if (pass->queued_ns)
		party->queued_ns += pass->queued_ns;
	if (scheduled->sched->policy == DN_POLICY_STRICT)
		party->busy_ns += pass->busy_ns;
}

#define METADATA(self, operation, ...)                                                             \
	({                                                                                         \
		struct window_pass pass;                                                           \
                                                                                                   \
		call_begin(self, &pass, #operation, DN_COST_METADATA);                             \
                                                                                                   \
		__auto_type result = DN_FORWARD(self, operation, __VA_ARGS__);                     \
                                                                                                   \
		call_end(self, &pass, 0, DN_COST_METADATA);                                        \
		result;                                                                            \
	})

static ssize_t transfer_end(struct dn_layer *self, struct window_pass *pass, ssize_t result)
{
	uint64_t bytes = result > 0 ? (uint64_t)result : 0;

	call_end(self, pass, bytes, sched_cost_of_bytes(bytes));
	return result;
}

static ssize_t scheduled_read(struct dn_layer *self, struct dn_node *node, void *buffer,
			      size_t size, uint64_t offset, struct dn_audience audience)
{
	struct window_pass pass;

	call_begin(self, &pass, "read", sched_cost_of_bytes(size));
	return transfer_end(self, &pass,
			    DN_FORWARD(self, read, node, buffer, size, offset, audience));
}

static ssize_t scheduled_write(struct dn_layer *self, struct dn_node *node, const void *buffer,
			       size_t size, uint64_t offset, struct dn_audience audience)
{
	struct window_pass pass;

	call_begin(self, &pass, "write", sched_cost_of_bytes(size));
	return transfer_end(self, &pass,
			    DN_FORWARD(self, write, node, buffer, size, offset, audience));
}

/* It waits for a journal, which takes no place from anybody. */
static int scheduled_fsync(struct dn_layer *self, struct dn_node *node)
{
	call_count(scheduled_of(self)->sched, (struct dn_work){.calls = 1}, DN_COST_METADATA);
	return DN_FORWARD(self, fsync, node);
}

static int scheduled_lookup(struct dn_layer *self, struct dn_node *dir, const char *name,
			    struct dn_node **node, struct dn_attr *attr)
{
	return METADATA(self, lookup, dir, name, node, attr);
}

static int scheduled_setattr(struct dn_layer *self, struct dn_node *node,
			     const struct dn_attr *attr, uint32_t fields)
{
	return METADATA(self, setattr, node, attr, fields);
}

static ssize_t scheduled_readlink(struct dn_layer *self, struct dn_node *node, char *target,
				  size_t size)
{
	return METADATA(self, readlink, node, target, size);
}

static int scheduled_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit,
			  void *context)
{
	return METADATA(self, list, dir, visit, context);
}

static int scheduled_make(struct dn_layer *self, struct dn_node *dir, const char *name,
			  const struct dn_new_file *file, struct dn_node **node,
			  struct dn_attr *attr)
{
	return METADATA(self, make, dir, name, file, node, attr);
}

static int scheduled_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir,
			  const char *name)
{
	return METADATA(self, link, node, dir, name);
}

static int scheduled_unlink(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return METADATA(self, unlink, dir, name);
}

static int scheduled_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return METADATA(self, rmdir, dir, name);
}

static int scheduled_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
			    struct dn_node *to_dir, const char *to, unsigned flags)
{
	return METADATA(self, rename, from_dir, from, to_dir, to, flags);
}

static int scheduled_fallocate(struct dn_layer *self, struct dn_node *node, int mode,
			       uint64_t offset, uint64_t size)
{
	return METADATA(self, fallocate, node, mode, offset, size);
}

static ssize_t scheduled_listxattr(struct dn_layer *self, struct dn_node *node, char *names,
				   size_t size)
{
	return METADATA(self, listxattr, node, names, size);
}

static int scheduled_setxattr(struct dn_layer *self, struct dn_node *node, const char *name,
			      const void *value, size_t size, int flags)
{
	return METADATA(self, setxattr, node, name, value, size, flags);
}

static int scheduled_removexattr(struct dn_layer *self, struct dn_node *node, const char *name)
{
	return METADATA(self, removexattr, node, name);
}

static void scheduled_destroy(struct dn_layer *self)
{
	DN_FORWARD(self, destroy);
	sched_window_destroy(&scheduled_of(self)->window);
	free(scheduled_of(self));
}

unsigned dn_sched_window_calls(struct dn_layer *layer)
{
	struct window *window = &scheduled_of(layer)->window;
	DN_GUARD(&window->gate.lock);

	return window->width.usual;
}

int dn_sched_wrap(struct dn_sched *sched, struct dn_layer **backend)
{
	struct scheduled *scheduled = aligned_alloc(alignof(struct scheduled), sizeof(*scheduled));

	if (!scheduled) {
		DN_CALL(*backend, destroy);
		*backend = NULL;
		return -ENOMEM;
	}

	struct dn_layer_ops *ops = &scheduled->forward.ops;

	dn_forward_init(&scheduled->forward, *backend);
	scheduled->sched = sched;
	sched_window_init(&scheduled->window, sched->policy, sched->window_calls);
	ops->destroy = scheduled_destroy;
	ops->read = scheduled_read;
	ops->write = scheduled_write;
	ops->fsync = scheduled_fsync;
	ops->lookup = scheduled_lookup;
	ops->setattr = scheduled_setattr;
	ops->readlink = scheduled_readlink;
	ops->list = scheduled_list;
	ops->make = scheduled_make;
	ops->link = scheduled_link;
	ops->unlink = scheduled_unlink;
	ops->rmdir = scheduled_rmdir;
	ops->rename = scheduled_rename;
	ops->fallocate = scheduled_fallocate;
	ops->listxattr = scheduled_listxattr;
	ops->setxattr = scheduled_setxattr;
	ops->removexattr = scheduled_removexattr;
	*backend = &scheduled->forward.layer;
	return 0;
}
