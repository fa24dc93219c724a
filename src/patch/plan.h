/* What a process and the planner exchange through DN_ATTACH_PLAN. See docs/patching.md.
 *
 * The process asks by key. If the planner has nothing under that key, it asks again with an image:
 * a memfd that holds a struct dn_image and then a body. The answer is a struct dn_plan.
 *
 * Addresses are those of the library's file, as if it were loaded at 0.
 */
#pragma once

#include <stdint.h>

#include "ring/attach.h"

enum {
	DN_PLAN_VERSION = 1,
	DN_IMAGE_BYTES_MAX = 16 << 20,
	DN_PLAN_SITES_MAX = 2048,
};

enum dn_plan_kind {
	/* How to patch a C library. The body is its unchanging memory, each byte at its address. */
	DN_PLAN_LIBRARY = 1,
	/* Whether an object makes system calls. The body is an excerpt for each 0f 05 in its code.
	 */
	DN_PLAN_OBJECT,
	/* Whether any of several does. The body is their keys, which have all been answered. */
	DN_PLAN_OBJECTS,
};

struct dn_plan_key {
	uint16_t version;
	uint16_t kind;
	uint32_t code_bytes;
	uint64_t id[3]; /* the build id, or a hash */
};

_Static_assert(sizeof(struct dn_plan_key) == DN_PLAN_KEY_BYTES, "a key fills its field");

struct dn_image {
	struct dn_plan_key key;
	uint64_t body_bytes;
	/* The rest describes a library. */
	uint64_t base;	    /* where it was loaded, which the pointers in it reflect */
	uint32_t code;	    /* the address of its key.code_bytes of code */
	uint32_t functions; /* the address of its .eh_frame_hdr, or 0 */
};

enum {
	DN_EXCERPT_BEFORE = 256,
	DN_EXCERPT_AFTER = 128,
	DN_EXCERPT_FILL = 0x90, /* stands for what lies beyond either end of the code */
};

struct dn_excerpt {
	uint8_t bytes[DN_EXCERPT_BEFORE + DN_EXCERPT_AFTER]; /* 0f 05 begins the second part */
};

enum {
	DN_JUMP_BYTES = 5,
	DN_SYSCALL_BYTES = 2,
	DN_RECHECK_BYTES = 10,
	DN_WINDOW_BYTES_MAX = 16,
	DN_SLOT_CODE_BYTES = 30,
	DN_SLOT_LINKS_MAX = 6,
	DN_NUMBER_UNKNOWN = -1,
};

/* A trampoline. The unwind rule in preload/hook_entry.S reads the last two fields. */
struct dn_slot {
	uint8_t code[DN_SLOT_CODE_BYTES];
	/* For each instruction of code, the offset in the window of the one it stands for. */
	uint8_t origins[DN_SLOT_CODE_BYTES];
	int32_t window; /* its distance from the slot */
};

enum dn_site_form {
	DN_SITE_UNPATCHABLE,
	/* The window ends at the syscall instruction, which stays where it is. */
	DN_SITE_BEFORE,
	/* Likewise, and its last DN_RECHECK_BYTES test for cancellation once more. */
	DN_SITE_RECHECK,
	/* The window includes the instruction, which moves to the slot. */
	DN_SITE_AROUND,
};

/* One syscall instruction, and the window of code beside it that a jump to the slot replaces. */
struct dn_plan_site {
	uint32_t window;
	int32_t number; /* of the call, if it is always the same */
	uint8_t form;
	uint8_t window_bytes;
	/* The slot is built for address 0. These are the offsets in it of the 32-bit distances that
	 * must follow when it is placed: one to the entry point, and the others into the library.
	 */
	uint8_t entry_link;
	uint8_t link_count;
	uint8_t links[DN_SLOT_LINKS_MAX];
	uint8_t original[DN_WINDOW_BYTES_MAX];
	uint8_t patched[DN_WINDOW_BYTES_MAX]; /* less the distance in its first instruction */
	struct dn_slot slot;
};

struct dn_plan {
	uint32_t makes_calls; /* the answer for objects */
	uint32_t site_count;
	struct dn_plan_site sites[]; /* in order of address; windows never overlap */
};
