/* The part of Filebench's language that bench/profiles uses. A profile is read whole before
 * anything is done, and one that has anything else in it is refused. */
#pragma once

#include "fileset.h"

enum {
	FILESETS_MAX = 8,
	FLOWS_MAX = 16,
	STEPS_MAX = 64,
	COMMANDS_MAX = 32,
	SLOTS = 33, /* a thread's descriptors, by the numbers that the profile gives them */
};

enum step_kind {
	STEP_CREATE,
	STEP_OPEN,
	STEP_CLOSE,
	STEP_SYNC,
	STEP_READ,
	STEP_WRITE,
	STEP_READ_WHOLE,
	STEP_WRITE_WHOLE,
	STEP_APPEND,
	STEP_DELETE,
	STEP_STAT,
	STEP_FLOW,
};

struct step {
	enum step_kind kind;
	unsigned line, slot;
	uint64_t repeats, transfer_bytes;
	struct fileset *fileset; /* or NULL */
	const struct flow *flow; /* of STEP_FLOW */
};

/* What some threads do over and over, or with no threads, a sequence that later flows may name. */
struct flow {
	char name[TOKEN_MAX];
	unsigned threads, step_count;
	uint64_t memory_bytes, transfer_most_bytes;
	struct step steps[STEPS_MAX];
};

struct command {
	enum {
		COMMAND_CREATE,
		COMMAND_ECHO,
		COMMAND_SYSTEM
	} kind;
	char text[TOKEN_MAX];
};

struct profile {
	unsigned fileset_count, flow_count, command_count;
	struct fileset filesets[FILESETS_MAX];
	struct flow flows[FLOWS_MAX];
	struct command commands[COMMANDS_MAX]; /* in order, before the run */
	unsigned seconds;
};

/* Fills a zeroed profile, or ends the program with status 2. */
void profile_read(struct profile *profile, const char *path);
