/* What the passes of a check share. Each relies on what those before it have mended. */
#pragma once

#include "libservices/union/check.h"
#include "libservices/union/internal.h"

enum union_problem {
	UNION_OTHER_LOWERS = 1,
	UNION_BAD_CONTROL,
	UNION_BROKEN_LINKS,
	UNION_INTERRUPTED,
	UNION_HELD_FILE,
	UNION_STRAY_FILE,
	UNION_LEFTOVER,
	UNION_BAD_DIR_RECORD,
	UNION_LOST_DIR_ORIGIN,
	UNION_TWIN_DIR,
	UNION_NEEDLESS_WHITEOUT,
	UNION_MISSING_WHITEOUT,
	UNION_UNINDEXED_COPY,
	UNION_TWIN_COPY,
	UNION_BAD_RECORD,
	UNION_LOST_ORIGIN,
	UNION_TOUCHED_ORIGIN,
	UNION_BAD_MAP,
	UNION_WRONG_LINKS,
	UNION_ORPHAN,
};

struct union_checker {
	struct union_fs *fs;
	const struct dn_union_check_options *options;
	bool repair;
	bool damaged;		      /* something other than harmless has been found */
	struct union_name_set merged; /* the origins of directories, by union_checker_key() */
	struct union_name_set needed; /* the index's files that a record relies on */
	struct union_name_set doomed; /* the copies whose names must go, by their own numbers */
	struct dn_table tallies;      /* of the sound copies */
};

/* Reports a finding, once mend has been evaluated if we repair. Yields 0, or mend's failure. */
#define UNION_FOUND(checker, problem, dir_path, name, mend)                                        \
	union_checker_report(checker, problem, dir_path, name, (checker)->repair ? (mend) : 0)

#define UNION_INDEX_PATH "/" UNION_CONTROL_NAME "/" UNION_INDEX_NAME

int union_checker_report(struct union_checker *checker, enum union_problem problem,
			 const char *dir_path, const char *name, int mend_status);
/* Gives -ECANCELED if the caller has lost interest. */
int union_checker_poll(struct union_checker *checker);
const char *union_checker_key(uint64_t number, struct union_name *room);
/* Opens the lost+found directory, and chooses a name in it that recalls name. */
int union_checker_lost_place(struct union_checker *checker, const char *name, struct union_ref *dir,
			     struct union_name *room);
/* Moves a file there, as a plain one. */
int union_checker_salvage(struct union_checker *checker, struct dn_node *dir, const char *name);

/* The upper layer's own tree: records of directories, markers, and copies that lack their entry. */
int union_check_tree(struct union_checker *checker);
/* Removes the names of the doomed copies. */
int union_check_remove_doomed(struct union_checker *checker);
/* The index: records, origins and maps. */
int union_check_copies(struct union_checker *checker);
/* The merged tree: every file's names against its count, and directories that show twice. */
int union_check_names(struct union_checker *checker);

/* A sound copy, and the names of its origin. */
struct union_tally {
	struct dn_link link;
	uint64_t id;
	uint32_t in_base; /* names there */
	uint32_t showing; /* of which the union shows so many */
	bool linked;	  /* there may be several, so that in_base has to be counted */
};
