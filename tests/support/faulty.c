#include "support/faulty.h"

#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "support/test.h"

struct rule {
	unsigned ops;
	unsigned countdown; /* 0: every call */
};

struct faulty {
	struct dn_layer layer;
	struct dn_layer_ops ops;
	struct dn_layer *below;
	_Atomic int64_t references;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	struct rule failing, blocking;
	int code;
	unsigned blocked;
	unsigned unblockings;
	faulty_hook *hook;
	void *context;
	uint64_t counts[32];
};

static struct faulty *faulty_of(struct dn_layer *layer)
{
	return DN_CONTAINER(layer, struct faulty, layer);
}

static bool rule_fires(struct rule *rule, enum faulty_op op)
{
	if (!(rule->ops & op))
		return false;
	if (rule->countdown == 1)
		rule->ops = 0;
	return !rule->countdown || !--rule->countdown;
}

static int call_begin(struct dn_layer *self, const struct faulty_call *call)
{
	struct faulty *faulty = faulty_of(self);

	pthread_mutex_lock(&faulty->lock);
	faulty->counts[__builtin_ctz(call->op)]++;
	if (rule_fires(&faulty->blocking, call->op)) {
		faulty->blocked++;
		pthread_cond_broadcast(&faulty->changed);
		for (unsigned seen = faulty->unblockings; seen == faulty->unblockings;)
			pthread_cond_wait(&faulty->changed, &faulty->lock);
	}

	int code = rule_fires(&faulty->failing, call->op) ? faulty->code : 0;
	faulty_hook *hook = faulty->hook;
	void *context = faulty->context;

	pthread_mutex_unlock(&faulty->lock);

	int verdict = hook ? hook(context, call) : 0;

	return verdict ? verdict : code;
}

static int yielded(struct dn_layer *self, int status)
{
	faulty_of(self)->references += !status;
	return status;
}

#define BEGIN(...) call_begin(self, &(struct faulty_call){.op = __VA_ARGS__})
#define BELOW(...) DN_CALL(faulty_of(self)->below, __VA_ARGS__)

static int pass_root(struct dn_layer *self, struct dn_node **node, struct dn_attr *attr)
{
	return BEGIN(FAULTY_ROOT) ?: yielded(self, BELOW(root, node, attr));
}

static int pass_lookup(struct dn_layer *self, struct dn_node *dir, const char *name,
		       struct dn_node **node, struct dn_attr *attr)
{
	return BEGIN(FAULTY_LOOKUP, .node = dir, .name = name)
		       ?: yielded(self, BELOW(lookup, dir, name, node, attr));
}

static int pass_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr)
{
	return BEGIN(FAULTY_GETATTR, .node = node) ?: BELOW(getattr, node, attr);
}

static int pass_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
			uint32_t fields)
{
	return BEGIN(FAULTY_SETATTR, .node = node, .flags = fields)
		       ?: BELOW(setattr, node, attr, fields);
}

static ssize_t pass_readlink(struct dn_layer *self, struct dn_node *node, char *target, size_t size)
{
	return BEGIN(FAULTY_READLINK, .node = node) ?: BELOW(readlink, node, target, size);
}

static int pass_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit,
		     void *context)
{
	return BEGIN(FAULTY_LIST, .node = dir) ?: BELOW(list, dir, visit, context);
}

static int pass_make(struct dn_layer *self, struct dn_node *dir, const char *name,
		     const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr)
{
	return BEGIN(FAULTY_MAKE, .node = dir, .name = name)
		       ?: yielded(self, BELOW(make, dir, name, file, node, attr));
}

static int pass_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir,
		     const char *name)
{
	return BEGIN(FAULTY_LINK, .node = node, .name = name) ?: BELOW(link, node, dir, name);
}

static int pass_unlink(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return BEGIN(FAULTY_UNLINK, .node = dir, .name = name) ?: BELOW(unlink, dir, name);
}

static int pass_discard(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return BEGIN(FAULTY_UNLINK, .node = dir, .name = name) ?: BELOW(discard, dir, name);
}

static uint64_t pass_ino_draw(struct dn_layer *self, const char *name)
{
	return BELOW(ino_draw, name);
}

static int pass_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return BEGIN(FAULTY_RMDIR, .node = dir, .name = name) ?: BELOW(rmdir, dir, name);
}

static int pass_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
		       struct dn_node *to_dir, const char *to, unsigned flags)
{
	return BEGIN(FAULTY_RENAME, .node = from_dir, .name = from, .flags = flags)
		       ?: BELOW(rename, from_dir, from, to_dir, to, flags);
}

static ssize_t pass_read(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
			 uint64_t offset, struct dn_audience audience)
{
	return BEGIN(FAULTY_READ, .node = node, .offset = offset, .size = size)
		       ?: BELOW(read, node, buffer, size, offset, audience);
}

static ssize_t pass_write(struct dn_layer *self, struct dn_node *node, const void *buffer,
			  size_t size, uint64_t offset, struct dn_audience audience)
{
	return BEGIN(FAULTY_WRITE, .node = node, .offset = offset, .size = size)
		       ?: BELOW(write, node, buffer, size, offset, audience);
}

static int pass_fallocate(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
			  uint64_t size)
{
	return BEGIN(FAULTY_FALLOCATE, .node = node, .offset = offset, .size = size, .flags = mode)
		       ?: BELOW(fallocate, node, mode, offset, size);
}

static int64_t pass_seek(struct dn_layer *self, struct dn_node *node, uint64_t offset, int whence)
{
	return BEGIN(FAULTY_SEEK, .node = node, .offset = offset)
		       ?: BELOW(seek, node, offset, whence);
}

static ssize_t pass_getxattr(struct dn_layer *self, struct dn_node *node, const char *name,
			     void *value, size_t size)
{
	return BEGIN(FAULTY_GETXATTR, .node = node, .name = name)
		       ?: BELOW(getxattr, node, name, value, size);
}

static ssize_t pass_listxattr(struct dn_layer *self, struct dn_node *node, char *names, size_t size)
{
	return BEGIN(FAULTY_LISTXATTR, .node = node) ?: BELOW(listxattr, node, names, size);
}

static int pass_setxattr(struct dn_layer *self, struct dn_node *node, const char *name,
			 const void *value, size_t size, int flags)
{
	return BEGIN(FAULTY_SETXATTR, .node = node, .name = name, .flags = flags)
		       ?: BELOW(setxattr, node, name, value, size, flags);
}

static int pass_removexattr(struct dn_layer *self, struct dn_node *node, const char *name)
{
	return BEGIN(FAULTY_REMOVEXATTR, .node = node, .name = name)
		       ?: BELOW(removexattr, node, name);
}

static int pass_fsync(struct dn_layer *self, struct dn_node *node)
{
	return BEGIN(FAULTY_FSYNC, .node = node) ?: BELOW(fsync, node);
}

static int pass_statfs(struct dn_layer *self, struct statvfs *usage)
{
	return BEGIN(FAULTY_STATFS) ?: BELOW(statfs, usage);
}

static int pass_commit(struct dn_layer *self)
{
	return BEGIN(FAULTY_COMMIT) ?: BELOW(commit);
}

static int pass_token_make(struct dn_layer *self, struct dn_node *node, struct dn_token *token)
{
	return BEGIN(FAULTY_TOKEN_MAKE, .node = node) ?: BELOW(token_make, node, token);
}

static int pass_token_find(struct dn_layer *self, const struct dn_token *token,
			   struct dn_node **node, struct dn_attr *attr)
{
	return BEGIN(FAULTY_TOKEN_FIND) ?: yielded(self, BELOW(token_find, token, node, attr));
}

static void pass_get(struct dn_layer *self, struct dn_node *node)
{
	faulty_of(self)->references++;
	BELOW(get, node);
}

static void pass_put(struct dn_layer *self, struct dn_node *node)
{
	faulty_of(self)->references--;
	BELOW(put, node);
}

static void pass_idle(struct dn_layer *self, struct dn_node *node)
{
	BELOW(idle, node);
}

static void pass_locate(struct dn_layer *self, struct dn_node *node, uint64_t offset,
			struct dn_source *source)
{
	BELOW(locate, node, offset, source);
}

static void faulty_destroy(struct dn_layer *self)
{
	struct faulty *faulty = faulty_of(self);

	pthread_cond_destroy(&faulty->changed);
	pthread_mutex_destroy(&faulty->lock);
	free(faulty);
}

#define PASS(operation) .operation = (below->ops->operation ? pass_##operation : NULL)

struct dn_layer *faulty_create(struct dn_layer *below)
{
	struct faulty *faulty = calloc(1, sizeof(*faulty));

	assert_non_null(faulty);
	faulty->ops = (struct dn_layer_ops){
		.destroy = faulty_destroy,
		PASS(root),
		PASS(lookup),
		PASS(getattr),
		PASS(setattr),
		PASS(readlink),
		PASS(list),
		PASS(make),
		PASS(link),
		PASS(unlink),
		PASS(rmdir),
		PASS(rename),
		PASS(read),
		PASS(write),
		PASS(fallocate),
		PASS(seek),
		PASS(getxattr),
		PASS(listxattr),
		PASS(setxattr),
		PASS(removexattr),
		PASS(fsync),
		PASS(statfs),
		PASS(commit),
		PASS(token_make),
		PASS(token_find),
		PASS(get),
		PASS(put),
		PASS(idle),
		PASS(locate),
		PASS(discard),
		PASS(ino_draw),
	};
	faulty->layer = *below;
	faulty->layer.ops = &faulty->ops;
	faulty->below = below;
	pthread_mutex_init(&faulty->lock, NULL);
	pthread_cond_init(&faulty->changed, NULL);
	return &faulty->layer;
}

void faulty_fail(struct dn_layer *layer, unsigned ops, unsigned nth, int code)
{
	struct faulty *faulty = faulty_of(layer);
	DN_GUARD(&faulty->lock);

	faulty->failing = (struct rule){ops, nth};
	faulty->code = code;
}

void faulty_block(struct dn_layer *layer, unsigned ops, unsigned nth)
{
	struct faulty *faulty = faulty_of(layer);
	DN_GUARD(&faulty->lock);

	faulty->blocking = (struct rule){ops, nth};
}

void faulty_await_blocked(struct dn_layer *layer, unsigned count)
{
	struct faulty *faulty = faulty_of(layer);
	DN_GUARD(&faulty->lock);

	while (faulty->blocked < count)
		pthread_cond_wait(&faulty->changed, &faulty->lock);
}

void faulty_unblock(struct dn_layer *layer)
{
	struct faulty *faulty = faulty_of(layer);
	DN_GUARD(&faulty->lock);

	faulty->blocking.ops = 0;
	faulty->blocked = 0;
	faulty->unblockings++;
	pthread_cond_broadcast(&faulty->changed);
}

void faulty_set_hook(struct dn_layer *layer, faulty_hook *hook, void *context)
{
	struct faulty *faulty = faulty_of(layer);
	DN_GUARD(&faulty->lock);

	faulty->hook = hook;
	faulty->context = context;
}

uint64_t faulty_count(struct dn_layer *layer, unsigned ops)
{
	struct faulty *faulty = faulty_of(layer);
	DN_GUARD(&faulty->lock);
	uint64_t count = 0;

	for (unsigned i = 0; i < DN_COUNT(faulty->counts); i++)
		count += ops >> i & 1 ? faulty->counts[i] : 0;
	return count;
}

void faulty_reset_counts(struct dn_layer *layer)
{
	struct faulty *faulty = faulty_of(layer);
	DN_GUARD(&faulty->lock);

	memset(faulty->counts, 0, sizeof(faulty->counts));
}

int64_t faulty_references(struct dn_layer *layer)
{
	return faulty_of(layer)->references;
}
