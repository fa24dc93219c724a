#include "support/deferring.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "common/util.h"
#include "support/test.h"

#define FIRST_DRAWN ((uint64_t)1 << 62)

struct alias {
	_Atomic uint64_t real, drawn;
};

static struct {
	_Atomic uint64_t draws;
	struct alias aliases[1 << 17];
	_Atomic uint64_t bearers[1 << 20]; /* by draw: the real number that last got it */
} * shared;

static const struct dn_layer_ops *backend_ops, *upper_ops;
static struct dn_layer_ops drawing_ops, waiting_ops;

static struct alias *alias_find(uint64_t real, bool create)
{
	for (uint64_t at = dn_mix(real);; at++) {
		struct alias *alias = &shared->aliases[at % DN_COUNT(shared->aliases)];
		uint64_t seen = alias->real;

		if (!seen && !create)
			return NULL;
		if ((!seen && atomic_compare_exchange_strong(&alias->real, &seen, real)) ||
		    seen == real)
			return alias;
	}
}

static _Atomic uint64_t *bearer_of(uint64_t drawn)
{
	return &shared->bearers[drawn % DN_COUNT(shared->bearers)];
}

/* A kill during make leaves the new file with a deleted one's alias. If that was a delivery which
 * has since been repeated, another file has the drawn number. */
static uint64_t ino_shown(uint64_t real)
{
	const struct alias *alias = alias_find(real, false);
	uint64_t drawn = alias ? alias->drawn : 0;

	return drawn && *bearer_of(drawn) == real ? drawn : real;
}

static int attr_show(int status, struct dn_attr *attr)
{
	if (!status)
		attr->ino = ino_shown(attr->ino);
	return status;
}

static uint64_t drawing_ino_draw(struct dn_layer *self, const char *name)
{
	(void)self, (void)name;
	return FIRST_DRAWN + shared->draws++;
}

static int drawing_make(struct dn_layer *self, struct dn_node *dir, const char *name,
			const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr)
{
	int status = backend_ops->make(self, dir, name, file, node, attr);
	struct alias *alias = status ? NULL : alias_find(attr->ino, file->ino);

	/* The real number may have been a deleted file's. */
	if (alias)
		alias->drawn = file->ino;
	if (alias && file->ino)
		*bearer_of(file->ino) = attr->ino;
	return attr_show(status, attr);
}

static int drawing_lookup(struct dn_layer *self, struct dn_node *dir, const char *name,
			  struct dn_node **node, struct dn_attr *attr)
{
	return attr_show(backend_ops->lookup(self, dir, name, node, attr), attr);
}

static int drawing_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr)
{
	return attr_show(backend_ops->getattr(self, node, attr), attr);
}

static int drawing_token_find(struct dn_layer *self, const struct dn_token *token,
			      struct dn_node **node, struct dn_attr *attr)
{
	return attr_show(backend_ops->token_find(self, token, node, attr), attr);
}

struct visit {
	dn_list_visitor *visit;
	void *context;
};

static int entry_show(void *context, const char *name, uint64_t ino, uint32_t type)
{
	const struct visit *visit = context;

	return visit->visit(visit->context, name, ino_shown(ino), type);
}

static int drawing_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit,
			void *context)
{
	return backend_ops->list(self, dir, entry_show, &(struct visit){visit, context});
}

struct dn_layer *layer_draw_inos(struct dn_layer *backend)
{
	if (!shared) {
		shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
		assert_true(shared != MAP_FAILED);
		backend_ops = backend->ops;
		drawing_ops = *backend_ops;
		drawing_ops.ino_draw = drawing_ino_draw;
		drawing_ops.make = drawing_make;
		drawing_ops.lookup = drawing_lookup;
		drawing_ops.getattr = drawing_getattr;
		drawing_ops.token_find = drawing_token_find;
		drawing_ops.list = drawing_list;
	}
	assert_ptr_equal(backend->ops, backend_ops);
	backend->ops = &drawing_ops;
	return backend;
}

static int waiting_make(struct dn_layer *self, struct dn_node *dir, const char *name,
			const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr)
{
	struct dn_new_file waiting = *file;

	waiting.may_wait = true;
	return upper_ops->make(self, dir, name, &waiting, node, attr);
}

struct dn_layer *layer_let_names_wait(struct dn_layer *layer)
{
	if (!upper_ops) {
		upper_ops = layer->ops;
		waiting_ops = *upper_ops;
		waiting_ops.make = waiting_make;
		waiting_ops.unlink = upper_ops->discard;
	}
	assert_ptr_equal(layer->ops, upper_ops);
	layer->ops = &waiting_ops;
	return layer;
}
