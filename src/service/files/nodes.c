/* A node lives while it is referenced or pinned, and for a while after: the table keeps
 * idle_nodes_max(), and forgets the rest by a clock, which spares each mount its portion. One
 * whose file is gone is forgotten at once.
 */
#include "service/files/nodes.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <utlist.h>

#include "common/account.h"
#include "common/cleanup.h"
#include "common/heap.h"
#include "common/portion.h"
#include "common/pulse.h"
#include "service/files/listing.h"
#include "service/files/pins.h"
#include "service/files/publish.h"
#include "service/files/scope.h"

enum {
	IDLE_NODES_MIN = 256,
	IDLE_NODES_MAX = DN_VIEW_NODES,
	NODE_BYTES = 6 << 10, /* with what it holds in the layers, and in a view */
	TRIM_STEPS_PER_NODE = 8,
	SPARED_PER_STEP = 8,
	STEPS_PER_SURVEY = 256,
	CHUNK_NODES = 512, /* memory is given back by the chunk */
};

_Static_assert(CHUNK_NODES * sizeof(struct dn_kept_node) % 4096 == 0 &&
		       CHUNK_NODES * sizeof(struct dn_vnode) % 4096 == 0,
	       "a chunk is whole pages");

struct dn_vnode *dn_node_at(struct dn_files *files, uint32_t index)
{
	struct dn_vnode *node = &files->nodes[index];

	for (uint32_t holds = node->holds; holds;) {
		if (atomic_compare_exchange_weak(&node->holds, &holds, holds + 1))
			return node;
	}
	return NULL;
}

struct dn_vnode *dn_node_find(struct dn_files *files, dn_node_id id)
{
	uint32_t index = (uint32_t)id;
	struct dn_vnode *node = index < files->kept->node_limit ? dn_node_at(files, index) : NULL;

	if (!node || node->id == id)
		return node;
	dn_node_put(node);
	return NULL;
}

static bool mount_serves_ring(const struct dn_mount *mount)
{
	if (mount->state == DN_MOUNT_OPEN)
		return true;

	DN_GUARD(&mount->files->lock);

	while (mount->state == DN_MOUNT_CLOSED)
		pthread_cond_wait(&mount->files->mount_changed, &mount->files->lock);
	return mount->state == DN_MOUNT_OPEN;
}

static int check_entitled(const struct dn_call *call, const struct dn_vnode *node)
{
	const struct dn_mount *mount = node->mount;

	if (!call->identity)
		return mount->slot == call->mount ? 0 : -ESTALE;
	if (!dn_scope_allows(call, mount) || !mount_serves_ring(mount))
		return -ESTALE;
	if (node->kept->reached & dn_identity_bit(call->identity))
		return 0;
	return node == mount->root && dn_mount_has_kernel(mount) ? DN_HAND_OVER : -ESTALE;
}

int dn_node_get(struct dn_call *call, dn_node_id id, struct dn_vnode **node)
{
	struct dn_vnode *found = dn_node_find(call->files, id);
	int status = found ? check_entitled(call, found) : -ESTALE;

	dn_pulse_call_concerns(id);
	if (!status)
		dn_account_switch(dn_account_of_slot(found->mount->slot));
	if (!status && !found->lower)
		status = dn_node_bind(found);
	if (status) {
		dn_node_put(found);
		return status;
	}
	/* Only a hint for the clock. */
	atomic_store_explicit(&found->recent, true, memory_order_relaxed);
	*node = found;
	return 0;
}

void dn_node_hold(struct dn_vnode *node)
{
	node->holds++;
}

static struct dn_vnode *parent_of(const struct dn_vnode *node)
{
	uint32_t index = node->kept->parent;

	return index ? &node->mount->files->nodes[index] : NULL;
}

static void fate_leave(struct dn_files *files, struct dn_vnode *node, enum dn_node_fate next)
{
	if (node->kept->fate == DN_NODE_HIDDEN)
		DL_DELETE2(files->hidden, node, hidden_prev, hidden_next);
	if (node->kept->fate != DN_NODE_GONE && next == DN_NODE_GONE)
		dn_table_remove(&files->by_ino, &node->by_ino);
}

static void slot_free(struct dn_files *files, uint32_t index)
{
	uint32_t first = index / CHUNK_NODES * CHUNK_NODES;

	files->kept->nodes[index].id = 0;
	files->node_count--;
	dn_slots_give(&files->node_slots, index);
	if (!dn_slots_all_free(&files->node_slots, first, CHUNK_NODES))
		return;
	madvise(&files->nodes[first], CHUNK_NODES * sizeof(struct dn_vnode), MADV_DONTNEED);
	madvise(&files->kept->nodes[first], CHUNK_NODES * sizeof(struct dn_kept_node), MADV_REMOVE);
	madvise(&files->kept->tokens[first], CHUNK_NODES * sizeof(struct dn_token), MADV_REMOVE);
}

/* Spends the caller's reference, and frees the node, if that is the only one. Either way it
 * releases the node's lock, which is held. */
static bool try_free(struct dn_vnode *node, struct dn_vnode **parent)
{
	struct dn_mount *mount = node->mount;
	struct dn_files *files = mount->files;
	uint32_t only_ours = 2;

	dn_listing_drop(node);
	pthread_mutex_lock(&files->lock);

	bool freed = atomic_compare_exchange_strong(&node->holds, &only_ours, 0);
	struct dn_node *lower = node->lower;

	pthread_rwlock_unlock(&node->lock);
	if (freed) {
		*parent = parent_of(node);
		if (*parent)
			dn_withdraw_name(*parent, node->kept->name);
		fate_leave(files, node, DN_NODE_GONE);
		pthread_rwlock_destroy(&node->lock);
		slot_free(files, (uint32_t)node->id);
	}
	pthread_mutex_unlock(&files->lock);
	if (freed && lower)
		DN_CALL(mount->layer, put, lower);
	if (freed) {
		mount->node_count--;
		dn_heap_note_release();
	}
	return freed;
}

/* A hidden node is needed until its file has been deleted. The node's lock is held. */
static bool still_needed(struct dn_vnode *node)
{
	if (node->kept->fate == DN_NODE_HIDDEN)
		return true;
	dn_withdraw_record(node);
	return node->mount->state != DN_MOUNT_LEAVING && dn_pins_find(node, false);
}

/* Only those with a reference lock a node, so whenever this goes round, another has made progress.
 */
static void release(struct dn_vnode *node, bool forget)
{
	while (node) {
		uint32_t holds = node->holds;

		if (holds > 2 || !(forget || node->kept->fate == DN_NODE_GONE)) {
			if (atomic_compare_exchange_strong(&node->holds, &holds, holds - 1))
				return;
		} else if (pthread_rwlock_trywrlock(&node->lock)) {
			continue;
		} else if (still_needed(node)) {
			pthread_rwlock_unlock(&node->lock);
			node->holds--;
			return;
		} else if (try_free(node, &node)) {
			forget = false;
		}
	}
}

void dn_node_put(struct dn_vnode *node)
{
	release(node, false);
}

void dn_node_put_and_forget(struct dn_vnode *node)
{
	release(node, true);
}

void dn_files_limit_memory(struct dn_files *files, uint64_t spare_bytes)
{
	files->spare_bytes = spare_bytes;
}

static uint64_t idle_nodes_max(const struct dn_files *files)
{
	uint64_t count = dn_max(files->spare_bytes / NODE_BYTES, IDLE_NODES_MIN);

	return files->spare_bytes ? dn_min(count, IDLE_NODES_MAX) : IDLE_NODES_MAX;
}

static uint32_t weight_of(const struct dn_mount *mount)
{
	return dn_account_weight(dn_account_of_slot(mount->slot));
}

/* The portions leave out a part of the table, so that the hand need not go far for a victim. */
static void portions_survey(struct dn_files *files)
{
	struct dn_demand demands[DN_MOUNTS_MAX];
	size_t count = 0;

	for (const struct dn_mount *mount = files->mounts; mount < files->mounts + DN_MOUNTS_MAX;
	     mount++) {
		if (mount->node_count)
			demands[count++] = (struct dn_demand){mount->node_count, weight_of(mount)};
	}
	files->trim_level = (float)dn_portion_level(
		demands, count, idle_nodes_max(files) / SPARED_PER_STEP * (SPARED_PER_STEP - 1));
}

/* Returns false if it passed over a node of a mount that is within its portion. Clients' hits do
 * not mark a node as recent, so nothing else would keep a working set from a neighbour's walk. */
static bool trim_step(struct dn_files *files)
{
	uint32_t hand = files->trim_hand++;

	if (hand % STEPS_PER_SURVEY == 0)
		portions_survey(files);

	struct dn_vnode *node = dn_node_at(files, hand % files->kept->node_limit);

	if (!node)
		return true;

	bool spared =
		(float)node->mount->node_count <= files->trim_level * (float)weight_of(node->mount);

	release(node, !spared && !atomic_exchange(&node->recent, false));
	return !spared;
}

void dn_nodes_trim(struct dn_files *files)
{
	if (!files->trim_debt)
		return;
	for (uint32_t steps = atomic_exchange(&files->trim_debt, 0); steps; steps--) {
		if (files->node_count <= idle_nodes_max(files))
			return;
		for (int spared = 0; spared < SPARED_PER_STEP && !trim_step(files); spared++)
			;
	}
}

static uint64_t ino_hash(uint32_t mount, uint64_t ino)
{
	return dn_mix(dn_mix(ino) + mount);
}

static void node_init(struct dn_files *files, dn_node_id id)
{
	struct dn_vnode *node = &files->nodes[(uint32_t)id];
	struct dn_kept_node *kept = &files->kept->nodes[(uint32_t)id];
	const size_t after_holds = offsetof(struct dn_vnode, recent);
	pthread_rwlockattr_t fair;

	memset((char *)node + after_holds, 0, sizeof(*node) - after_holds);
	node->id = id;
	node->kept = kept;
	node->mount = &files->mounts[kept->mount];
	node->recent = true;
	pthread_rwlockattr_init(&fair);
	pthread_rwlockattr_setkind_np(&fair, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
	pthread_rwlock_init(&node->lock, &fair);
	if (kept->fate != DN_NODE_GONE)
		dn_table_insert(&files->by_ino, &node->by_ino, ino_hash(kept->mount, kept->ino));
	if (kept->fate == DN_NODE_HIDDEN)
		DL_APPEND2(files->hidden, node, hidden_prev, hidden_next);
	node->mount->node_count++;
	if (++files->node_count > idle_nodes_max(files))
		files->trim_debt += TRIM_STEPS_PER_NODE;
}

static struct dn_vnode *node_create(struct dn_mount *mount, const struct dn_attr *attr,
				    const struct dn_token *token)
{
	struct dn_files *files = mount->files;
	uint32_t index = dn_slots_take(&files->node_slots);
	struct dn_kept_node *kept = &files->kept->nodes[index];
	struct dn_vnode *node = &files->nodes[index];

	if (!index)
		return NULL;
	if (index >= files->kept->node_limit)
		files->kept->node_limit = index + 1;
	memset(kept, 0, sizeof(*kept));
	kept->ino = attr->ino;
	kept->type = attr->mode & S_IFMT;
	kept->mount = mount->slot;
	kept->has_token = token;
	if (token)
		files->kept->tokens[index] = *token;
	kept->id = (dn_node_id)dn_next_generation(files) << 32 | index;
	node_init(files, kept->id);
	node->kernel_pages_good = true;
	node->holds = 2;
	return node;
}

void dn_nodes_restore(struct dn_files *files)
{
	struct dn_kept *kept = files->kept;

	for (uint32_t i = 1; i < kept->node_limit; i++) {
		if (!kept->nodes[i].id)
			continue;
		dn_slots_mark(&files->node_slots, i);
		node_init(files, kept->nodes[i].id);
		files->nodes[i].kernel_has_attrs = true;
		files->nodes[i].pins_keep_it = true;
		files->nodes[i].has_absences = true;
		files->nodes[i].holds = kept->nodes[i].lookups ? 2 : 1;
	}
	for (uint32_t i = 1; i < kept->node_limit; i++) {
		if (kept->nodes[i].id && kept->nodes[i].parent)
			dn_node_hold(parent_of(&files->nodes[i]));
	}
}

/* The table's lock is held, so the old parent is left for the clock to forget. */
static void name_store(struct dn_vnode *node, struct dn_vnode *dir, const char *name)
{
	struct dn_vnode *old = parent_of(node);

	node->kept->parent = 0;
	if (dir) {
		dn_node_hold(dir);
		strcpy(node->kept->name, name);
		node->kept->parent = (uint32_t)dir->id;
	}
	if (old)
		old->holds--;
}

static bool name_is(const struct dn_vnode *node, const struct dn_vnode *dir, const char *name)
{
	return parent_of(node) == dir && !strcmp(node->kept->name, name);
}

/* Another client may have turned the tree inside out; the recorded names must not form a loop. */
static void name_record(struct dn_vnode *node, struct dn_vnode *dir, const char *name)
{
	if (node == node->mount->root || node == dir || name_is(node, dir, name))
		return;
	for (struct dn_vnode *above = dir; above && S_ISDIR(node->kept->type);
	     above = parent_of(above)) {
		if (parent_of(above) == node)
			name_store(above, NULL, NULL);
	}
	name_store(node, dir, name);
}

static void fate_store(struct dn_vnode *node, enum dn_node_fate fate)
{
	struct dn_files *files = node->mount->files;

	fate_leave(files, node, fate);
	node->kept->fate = fate;
	if (fate == DN_NODE_HIDDEN)
		DL_APPEND2(files->hidden, node, hidden_prev, hidden_next);
	name_store(node, NULL, NULL);
}

/* For a node that has not found its file since a restart, and has this one's number. */
static bool was_this_file(const struct dn_vnode *node, const struct dn_attr *attr,
			  const struct dn_token *token)
{
	const struct dn_token *kept = &node->mount->files->kept->tokens[(uint32_t)node->id];

	if (token && node->kept->has_token)
		return !memcmp(token, kept, DN_TOKEN_IDENTITY_BYTES);
	return node->kept->type == (attr->mode & S_IFMT);
}

static struct dn_vnode *find_by_ino(struct dn_mount *mount, const struct dn_node *lower,
				    const struct dn_attr *attr, const struct dn_token *token)
{
	struct dn_link *link =
		dn_table_find(&mount->files->by_ino, ino_hash(mount->slot, attr->ino));

	for (; link; link = dn_table_find_next(link)) {
		struct dn_vnode *node = DN_CONTAINER(link, struct dn_vnode, by_ino);

		if (node->mount != mount || node->kept->ino != attr->ino)
			continue;
		if (node->lower ? node->lower == lower : was_this_file(node, attr, token)) {
			dn_node_hold(node);
			return node;
		}
		/* Another client deleted that file, and its number has been used again. */
		fate_store(node, DN_NODE_GONE);
		break;
	}
	return NULL;
}

/* Mode bits tell who may read a file only if it has no ACL. */
static bool open_to_all(struct dn_vnode *node, uint32_t mode)
{
	uint32_t needed = S_ISDIR(mode) ? 0111 : 0444;
	ssize_t acl;

	if (!node->mount->layer->stable || (mode & needed) != needed || S_ISLNK(mode))
		return false;
	acl = DN_NODE_CALL(node, getxattr, DN_ACCESS_ACL, NULL, 0);
	return acl == -ENODATA || acl == -EOPNOTSUPP;
}

int dn_node_adopt(struct dn_mount *mount, struct dn_node *lower, const struct dn_attr *attr,
		  struct dn_vnode *dir, const char *name, struct dn_vnode **node)
{
	struct dn_layer *layer = mount->layer;
	struct dn_token made;
	bool has_token = !layer->stable && layer->ops->token_make &&
			 !DN_CALL(layer, token_make, lower, &made);
	const struct dn_token *token = has_token ? &made : NULL;

	pthread_mutex_lock(&mount->files->lock);

	struct dn_vnode *found = find_by_ino(mount, lower, attr, token);

	if (!found)
		found = node_create(mount, attr, token);

	bool bound = found && !found->lower;

	if (bound)
		found->lower = lower;
	if (found && dir && found->kept->fate == DN_NODE_LINKED &&
	    (!found->kept->parent || !mount->layer->stable))
		name_record(found, dir, name);
	pthread_mutex_unlock(&mount->files->lock);

	if (!bound)
		DN_CALL(mount->layer, put, lower);
	else if (dir ? dir->world : !mount->root)
		found->world = open_to_all(found, attr->mode);
	*node = found;
	return found ? 0 : -ENFILE;
}

int dn_node_child(struct dn_vnode *dir, const char *name, struct dn_vnode **node,
		  struct dn_attr *attr)
{
	struct dn_node *lower;
	int status = DN_NODE_CALL(dir, lookup, name, &lower, attr);

	return status ? status : dn_node_adopt(dir->mount, lower, attr, dir, name, node);
}

int dn_node_attr(struct dn_vnode *node, struct dn_attr *attr)
{
	const struct dn_mount *mount = node->mount;
	int status = DN_NODE_CALL(node, getattr, attr);

	if (status)
		return status;
	if (node->kept->fate != DN_NODE_LINKED)
		attr->nlink = 0;
	else if (node == mount->root && mount->layer->stable && mount->hidden_dir &&
		 attr->nlink > 2)
		attr->nlink--;
	return 0;
}

struct dn_vnode *dn_node_parent(struct dn_vnode *node, char name[NAME_MAX + 1])
{
	DN_GUARD(&node->mount->files->lock);
	struct dn_vnode *parent = parent_of(node);

	if (parent)
		dn_node_hold(parent);
	if (parent && name)
		strcpy(name, node->kept->name);
	return parent;
}

bool dn_node_within(struct dn_vnode *node, struct dn_vnode *top)
{
	DN_GUARD(&top->mount->files->lock);

	while (node && node != top)
		node = parent_of(node);
	return node;
}

void dn_node_set_name(struct dn_vnode *node, struct dn_vnode *dir, const char *name)
{
	DN_GUARD(&node->mount->files->lock);

	name_record(node, dir, name);
}

void dn_node_drop_name(struct dn_vnode *node, struct dn_vnode *dir, const char *name)
{
	DN_GUARD(&node->mount->files->lock);

	if (name_is(node, dir, name))
		name_store(node, NULL, NULL);
}

void dn_node_set_fate(struct dn_vnode *node, enum dn_node_fate fate)
{
	DN_GUARD(&node->mount->files->lock);

	if (node->kept->fate != DN_NODE_GONE)
		fate_store(node, fate);
}
