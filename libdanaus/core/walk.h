/* Resolving a path as the kernel would for this process, as far as it stays in the pool's mounts.
 */
#pragma once

#include "core/nodes.h"
#include "core/places.h"
#include "core/table.h"

/* A result: the path is not ours, or leaves our mounts. */
#define DN_ELSEWHERE (-4001)

/* How to treat a path, and most of all its last component. */
enum {
	DN_WALK_FOLLOW = 1 << 0,   /* follow it if it is a symbolic link */
	DN_WALK_PARENT = 1 << 1,   /* do not look it up */
	DN_WALK_CREATE = 1 << 2,   /* as open(2) with O_CREAT: it may be absent, and has no slash */
	DN_WALK_EMPTY = 1 << 3,	   /* as AT_EMPTY_PATH */
	DN_WALK_CHANGES = 1 << 4,  /* the call changes something, or yields a descriptor */
	DN_WALK_WRITABLE = 1 << 5, /* the call needs a writable mount */
	DN_WALK_DECLINE = 1 << 6,  /* the call has flags that only the kernel may know */
};

enum {
	DN_WALK_RETRIES = 4 /* after -ESTALE */
};

enum dn_last {
	DN_LAST_NAME,
	DN_LAST_DOT,
	DN_LAST_DOT_DOT,
	DN_LAST_ROOT, /* of a mount */
};

/* What a call is about. */
struct dn_target {
	struct dn_mount mount;
	struct dn_found found; /* its node is 0 if the name is absent, or was not looked up */
	struct dn_file *file;  /* if a descriptor named it */

	/* The last component, and the directory that it is in. */
	dn_node_id dir;
	struct dn_bytes name;
	enum dn_last last;
	bool has_slash;

	bool is_mount_root;
	uint64_t statx_attributes;
	const char *detour; /* with DN_ELSEWHERE: the path for the kernel, if not the caller's */
	char *scratch;	    /* which name and detour may point into */
};

/* Returns 0, -errno or DN_ELSEWHERE. The target must be released in every case. */
long dn_walk(int dirfd, const char *path, unsigned how, bool fresh, struct dn_target *target);
void dn_target_release(struct dn_target *target);

/* Sets is_mount_root and statx_attributes, for a target that a descriptor named. */
void dn_target_locate(struct dn_target *target);

static inline void dn_target_init(struct dn_target *target, bool fresh)
{
	/* Not the whole of it: a cached call would spend a tenth of its time on that. */
	target->mount = (struct dn_mount){0};
	target->found.node = target->found.info.id = 0;
	target->found.is_fresh = fresh;
	target->found.was_asked = target->found.was_refused = false;
	target->file = NULL;
	target->detour = NULL;
	target->scratch = NULL;
}

/* Where relative paths begin: the working directory, or a real descriptor of a directory. */
struct dn_anchor {
	dn_node_id node; /* 0 if it is outside the pool's mounts */
	int place;	 /* that it is in, or else is an ancestor of; or -1 */
	uint32_t length; /* of its path, for an ancestor */
};

/* Returns false if the place that it is in is not resolved yet. */
bool dn_anchor_get(int dirfd, const struct dn_places *map, uint32_t generation, bool fresh,
		   struct dn_anchor *anchor);

/* For when descriptors are closed or replaced, and for AT_FDCWD when it moves. */
void dn_anchor_forget(int dirfd);
void dn_anchor_forget_range(unsigned first, unsigned last);
