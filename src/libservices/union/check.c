/* The course of a check, and the control directory's part of it.
 *
 * Mending is itself a series of small steps, any of which a later check can pick up from.
 */
#include <inttypes.h>
#include <stdio.h>

#include "libservices/union/checker.h"

#define WORK_PATH "/" UNION_CONTROL_NAME "/" UNION_WORK_NAME
#define PASSES_MAX 4

static const struct problem {
	const char *kind;
	const char *text;
	bool harmless;
} problems[] = {
	[UNION_OTHER_LOWERS] = {"format", "it does not describe these lower layers", false},
	[UNION_BAD_CONTROL] = {"control", "one of its directories is missing", false},
	[UNION_BROKEN_LINKS] = {"hard-links", "the layer was copied without its hard links", false},
	[UNION_INTERRUPTED] = {"interrupted", "left by an interrupted change", true},
	[UNION_HELD_FILE] = {"held-file", "an interrupted exchange has left it without a name",
			     false},
	[UNION_STRAY_FILE] = {"stray-file", "it lies where only the union's own files may", false},
	[UNION_LEFTOVER] = {"leftover", "no record needs it", true},
	[UNION_BAD_DIR_RECORD] = {"directory-record", "its record is missing or damaged", false},
	[UNION_LOST_DIR_ORIGIN] = {"directory-origin",
				   "the lower directory that it merges with is gone", false},
	[UNION_TWIN_DIR] = {"twin-directory", "another directory has the same origin", false},
	[UNION_NEEDLESS_WHITEOUT] = {"needless-whiteout", "it hides nothing", true},
	[UNION_MISSING_WHITEOUT] = {"missing-whiteout", "it has been renamed, but shows here too",
				    false},
	[UNION_UNINDEXED_COPY] = {"unindexed-copy", "this copy is missing from the index", false},
	[UNION_TWIN_COPY] = {"twin-copy", "it should be a hard link to its copy in the index",
			     false},
	[UNION_BAD_RECORD] = {"record", "its record is missing or damaged", false},
	[UNION_LOST_ORIGIN] = {"origin", "the lower file that it was copied from has changed",
			       false},
	[UNION_TOUCHED_ORIGIN] = {"origin-ctime",
				  "its lower file has a new ctime; if the contents are the same, "
				  "--accept-lowers mends that",
				  false},
	[UNION_BAD_MAP] = {"block-map", "its block map is missing or damaged", false},
	[UNION_WRONG_LINKS] = {"link-count", "its link count is wrong", false},
	[UNION_ORPHAN] = {"orphan", "no name leads to it", true},
};

/* A positive mend_status: the mending was left undone on purpose. */
int union_checker_report(struct union_checker *checker, enum union_problem problem,
			 const char *dir_path, const char *name, int mend_status)
{
	union_autofree char *path = union_path_join(dir_path, name);
	struct dn_union_finding finding = {problems[problem].kind, path, problems[problem].text,
					   problems[problem].harmless,
					   checker->repair && !mend_status};

	if (!path)
		return -ENOMEM;
	checker->damaged |= !finding.harmless;
	checker->options->report(checker->options->context, &finding);
	return mend_status < 0 ? mend_status : 0;
}

static bool options_cancelled(const struct dn_union_check_options *options)
{
	return options->cancelled && options->cancelled(options->context);
}

int union_checker_poll(struct union_checker *checker)
{
	return options_cancelled(checker->options) ? -ECANCELED : 0;
}

const char *union_checker_key(uint64_t number, struct union_name *room)
{
	return union_index_name(number, "", room);
}

int union_checker_lost_place(struct union_checker *checker, const char *name, struct union_ref *dir,
			     struct union_name *room)
{
	struct union_fs *fs = checker->fs;
	int status = union_ref_make(dir, fs->upper_root, DN_UNION_LOST_NAME, S_IFDIR | 0700);

	if (status == -EEXIST)
		status = union_ref_lookup(dir, fs->upper_root, DN_UNION_LOST_NAME);
	snprintf(room->text, sizeof(room->text), "%" PRIx64 "-%.200s", (uint64_t)fs->work_serial++,
		 name);
	return status ? status : S_ISDIR(dir->attr.mode) ? 0 : -ENOTDIR;
}

/* Whether a name is merely one more for a copy or for the format file, which need their records. */
static bool is_alias(struct union_fs *fs, const struct dn_attr *attr)
{
	UNION_REF(format, fs->upper);
	struct union_copy copy;

	return S_ISREG(attr->mode) && attr->nlink > 1 &&
	       (union_index_find_ino(&fs->index, attr->ino, &copy) ||
		(!union_ref_lookup(&format, fs->control, UNION_FORMAT_NAME) &&
		 format.attr.ino == attr->ino));
}

int union_checker_salvage(struct union_checker *checker, struct dn_node *dir, const char *name)
{
	struct union_fs *fs = checker->fs;
	struct union_name place;
	UNION_REF(lost, fs->upper);
	UNION_REF(file, fs->upper);
	int status = union_ref_lookup(&file, dir, name);

	if (!status && is_alias(fs, &file.attr))
		return UPPER(fs, unlink, dir, name);
	if (status || (status = union_checker_lost_place(checker, name, &lost, &place)))
		return status;
	if (S_ISREG(file.attr.mode))
		status = UPPER(fs, removexattr, file.node, UNION_RECORD_XATTR);
	if (status && status != -ENODATA)
		return status;
	return UPPER(fs, rename, dir, name, lost.node, place.text, 0);
}

/* A file that waits for an exchange keeps its record, and so stays whole. */
static int salvage_held(struct union_checker *checker, const char *name)
{
	struct union_fs *fs = checker->fs;
	struct union_name place;
	UNION_REF(lost, fs->upper);
	int status = union_io_exists(fs->upper, fs->work, name);

	if (status <= 0 || (status = union_checker_lost_place(checker, name, &lost, &place)))
		return status;
	return UPPER(fs, rename, fs->work, name, lost.node, place.text, 0);
}

static int check_work(struct union_checker *checker)
{
	struct union_fs *fs = checker->fs;
	union_autolisting struct union_listing work = {0};
	int status = union_listing_read(&work, fs->upper, fs->work);

	if (!status && checker->repair && (status = union_journal_recover(fs, NULL)) == -EUCLEAN)
		status = 0;
	UNION_EACH(entry, &work) {
		uint64_t serial;
		const char *suffix = union_index_name_parse(entry->name, &serial);

		if (status)
			break;
		if (suffix && !strcmp(suffix, UNION_HELD_SUFFIX))
			status = UNION_FOUND(checker, UNION_HELD_FILE, WORK_PATH, entry->name,
					     salvage_held(checker, entry->name));
		else
			status = UNION_FOUND(checker, UNION_INTERRUPTED, WORK_PATH, entry->name, 0);
	}
	return status;
}

/* Sets *problem if the format file is to be written again. */
static int judge_format(struct union_checker *checker, const struct dn_union_config *config,
			int *problem, struct dn_error *error)
{
	bool accept = checker->options->accept_lowers;
	int status = union_control_find(checker->fs, error);

	if (status == -ENOENT)
		return dn_fail(error, status, "that directory is not a union's upper layer");
	if (status)
		return status;
	status = union_control_compare(checker->fs, config, error);
	if (status == -ENOENT)
		status = union_control_damaged(error);
	if (accept && (status == -EUCLEAN || status == -EXDEV))
		*problem = UNION_OTHER_LOWERS;
	else if (status)
		return status;
	/* Without its records, nothing tells a copy's holes from data: no flag accepts that. */
	status = union_control_test_copy(checker->fs, error);
	if (status == -EMLINK && !*problem)
		*problem = UNION_BROKEN_LINKS;
	return status == -EMLINK || status == -ENOENT ? 0 : status;
}

static int check_layer(struct union_checker *checker)
{
	int status = union_control_open_dirs(checker->fs, false, NULL);

	if (status == -EUCLEAN) {
		status = UNION_FOUND(checker, UNION_BAD_CONTROL, "", UNION_CONTROL_NAME,
				     union_control_open_dirs(checker->fs, true, NULL));
		if (!checker->repair)
			return status;
	}
	if (status || (status = check_work(checker)) || (status = union_index_load(checker->fs)) ||
	    (status = union_tombstones_load(checker->fs)) || (status = union_check_tree(checker)) ||
	    (status = union_check_copies(checker)))
		return status;
	return union_check_names(checker);
}

static int check(struct union_checker *checker, const struct dn_union_config *config,
		 struct dn_error *error)
{
	int problem = 0, status = judge_format(checker, config, &problem, error);

	if (status)
		return status;
	status = check_layer(checker);
	/* Last, so that no mount takes the layer for sound before it is. */
	if (!status && problem)
		status = UNION_FOUND(checker, problem, "/" UNION_CONTROL_NAME, UNION_FORMAT_NAME,
				     union_control_write(checker->fs, config));
	if (!status && checker->repair)
		status = UPPER(checker->fs, fsync, NULL);
	if (status)
		dn_error_set(error, "cannot finish checking the upper layer: %s",
			     strerror(-status));
	return status;
}

static void tally_free(struct dn_link *link, void *context)
{
	(void)context;
	free(DN_CONTAINER(link, struct union_tally, link));
}

static int run(const struct dn_union_config *config, const struct dn_union_check_options *options,
	       struct dn_error *error)
{
	struct union_checker checker = {.options = options, .repair = options->repair};
	struct dn_union_config own = *config;
	int status;

	if (!config->upper)
		return dn_fail(error, -EINVAL, "there is no upper layer to check");
	own.read_only = !options->repair;
	if (!(status = union_fs_make(&own, &checker.fs, error)))
		status = check(&checker, &own, error);
	union_name_set_free(&checker.merged);
	union_name_set_free(&checker.needed);
	union_name_set_free(&checker.doomed);
	dn_table_clear(&checker.tallies, tally_free, NULL);
	union_fs_free(checker.fs);
	return status;
}

struct pass {
	const struct dn_union_check_options *options;
	size_t mended, left;
};

static void pass_note(void *context, const struct dn_union_finding *finding)
{
	struct pass *pass = context;

	pass->mended += !finding->harmless && finding->mended;
	pass->left += !finding->harmless && !finding->mended;
	pass->options->report(pass->options->context, finding);
}

static bool pass_cancelled(void *context)
{
	return options_cancelled(((struct pass *)context)->options);
}

/* Mending one thing can uncover another, so only a pass that finds no damage ends a repair. */
static int run_until_sound(const struct dn_union_config *config,
			   const struct dn_union_check_options *options, struct dn_error *error)
{
	for (int passes = 0; passes < PASSES_MAX; passes++) {
		struct pass pass = {.options = options};
		struct dn_union_check_options counted = *options;

		counted.report = pass_note;
		counted.cancelled = pass_cancelled;
		counted.context = &pass;

		int status = run(config, &counted, error);

		if (status || pass.left || !pass.mended)
			return status;
	}
	return dn_fail(error, -EUCLEAN,
		       "the upper layer is still damaged after %d repairs; copy out what it shows",
		       PASSES_MAX);
}

struct rehearsal {
	const struct dn_union_check_options *options;
	bool other_lowers;
	size_t lost_origins;
};

static void rehearsal_note(void *context, const struct dn_union_finding *finding)
{
	struct rehearsal *rehearsal = context;

	rehearsal->other_lowers |= finding->kind == problems[UNION_OTHER_LOWERS].kind;
	rehearsal->lost_origins += finding->kind == problems[UNION_LOST_ORIGIN].kind ||
				   finding->kind == problems[UNION_LOST_DIR_ORIGIN].kind;
}

static bool rehearsal_cancelled(void *context)
{
	return options_cancelled(((struct rehearsal *)context)->options);
}

/* Over the wrong lowers a sound layer looks ruined, and mending it would make it so. */
int dn_union_check(const struct dn_union_config *config,
		   const struct dn_union_check_options *options, struct dn_error *error)
{
	struct rehearsal rehearsal = {.options = options};
	struct dn_union_check_options dry = {.accept_lowers = true,
					     .report = rehearsal_note,
					     .cancelled = rehearsal_cancelled,
					     .context = &rehearsal};
	int status = options->repair && options->accept_lowers && !options->salvage
			     ? run(config, &dry, error)
			     : 0;

	if (!status && rehearsal.other_lowers && rehearsal.lost_origins)
		return dn_fail(error, -EXDEV,
			       "these lower layers lack the originals of %zu of the upper layer's "
			       "files and directories, so nothing was changed; give the right "
			       "ones, or add --salvage to keep what can be kept without them",
			       rehearsal.lost_origins);
	return status ? status : run_until_sound(config, options, error);
}
