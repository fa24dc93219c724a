/* Finding out whether other objects make system calls of their own.
 *
 * All the objects that are new since the last look are asked about under one key, so a program that
 * has run before costs one round trip. Those found harmless are remembered by their place in
 * memory. No lock is taken, neither ours nor the loader's.
 */
#include <stdatomic.h>
#include <string.h>

#include "common/util.h"
#include "preload/hook.h"
#include "preload/hook_loader.h"
#include "preload/hook_object.h"
#include "preload/hook_plan.h"
#include "preload/hook_process.h"
#include "ring/sys.h"

enum {
	BATCH_MAX = 128,
	KNOWN_MAX = 4096,
	/* The table is used from the front, so that a usual program touches one page of it. */
	KNOWN_BUCKETS = 256,
	/* A walk that races with the loader is tried again, but not for ever. */
	WALK_STEPS_MAX = 16 * KNOWN_MAX,
	SCAN_BYTES = 64 << 10,
	NAME_BYTES = 256,
};

/* glibc's list has this form from r_version 2. */
struct link_space {
	struct r_debug debug;
	const struct link_space *next;
};

struct newcomer {
	struct link_map link; /* a copy */
	uint64_t print;
};

struct survey {
	int socket;
	unsigned count;
	struct dn_object object; /* the one in hand */
	const char *path;	 /* its; for the kernel alone to read, as it may have been freed */
	struct dn_plan_key keys[BATCH_MAX];
	struct newcomer members[BATCH_MAX];
	uint8_t code[DN_EXCERPT_BEFORE + SCAN_BYTES + DN_EXCERPT_AFTER];
};

extern Elf64_Dyn _DYNAMIC[] __attribute__((visibility("hidden")));

/* Each word stands alone, and publishes nothing else, so relaxed access suffices. */
static _Atomic uint64_t known[KNOWN_MAX];
static _Atomic uint64_t settled_generation; /* the latest in which nothing was new */
static atomic_bool found_calls;

/* Never 0. An object that can be unloaded may be followed by another in the very same places. */
static uint64_t fingerprint(const struct link_map *link, bool is_permanent)
{
	uint64_t print = dn_mix(dn_mix(link->l_addr) ^ (uintptr_t)link->l_ld);

	for (const char *name = link->l_name; !is_permanent && name && *name; name++)
		print = print * 33 + (unsigned char)*name;
	return dn_mix(print) | 1;
}

/* Returns whether the object is in the table, after adding it if asked. */
static bool is_known(uint64_t print, bool add)
{
	for (size_t i = (print >> 1) % KNOWN_BUCKETS; i < KNOWN_MAX; i += KNOWN_BUCKETS + 1) {
		uint64_t held = atomic_load_explicit(&known[i], memory_order_relaxed);

		if (!held && add && atomic_compare_exchange_strong(&known[i], &held, print))
			return true;
		if (!held || held == print)
			return held;
	}
	return false;
}

static bool is_exempt(const struct dn_process *process, const struct link_map *link)
{
	return link->l_ld == _DYNAMIC || link->l_ld == process->libc->l_ld ||
	       (link->l_addr && (link->l_addr == process->loader || link->l_addr == process->vdso));
}

/* Copies up to room of the objects not yet judged, and returns how many; or -1 if we cannot see
 * all.
 *
 * A node that is being unloaded is unlinked before it is freed. So a copy is used only if the node
 * was still linked after it was made, and a freed node's pointers are never followed. */
static int list_new(struct newcomer *found, int room)
{
	const struct dn_process *process = dn_process_get();
	const struct r_debug *debug = process->debug;
	int count = 0;

	if (!process->libc || (debug->r_version >= 2 && ((const struct link_space *)debug)->next))
		return -1; /* dlmopen brings a second C library */

	struct link_map *const volatile *place = &debug->r_map;

	for (unsigned step = 0, position = 0; step < WALK_STEPS_MAX; step++) {
		struct link_map *node = *place;

		if (!node || count == room)
			return count;

		struct link_map link = *node;

		/* Keeps the copy before the second look at the link. */
		atomic_thread_fence(memory_order_acquire);
		if (*place != node || (link.l_prev && &link.l_prev->l_next != place)) {
			place = &debug->r_map;
			count = position = 0;
			continue;
		}

		uint64_t print = fingerprint(&link, position++ < process->initial_objects);

		if (!is_exempt(process, &link) && !is_known(print, false))
			found[count++] = (struct newcomer){link, print};
		place = &node->l_next;
	}
	return -1;
}

/* Writes an excerpt for each 0f 05 that begins in one stretch of the code. */
static void excerpt_stretch(struct dn_draft *draft, struct survey *survey, struct dn_span code,
			    uint64_t at)
{
	size_t before = dn_min(at - code.start, DN_EXCERPT_BEFORE);
	size_t rest = dn_min(code.end - at, SCAN_BYTES + DN_EXCERPT_AFTER);
	uint8_t *stretch = survey->code + DN_EXCERPT_BEFORE;

	memset(survey->code, DN_EXCERPT_FILL, sizeof(survey->code));
	draft->status =
		dn_hook_peek(stretch - before, survey->object.base + at - before, before + rest);
	for (size_t i = 0; i < dn_min(rest, SCAN_BYTES); i++)
		if (stretch[i + 1] == 0x05 && stretch[i] == 0x0f)
			dn_draft_write(draft, draft->image.body_bytes, survey->code + i,
				       sizeof(struct dn_excerpt));
}

static void describe_object(struct dn_draft *draft, void *context)
{
	struct survey *survey = context;

	for (unsigned i = 0; i < survey->object.header_count; i++) {
		const Elf64_Phdr *segment = &survey->object.headers[i];

		if (!dn_segment_is_code(segment))
			continue;

		struct dn_span code = dn_object_code(&survey->object, segment, survey->path);

		for (uint64_t at = code.start; at < code.end && !draft->status; at += SCAN_BYTES)
			excerpt_stretch(draft, survey, code, at);
	}
}

/* Takes over the result of dn_plan_fetch(). */
static bool says_calls(int fd)
{
	struct dn_plan plan = {.makes_calls = true};

	if (fd >= 0) {
		dn_sys(SYS_pread64, fd, &plan, sizeof(plan), 0);
		dn_sys(SYS_close, fd);
	}
	return plan.makes_calls;
}

/* Has each member judged first. One that makes calls settles the matter. */
static void describe_batch(struct dn_draft *draft, void *context)
{
	struct survey *survey = context;
	bool settled = false;

	for (unsigned i = 0; i < survey->count && !settled && !draft->status; i++) {
		draft->status = dn_object_open(&survey->object, &survey->members[i].link);
		if (draft->status < 0)
			return;
		survey->path = survey->members[i].link.l_name;
		settled = says_calls(
			dn_plan_fetch(survey->socket, &survey->keys[i], describe_object, survey));
		dn_draft_write(draft, draft->image.body_bytes, &survey->keys[i],
			       sizeof(survey->keys[i]));
	}
}

/* libaio may go through syscall(3), but its descriptors lie in control blocks, out of sight. */
static bool is_libaio(const struct link_map *link)
{
	static const char prefix[] = "libaio.so";
	char path[NAME_BYTES + 1] = {0};

	/* This may stop short at the end of a mapping, but not before the end of the name. */
	dn_hook_peek(path, (uintptr_t)link->l_name, NAME_BYTES);

	const char *slash = strrchr(path, '/');

	return !strncmp(slash ? slash + 1 : path, prefix, sizeof(prefix) - 1);
}

static bool batch_makes_calls(struct survey *survey)
{
	struct dn_plan_key key = {.version = DN_PLAN_VERSION, .kind = DN_PLAN_OBJECTS};

	for (unsigned i = 0; i < survey->count; i++)
		if (is_libaio(&survey->members[i].link) ||
		    dn_object_open(&survey->object, &survey->members[i].link) < 0 ||
		    dn_object_key(&survey->object, DN_PLAN_OBJECT, &survey->keys[i]) < 0)
			return true;
	dn_key_absorb(&key, survey->keys, survey->count * sizeof(survey->keys[0]));
	if (says_calls(dn_plan_fetch(survey->socket, &key, describe_batch, survey)))
		return true;
	for (unsigned i = 0; i < survey->count; i++)
		if (!is_known(survey->members[i].print, true))
			return true;
	return false;
}

static bool new_objects_make_calls(struct survey *survey)
{
	int count;

	while ((count = list_new(survey->members, BATCH_MAX)) > 0) {
		survey->count = count;
		if (batch_makes_calls(survey))
			return true;
	}
	return count < 0;
}

bool dn_hook_objects_changed(void)
{
	uint64_t generation = dn_loader_generation();
	struct newcomer first;

	if (generation &&
	    generation == atomic_load_explicit(&settled_generation, memory_order_relaxed))
		return false;
	if (atomic_load_explicit(&found_calls, memory_order_relaxed))
		return false;
	if (list_new(&first, 1) != 0)
		return true;
	atomic_store_explicit(&settled_generation, generation, memory_order_relaxed);
	return false;
}

bool dn_hook_foreign_syscalls(int socket)
{
	if (dn_hook_objects_changed()) {
		struct survey *survey = dn_scratch_get(sizeof(*survey));

		if (survey)
			survey->socket = socket;
		if (!survey || new_objects_make_calls(survey))
			atomic_store_explicit(&found_calls, true, memory_order_relaxed);
		dn_scratch_put(survey, sizeof(*survey));
	}
	return atomic_load_explicit(&found_calls, memory_order_relaxed);
}
