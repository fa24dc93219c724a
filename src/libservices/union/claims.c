/* Claims: readers' and writers' locks on names.
 *
 * Calls on different names of one directory run side by side. An operation asks for all its claims
 * at once, and waits only for those that were asked for earlier, so none deadlocks or starves.
 */
#include <utlist.h>

#include "common/cleanup.h"
#include "libservices/union/internal.h"

static bool overlap(const struct union_claim *a, const struct union_claim *b)
{
	return a->dir == b->dir && (a->write || b->write) &&
	       (!a->name || !b->name || !strcmp(a->name, b->name));
}

static bool conflict(const struct union_claims *a, const struct union_claims *b)
{
	for (size_t i = 0; i < DN_COUNT(a->items) && a->items[i].dir; i++) {
		for (size_t k = 0; k < DN_COUNT(b->items) && b->items[k].dir; k++) {
			if (overlap(&a->items[i], &b->items[k]))
				return true;
		}
	}
	return false;
}

static bool must_wait(const struct union_claims *queue, const struct union_claims *claims)
{
	for (; queue != claims; queue = queue->next) {
		if (conflict(queue, claims))
			return true;
	}
	return false;
}

int union_claims_take(struct union_fs *fs, struct union_claims *claims)
{
	DN_GUARD(&fs->claims.mutex);

	claims->fs = fs;
	DL_APPEND(fs->claims.queue, claims);
	while (must_wait(fs->claims.queue, claims))
		pthread_cond_wait(&fs->claims.moved, &fs->claims.mutex);
	return fs->broken ? -EIO : 0;
}

void union_claims_drop(struct union_claims *claims)
{
	struct union_fs *fs = claims->fs;

	if (!fs)
		return;
	DN_GUARD(&fs->claims.mutex);
	if (claims->next)
		pthread_cond_broadcast(&fs->claims.moved);
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it assumes a malformed list. */
	DL_DELETE(fs->claims.queue, claims);
	claims->fs = NULL;
}
