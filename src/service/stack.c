#include "service/stack.h"

#include <string.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "libservices/path.h"
#include "libservices/union/union.h"
#include "service/snapshots.h"

/* One directory of a tree. */
struct use {
	const char *role;
	const char *path;
	enum dn_consistency mode;
	const char *service;
};

static const char *upper_path(const struct dn_tree *tree)
{
	return tree->path ? tree->path : tree->upper;
}

static size_t use_count(const struct dn_tree *tree)
{
	return tree->lower_count + (upper_path(tree) != NULL);
}

/* The lowers come first. */
static struct use use_get(const struct dn_tree *tree, size_t index)
{
	if (index < tree->lower_count)
		return (struct use){"lower layer", tree->lowers[index], DN_IMMUTABLE,
				    dn_tree_lower_service(tree)};
	if (tree->path)
		return (struct use){"path", tree->path, tree->consistency, dn_tree_service(tree)};
	return (struct use){"upper layer", tree->upper, DN_EXCLUSIVE, dn_tree_service(tree)};
}

static struct dn_pathname path_in_full(const struct dn_fs *fs, const char *path)
{
	const char *root = fs->config.backend.path;

	if (!strcmp(root, "/") || !strcmp(path, "/"))
		return dn_pathname("%s", strcmp(root, "/") ? root : path);
	return dn_pathname("%s%s", root, path);
}

/* One service's backend may be a part of another's. A snapshot is no part of the live tree. */
static bool use_holds(const struct dn_service *service, struct use outer, struct use inner)
{
	const struct dn_fs *above = dn_fs_find(service, outer.service),
			   *below = dn_fs_find(service, inner.service);

	if (!above || !below ||
	    !dn_backends_share_paths(&above->config.backend, &below->config.backend))
		return false;

	bool (*within)(const char *, const char *) =
		above->config.backend.ceph ? dn_path_within_live : dn_path_within;

	return above == below ? within(inner.path, outer.path)
			      : within(path_in_full(below, inner.path).text,
				       path_in_full(above, outer.path).text);
}

static bool use_excludes(const struct dn_service *service, struct use outer, struct use inner)
{
	return (outer.mode == DN_EXCLUSIVE ||
		(outer.mode == DN_IMMUTABLE && inner.mode == DN_EXCLUSIVE)) &&
	       use_holds(service, outer, inner);
}

static bool conflict_find(const struct dn_service *service, const struct dn_tree *a,
			  const struct dn_tree *b, struct use *of_a, struct use *of_b)
{
	for (size_t i = 0; i < use_count(a); i++) {
		*of_a = use_get(a, i);
		for (size_t j = 0; j < (a == b ? i : use_count(b)); j++) {
			*of_b = use_get(b, j);
			if (use_excludes(service, *of_a, *of_b) ||
			    use_excludes(service, *of_b, *of_a))
				return true;
		}
	}
	return false;
}

bool dn_trees_conflict(const struct dn_service *service, const struct dn_tree *a,
		       const struct dn_tree *b)
{
	struct use of_a, of_b;

	return conflict_find(service, a, b, &of_a, &of_b);
}

static int stack_claim(struct dn_service *service, struct dn_stack *stack,
		       const struct dn_tree *tree, const char *user, struct dn_error *error)
{
	struct use ours, theirs;
	struct dn_stack *other;
	DN_GUARD(&service->lock);

	if (conflict_find(service, tree, tree, &ours, &theirs))
		return dn_fail(error, -EINVAL,
			       "the %s %s overlaps the %s %s; choose directories that lie apart",
			       ours.role, ours.path, theirs.role, theirs.path);
	DL_FOREACH(service->stacks, other)
		if (conflict_find(service, tree, other->tree, &ours, &theirs))
			return dn_fail(
				error, -EBUSY,
				"the %s %s is in use: %s has %s as its %s %s; choose another "
				"directory, or unmount that first",
				ours.role, ours.path, other->user, theirs.path,
				dn_consistency_name(theirs.mode), theirs.role);
	stack->tree = tree;
	stack->user = user;
	DL_APPEND(service->stacks, stack);
	return 0;
}

static int dir_probe(struct dn_layer *backend, const char *path)
{
	struct dn_node *dir;
	struct dn_attr attr;
	int status = dn_path_open_dir(backend, path, false, &dir, &attr);

	if (!status)
		DN_CALL(backend, put, dir);
	return status;
}

/* The length of the part of path that exists. */
static size_t found_measure(struct dn_layer *backend, const char *path)
{
	struct dn_pathname part = dn_pathname("%s", path);

	while (*part.text && dir_probe(backend, part.text) == -ENOENT)
		*strrchr(part.text, '/') = '\0';
	return strlen(part.text);
}

/* Each is held while it is removed, as another pool may have claimed it since we made it. */
static void created_remove(struct dn_stack *stack, const char *path)
{
	struct dn_layer *backend = stack->fs->backend;
	struct dn_pathname part = dn_pathname("%s", path);

	while (strlen(part.text) > stack->found_length) {
		const struct dn_hold_request request = {.path = part.text, .user = stack->user};
		char *slash = strrchr(part.text, '/');
		struct dn_hold hold = {0};
		struct dn_node *parent;
		struct dn_attr attr;
		int status = dn_hold_take(&stack->fs->owner, &request, &hold, NULL);

		*slash = '\0';
		/* A full backend takes no record: neither ours nor another's. */
		if (status != DN_HELD && !dn_path_open_dir(backend, *part.text ? part.text : "/",
							   false, &parent, &attr)) {
			DN_CALL(backend, rmdir, parent, slash + 1);
			DN_CALL(backend, put, parent);
		}
		dn_hold_release(&hold);
	}
}

static int path_explain(const struct dn_fs *fs, struct use use, int status, struct dn_error *error)
{
	const char *backend = fs->config.backend.path;

	if (status == -ENOENT)
		return dn_fail(error, status,
			       "the %s %s does not exist in the backend %s; create it there, or "
			       "write its path from the backend's root",
			       use.role, use.path, backend);
	if (status == -ENOTDIR || status == -ELOOP)
		return dn_fail(
			error, status,
			"the %s %s is not a directory of the backend %s; name one, by a path "
			"without symbolic links",
			use.role, use.path, backend);
	return status;
}

static int branch_open(const struct dn_fs *fs, const struct dn_tree *tree, size_t index,
		       bool create, struct dn_layer **branch, struct dn_error *error)
{
	struct use use = use_get(tree, index);
	struct dn_pathname path;
	int status = dn_snapshots_locate(fs, tree, use.path, &path, error);

	if (!status)
		status =
			dn_cache_branch_open(fs->cache, path.text, use.mode, create, branch, error);
	if (status < 0)
		*branch = NULL;
	return path_explain(fs, use, status, error);
}

/* It comes before the branch, which caches what it sees. */
static int stack_hold(struct dn_stack *stack, bool create, struct dn_error *error)
{
	struct use use = use_get(stack->tree, stack->tree->lower_count);
	const struct dn_hold_request request = {use.path, stack->user, stack->mount, create};

	if (stack->hold.lost)
		return dn_fail(error, -ESTALE,
			       "the %s %s was taken over by another pool, or is gone; changes that "
			       "had not been written back are dropped",
			       use.role, use.path);
	if (stack->hold.moved)
		return dn_fail(error, -ESTALE, "the %s %s has been moved in the backend", use.role,
			       use.path);
	if (stack->hold.owner)
		return 0;
	return path_explain(stack->fs, use,
			    dn_hold_take(&stack->fs->owner, &request, &stack->hold, error), error);
}

static struct dn_cache *held_cache(const struct dn_stack *stack)
{
	return DN_CONTAINER(stack->hold.owner, struct dn_fs, owner)->cache;
}

int dn_stack_drain(struct dn_stack *stack, const struct dn_tree *tree)
{
	return stack->hold.owner ? dn_cache_tree_drain(held_cache(stack), upper_path(tree)) : 0;
}

void dn_stack_unhold(struct dn_stack *stack, const struct dn_tree *tree)
{
	if (dn_stack_drain(stack, tree) < 0) {
		if (stack->resuming)
			return;
		dn_cache_tree_discard(held_cache(stack), upper_path(tree));
	}
	dn_hold_release(&stack->hold);
}

static void services_put(struct dn_service *service, struct dn_stack *stack)
{
	if (stack->fs)
		dn_fs_put(service, stack->fs);
	if (stack->lower_fs)
		dn_fs_put(service, stack->lower_fs);
	stack->fs = stack->lower_fs = NULL;
}

int dn_stack_open(struct dn_service *service, struct dn_stack *stack, const struct dn_tree *tree,
		  const char *user, bool create, struct dn_error *error)
{
	const char *upper = upper_path(tree);
	int status = dn_fs_get(service, dn_tree_service(tree), &stack->fs, error);

	if (!status)
		status = dn_fs_get(service, dn_tree_lower_service(tree), &stack->lower_fs, error);
	if (!status)
		status = stack_claim(service, stack, tree, user, error);
	if (status < 0) {
		dn_stack_unhold(stack, tree);
		services_put(service, stack);
		return status;
	}
	stack->found_length = PATH_MAX;
	for (size_t i = 0; !status && i < tree->lower_count; i++)
		status = branch_open(stack->lower_fs, tree, i, false, &stack->lowers[i], error);
	for (size_t i = 0; !status && tree->image && i < tree->lower_count; i++)
		dn_cache_branch_retain(stack->lowers[i], DN_RETAIN_ALWAYS);
	if (!status && upper && create)
		stack->found_length = found_measure(stack->fs->backend, upper);
	if (!status && dn_tree_exclusive_path(tree))
		status = stack_hold(stack, create, error);
	if (!status && upper)
		status = branch_open(stack->fs, tree, tree->lower_count, create, &stack->upper,
				     error);
	/* What was missing a moment ago is the holder's now. */
	if (status < 0)
		(status == DN_HELD ? dn_stack_close : dn_stack_undo)(service, stack);
	return status;
}

int dn_stack_join(struct dn_stack *stack, struct dn_error *error)
{
	const struct dn_tree *tree = stack->tree;
	/* An upper layer that we have just made must be formatted, even to be only read. */
	bool fresh = tree->upper && stack->found_length < strlen(tree->upper);
	const struct dn_union_config config = {.upper = stack->upper,
					       .lowers = stack->lowers,
					       .lower_names = tree->lowers,
					       .lower_count = tree->lower_count,
					       .read_only = tree->read_only && !fresh};
	struct dn_layer *top = stack->upper;
	int status = tree->path ? 0 : dn_union_create(&config, &top, error);

	if (!status)
		stack->top = top;
	return status;
}

static void layer_destroy(struct dn_layer **layer)
{
	if (*layer)
		DN_CALL(*layer, destroy);
	*layer = NULL;
}

static void stack_end(struct dn_service *service, struct dn_stack *stack, bool undo)
{
	if (!stack->tree)
		return;
	if (stack->top == stack->upper)
		stack->top = NULL;
	layer_destroy(&stack->top);
	layer_destroy(&stack->upper);
	for (size_t i = 0; i < stack->tree->lower_count; i++)
		layer_destroy(&stack->lowers[i]);
	dn_stack_unhold(stack, stack->tree);
	if (undo && upper_path(stack->tree))
		created_remove(stack, upper_path(stack->tree));
	services_put(service, stack);

	DN_GUARD(&service->lock);

	DL_DELETE(service->stacks, stack);
	stack->tree = NULL;
}

void dn_stack_close(struct dn_service *service, struct dn_stack *stack)
{
	stack_end(service, stack, false);
}

void dn_stack_undo(struct dn_service *service, struct dn_stack *stack)
{
	stack_end(service, stack, true);
}
