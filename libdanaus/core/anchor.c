/* Finding the node of a directory that the kernel holds for us, and remembering it.
 *
 * The kernel says which mount and inode it is, and by what path; we walk that path, and compare.
 * The answer is remembered only while we see every chdir and close that the process makes.
 */
#include <limits.h>
#include <string.h>

#include "core/host.h"
#include "core/kernel.h"
#include "core/scratch.h"
#include "core/walk.h"

enum {
	REMEMBERED_FDS = 4096,

	/* A memo's state: these flags, the place plus one, the length, and the map's generation. */
	KNOWN = 1,
	LEARNING = 2, /* one thread has the right to write node */
	SPOILED = 4,  /* it was forgotten meanwhile */
	PLACE_SHIFT = 4,
	LENGTH_SHIFT = 16,
	GENERATION_SHIFT = 32,
};

struct memo {
	_Atomic uint64_t state;
	_Atomic dn_node_id node;
};

static struct memo working_directory;
static struct memo descriptors[REMEMBERED_FDS];

static struct memo *memo_of(int dirfd)
{
	if (dirfd == AT_FDCWD)
		return &working_directory;
	return (unsigned)dirfd < REMEMBERED_FDS ? &descriptors[dirfd] : NULL;
}

void dn_anchor_forget(int dirfd)
{
	struct memo *memo = memo_of(dirfd);
	uint64_t state = memo ? memo->state : 0;

	while (state && !atomic_compare_exchange_weak(&memo->state, &state,
						      state & LEARNING ? LEARNING | SPOILED : 0))
		;
}

void dn_anchor_forget_range(unsigned first, unsigned last)
{
	for (unsigned fd = first; fd <= last && fd < REMEMBERED_FDS; fd++)
		dn_anchor_forget((int)fd);
}

static bool recall(struct memo *memo, uint32_t generation, struct dn_anchor *anchor)
{
	uint64_t state = memo->state;

	anchor->node = memo->node;
	anchor->place = (int)((uint16_t)state >> PLACE_SHIFT) - 1;
	anchor->length = (uint16_t)(state >> LENGTH_SHIFT);
	return state & KNOWN && state >> GENERATION_SHIFT == generation && memo->state == state;
}

static bool begin_learning(struct memo *memo)
{
	uint64_t state = memo->state;

	return !(state & LEARNING) &&
	       atomic_compare_exchange_strong(&memo->state, &state, LEARNING);
}

static void end_learning(struct memo *memo, uint32_t generation, const struct dn_anchor *anchor)
{
	uint64_t expected = LEARNING;

	if (anchor) {
		uint64_t state = KNOWN | (uint64_t)(anchor->place + 1) << PLACE_SHIFT |
				 (uint64_t)anchor->length << LENGTH_SHIFT |
				 (uint64_t)generation << GENERATION_SHIFT;

		memo->node = anchor->node;
		if (atomic_compare_exchange_strong(&memo->state, &expected, state))
			return;
	}
	memo->state = 0;
}

/* path has room for PATH_MAX bytes and a NUL. */
static bool ask_path(int dirfd, char *path)
{
	char link[DN_FD_PATH_BYTES];

	if (dirfd == AT_FDCWD)
		return dn_sys(SYS_getcwd, path, PATH_MAX) > 0 && *path == '/';
	dn_kernel_fd_path(dirfd, link);

	long length = dn_sys(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX);

	path[length < 0 ? 0 : length] = 0;
	return *path == '/';
}

static dn_node_id find_node(const char *path, const struct statx *expected, bool fresh)
{
	struct dn_target target;
	bool is_same = dn_walk(AT_FDCWD, path, 0, fresh, &target) == 0 &&
		       target.mount.id == expected->stx_mnt_id &&
		       dn_node_describe(&target.found) == 0 &&
		       target.found.info.attr.ino == expected->stx_ino;

	dn_target_release(&target);
	return is_same ? target.found.node : 0;
}

static void find_place_beneath(const struct dn_places *map, const char *path,
			       struct dn_anchor *anchor)
{
	size_t length = path[1] ? strlen(path) : 0;

	for (uint32_t i = 0; i < map->count; i++) {
		const char *other = dn_place_path(map, &map->places[i]);

		if (!strncmp(other, path, length) && other[length] == '/')
			*anchor = (struct dn_anchor){.place = (int)i, .length = (uint32_t)length};
	}
}

/* Returns 0, -EAGAIN if its place is unresolved, or another error if the answer will not keep. */
static int learn(int dirfd, const struct dn_places *map, bool fresh, struct dn_anchor *anchor)
{
	struct statx found;

	*anchor = (struct dn_anchor){.place = -1};
	if (dn_kernel_identify(dirfd, "", &found) < 0 || !S_ISDIR(found.stx_mode))
		return -EBADF;

	const struct dn_place *place = dn_places_find(map, (uint32_t)found.stx_mnt_id);

	if (place && !place->root)
		return -EAGAIN;
	if (!place && dirfd != AT_FDCWD)
		return 0;

	char *path = dn_scratch_borrow();

	if (path && ask_path(dirfd, path)) {
		if (!place)
			find_place_beneath(map, path, anchor);
		else if ((anchor->node = find_node(path, &found, fresh)))
			anchor->place = (int)(place - map->places);
	}
	dn_scratch_return(path);
	return 0;
}

bool dn_anchor_get(int dirfd, const struct dn_places *map, uint32_t generation, bool fresh,
		   struct dn_anchor *anchor)
{
	struct memo *memo = dn_host.sees_all_calls ? memo_of(dirfd) : NULL;

	if (memo && !fresh && recall(memo, generation, anchor))
		return true;
	if (memo && !begin_learning(memo))
		memo = NULL;

	int result = learn(dirfd, map, fresh, anchor);

	if (memo)
		end_learning(memo, generation, result < 0 ? NULL : anchor);
	return result != -EAGAIN;
}
