/* The table of nodes, by inode number.
 *
 * A node holds nothing that could not be read again from the layers. Those that are dear to read,
 * directories of the base and copies, are kept after their last reference, within a budget.
 */
#include <utlist.h>

#include "common/cleanup.h"
#include "libservices/union/internal.h"

#define KEPT_BYTES_MAX (8 * DN_MIB)
/* What a kept node is charged for the nodes that it holds in the layers below. */
#define HELD_BELOW_BYTES 1024

/* upper is NULL for a node with an origin. It tells plain files apart if a number is used again. */
static struct union_node *find(struct union_nodes *nodes, uint64_t id, const struct dn_node *upper)
{
	for (struct dn_link *link = dn_table_find(&nodes->table, dn_mix(id)); link;
	     link = dn_table_find_next(link)) {
		struct union_node *node = DN_CONTAINER(link, struct union_node, link);

		if (node->id == id && (node->plain ? node->upper == upper : !upper))
			return node;
	}
	return NULL;
}

static void stop_keeping(struct union_nodes *nodes, struct union_node *node)
{
	DL_DELETE(nodes->kept, node);
	nodes->kept_bytes -= node->kept_bytes;
}

static struct union_node *insert(struct union_nodes *nodes, uint64_t id, uint32_t type,
				 struct dn_node *upper)
{
	struct union_node *node = malloc(sizeof(*node));

	if (!node)
		return NULL;
	*node = (struct union_node){
		.references = 1,
		.id = id,
		.type = type,
		.plain = upper != NULL,
		.ready = upper != NULL,
		.upper = upper,
		.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
	};
	dn_table_insert(&nodes->table, &node->link, dn_mix(id));
	return node;
}

int union_node_plain(struct union_fs *fs, struct union_ref *upper, struct union_node **node)
{
	uint64_t id = union_id_of_upper(upper->attr.ino);
	DN_GUARD(&fs->nodes.mutex);

	if ((*node = find(&fs->nodes, id, upper->node)))
		union_node_get(*node);
	else if ((*node = insert(&fs->nodes, id, upper->attr.mode & S_IFMT, upper->node)))
		union_ref_take(upper);
	return *node ? 0 : -ENOMEM;
}

bool union_node_is_plain(struct union_fs *fs, const struct union_ref *upper)
{
	DN_GUARD(&fs->nodes.mutex);

	return find(&fs->nodes, union_id_of_upper(upper->attr.ino), upper->node);
}

int union_node_obtain(struct union_fs *fs, uint64_t id, uint32_t type, struct union_node **node)
{
	DN_GUARD(&fs->nodes.mutex);

	if (!(*node = find(&fs->nodes, id, NULL)))
		*node = insert(&fs->nodes, id, type, NULL);
	else if (!(*node)->references++)
		stop_keeping(&fs->nodes, *node);
	return *node ? 0 : -ENOMEM;
}

void union_node_get(struct union_node *node)
{
	/* Relaxed: a reference or the mutex already keeps the node alive. */
	atomic_fetch_add_explicit(&node->references, 1, memory_order_relaxed);
}

static bool worth_keeping(const struct union_node *node)
{
	return node->origin && !node->gone && (node->type == S_IFDIR || node->upper);
}

enum fate {
	ALIVE,
	OVER_BUDGET,
	DEAD
};

static enum fate release(struct union_nodes *nodes, struct union_node *node)
{
	size_t references = node->references;

	while (references > 1) {
		if (atomic_compare_exchange_weak(&node->references, &references, references - 1))
			return ALIVE;
	}
	/* The count reaches 0, and leaves it, only under the mutex. */
	DN_GUARD(&nodes->mutex);
	if (--node->references)
		return ALIVE;
	if (!worth_keeping(node)) {
		dn_table_remove(&nodes->table, &node->link);
		return DEAD;
	}
	node->kept_bytes = sizeof(*node) + HELD_BELOW_BYTES + union_origin_bytes(node->origin) +
			   node->blocks.span_count * sizeof(*node->blocks.spans);
	/* One huge directory must not push itself out. */
	node->kept_bytes = dn_min(node->kept_bytes, KEPT_BYTES_MAX / 4);
	nodes->kept_bytes += node->kept_bytes;
	DL_APPEND(nodes->kept, node);
	return nodes->kept_bytes > KEPT_BYTES_MAX ? OVER_BUDGET : ALIVE;
}

/* Frees a node that has left the table, and in turn the parents that only it held. */
static void destroy(struct union_fs *fs, struct union_node *node)
{
	while (node) {
		struct union_node *parent = node->parent;

		union_blocks_free(fs, &node->blocks);
		if (node->upper)
			UPPER(fs, put, node->upper);
		if (node->origin != fs->base.root)
			union_origin_free(node->origin);
		pthread_rwlock_destroy(&node->lock);
		free(node);
		node = parent && release(&fs->nodes, parent) == DEAD ? parent : NULL;
	}
}

static struct union_node *evict(struct union_nodes *nodes, size_t bytes)
{
	DN_GUARD(&nodes->mutex);
	struct union_node *oldest = nodes->kept;

	if (nodes->kept_bytes <= bytes)
		return NULL;
	stop_keeping(nodes, oldest);
	dn_table_remove(&nodes->table, &oldest->link);
	return oldest;
}

void union_nodes_trim(struct union_fs *fs, size_t bytes)
{
	for (struct union_node *node; (node = evict(&fs->nodes, bytes));)
		destroy(fs, node);
}

void union_node_put(struct union_fs *fs, struct union_node *node)
{
	enum fate fate = release(&fs->nodes, node);

	if (fate == DEAD)
		destroy(fs, node);
	else if (fate == OVER_BUDGET)
		union_nodes_trim(fs, KEPT_BYTES_MAX);
}
