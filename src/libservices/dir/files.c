/* The nodes' descriptors: opened when needed, and closed least recently used first.
 *
 * The bound is on descriptors that nobody is using. A pinned file gives up all but its anchor.
 * Closing may free a large file's blocks, so it is done outside the lock.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "libservices/dir/internal.h"

static unsigned closable_fds(const struct dir_file *file)
{
	unsigned count = !file->pinned;

	for (int i = 0; i < DIR_ACCESSES; i++)
		count += file->fds[i] >= 0;
	return count;
}

static void idle_enter(struct dir_file *file)
{
	DL_APPEND(file->dir->idle, file);
	file->dir->idle_fds += closable_fds(file);
}

static void idle_leave(struct dir_file *file)
{
	if (!file->prev)
		return;
	DL_DELETE(file->dir->idle, file);
	file->prev = NULL;
	file->dir->idle_fds -= closable_fds(file);
}

static struct dir_file *file_create(struct dir_layer *dir, struct dir_node *node, int *anchor)
{
	struct dir_file *file = malloc(sizeof(*file));
	pthread_rwlockattr_t fair;

	if (!file)
		return NULL;
	*file = (struct dir_file){.dir = dir, .node = node, .anchor = dn_take_fd(anchor)};
	memset(file->fds, -1, sizeof(file->fds));
	pthread_rwlockattr_init(&fair);
	pthread_rwlockattr_setkind_np(&fair, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
	pthread_rwlock_init(&file->lock, &fair);
	pthread_rwlockattr_destroy(&fair);
	return file;
}

struct dir_file *dir_file_attach(struct dir_layer *dir, struct dir_node *node, int *anchor)
{
	if (!node->file && anchor)
		node->file = file_create(dir, node, anchor);
	if (!node->file)
		return NULL;
	idle_leave(node->file);
	node->file->holders++;
	node->refs++;
	node->lost = false;
	return node->file;
}

void dir_file_detach(struct dir_file *file)
{
	idle_leave(file);
	file->node->file = NULL;
}

static void fds_close(int fds[DIR_ACCESSES])
{
	for (int i = 0; i < DIR_ACCESSES; i++)
		dn_close_at(&fds[i]);
}

void dir_file_free(struct dir_file *file)
{
	fds_close(file->fds);
	close(file->anchor);
	pthread_rwlock_destroy(&file->lock);
	free(file);
}

/* Closes what an idle file can spare. Entered with dir_layer.lock, which it drops meanwhile. */
static void file_shed(struct dir_file *file, bool keep_anchor)
{
	struct dir_layer *dir = file->dir;
	int fds[DIR_ACCESSES];

	idle_leave(file);
	memcpy(fds, file->fds, sizeof(fds));
	memset(file->fds, -1, sizeof(file->fds));
	if (!keep_anchor)
		dir_file_detach(file);
	else if (!file->pinned)
		idle_enter(file);
	pthread_mutex_unlock(&dir->lock);
	fds_close(fds);
	if (!keep_anchor)
		dir_file_free(file);
	pthread_mutex_lock(&dir->lock);
}

void dir_file_release(struct dir_file **held)
{
	struct dir_file *file = *held;

	if (!file)
		return;
	*held = NULL;

	struct dir_layer *dir = file->dir;
	struct dir_node *node = file->node;

	pthread_mutex_lock(&dir->lock);
	if (!--file->holders)
		idle_enter(file);
	while (dir->idle && dir->idle_fds > dir->idle_fds_max)
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed file has left the list */
		file_shed(dir->idle, dir->idle->pinned);
	pthread_mutex_unlock(&dir->lock);
	dir_node_put(dir, node);
}

void dir_idle(struct dn_layer *self, struct dn_node *node)
{
	DN_GUARD(&dir_of(self)->lock);
	struct dir_file *file = dir_node_of(node)->file;

	if (file && !file->holders)
		file_shed(file, true);
}

/* One step towards a closed node: an entry to open in a directory, or else a handle. */
struct step {
	struct dir_node *node;	 /* referenced */
	struct dir_file *parent; /* held, or NULL */
	char name[NAME_MAX + 1];
};

/* With dir_layer.lock. Starts at name, and climbs to the nearest node that can be opened. */
static bool step_plan(struct dir_layer *dir, struct dir_node *node, const struct dir_name *name,
		      struct step *step)
{
	while (name && !name->parent->file) {
		node = name->parent;
		name = node->names;
	}
	if (!name && !node->id.handle_size)
		return false;
	node->refs++;
	step->node = node;
	step->parent = name ? dir_file_attach(dir, name->parent, NULL) : NULL;
	snprintf(step->name, sizeof(step->name), "%s", name ? name->text : "");
	return true;
}

/* Whether a change through this layer has made the step obsolete. */
static bool step_overtaken(struct dir_layer *dir, const struct step *step)
{
	DN_GUARD(&dir->lock);
	const struct dir_name *name;

	if (step->node->file)
		return true;
	LL_FOREACH(step->node->names, name) {
		if (name->parent == step->parent->node && !strcmp(name->text, step->name))
			return false;
	}
	return true;
}

/* Gives -EAGAIN if it should be planned again. */
static int step_take(struct dir_layer *dir, struct step *step, struct dir_file **file)
{
	struct dn_attr attr;
	int status;

	if (step->parent) {
		status = dir_file_lookup(step->parent, step->name, file, &attr);
	} else {
		int anchor = dir_handle_open(dir, &step->node->id);

		status = anchor < 0 ? anchor : dir_node_enter(dir, anchor, NULL, NULL, file, &attr);
	}
	if (status == -ENOENT || (!status && (*file)->node != step->node)) {
		dir_file_release(file);
		status = -ESTALE;
	}
	if (status == -ESTALE && step->parent && step_overtaken(dir, step))
		status = -EAGAIN;
	dir_file_release(&step->parent);
	dir_node_put(dir, step->node);
	return status;
}

static const struct dir_name *name_at(const struct dir_node *node, unsigned index)
{
	const struct dir_name *name = node->names;

	while (name && index--)
		name = name->next;
	return name;
}

int dir_file_hold_known(struct dir_layer *dir, struct dir_node *node, struct dir_file **file)
{
	dir_held struct dir_file *reached = NULL; /* held, so that the next step finds it open */

	for (unsigned tried = 0;;) {
		struct dir_file *next = NULL;
		struct step step;

		pthread_mutex_lock(&dir->lock);
		*file = dir_file_attach(dir, node, NULL);

		const struct dir_name *name = name_at(node, tried);
		bool exhausted = tried && !name;
		bool planned = !*file && !exhausted && step_plan(dir, node, name, &step);

		pthread_mutex_unlock(&dir->lock);
		if (*file || exhausted)
			return *file ? 0 : -ESTALE;

		int status = planned ? step_take(dir, &step, &next) : -ESTALE;

		dir_file_release(&reached);
		reached = next;
		if (status == -ESTALE)
			tried++;
		else if (status < 0 && status != -EAGAIN)
			return status;
	}
}

int dir_file_hold(struct dn_layer *self, struct dn_node *wanted, struct dir_file **file)
{
	struct dir_layer *dir = dir_of(self);
	struct dir_node *node = dir_node_of(wanted);
	int status = dir_file_hold_known(dir, node, file);

	if (status != -ESTALE || node->id.handle_size)
		return status;
	pthread_mutex_lock(&dir->lock);

	bool lost = node->lost;

	pthread_mutex_unlock(&dir->lock);
	if (!lost)
		status = dir_search(dir, &node->id, file);

	DN_GUARD(&dir->lock);

	node->lost = status == -ESTALE;
	return status;
}

int dir_file_open(struct dir_file *file, int flags)
{
	const char *path = DIR_PATH(file->anchor);

	if (!S_ISREG(file->node->type) && !S_ISDIR(file->node->type))
		return -EINVAL;

	int fd = DIR_AS_OWNER(file->dir, open(path, flags | O_CLOEXEC | O_NOATIME), file->anchor);

	/* O_NOATIME is for a file's owner alone. */
	if (fd == -EPERM && (fd = open(path, flags | O_CLOEXEC)) < 0)
		return -errno;
	return fd;
}

int dir_file_fd(struct dir_file *file, enum dir_access access)
{
	static const int flags[DIR_ACCESSES] = {
		[DIR_READ] = O_RDONLY,
		[DIR_WRITE] = O_WRONLY,
		[DIR_READ_DIRECT] = O_RDONLY | O_DIRECT,
		[DIR_WRITE_DIRECT] = O_WRONLY | O_DIRECT,
	};

	pthread_mutex_lock(&file->dir->lock);

	int known = file->fds[access];

	pthread_mutex_unlock(&file->dir->lock);
	if (known >= 0)
		return known;

	dn_autoclose int fd = dir_file_open(file, flags[access]);

	if (fd < 0)
		return fd;

	DN_GUARD(&file->dir->lock);

	if (file->fds[access] < 0)
		file->fds[access] = dn_take_fd(&fd);
	return file->fds[access];
}
