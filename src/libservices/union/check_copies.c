/* Checking the index: each copy's record, origin and block map.
 *
 * A copy that has lost its record or its origin cannot be read as it was. If it had all of its
 * blocks, it keeps its names as a plain file. Otherwise the blocks that it has go to lost+found,
 * where nobody will take them for the whole.
 */
#include "libservices/union/checker.h"

/* What we make of one file of the index. */
struct subject {
	struct union_checker *checker;
	const char *name;
	struct union_ref file;
	struct union_node node; /* as a mount would load it, but in no table */
	bool whole;
};

/* Returns the problem with the record or the origin, 0 or -errno. */
static int judge(struct subject *subject)
{
	struct union_fs *fs = subject->checker->fs;
	struct union_node *node = &subject->node;
	union_autofree char *path = NULL;
	struct union_record touched;
	int status = union_record_load(fs, node->upper, &node->record, &path);

	if (status)
		return status == -ENODATA || status == -EUCLEAN ? UNION_BAD_RECORD : status;
	if (union_record_id(fs, &node->record) != node->id || node->record.type != node->type)
		return UNION_BAD_RECORD;
	union_record_resolve(&node->record, &subject->file.attr);
	subject->whole = node->type == S_IFREG && !node->record.limit;
	if ((status = union_base_walk(&fs->base, NULL, path, &node->origin)))
		return status == -ENOENT ? UNION_LOST_ORIGIN : status;
	if (union_record_matches(&node->record, node->origin))
		return 0;
	touched = node->record;
	touched.change_stamp = union_record_of_origin(node->origin).change_stamp;
	if (!union_record_matches(&touched, node->origin))
		return UNION_LOST_ORIGIN;
	node->record = touched;
	return UNION_TOUCHED_ORIGIN;
}

static int detach(struct subject *subject)
{
	struct union_checker *checker = subject->checker;
	struct union_fs *fs = checker->fs;
	int status;

	union_index_forget(&fs->index, subject->node.id);
	if (!subject->whole || subject->file.attr.nlink < 2)
		return union_checker_salvage(checker, fs->index_dir, subject->name);
	status = UPPER(fs, unlink, fs->index_dir, subject->name);
	return status ? status : UPPER(fs, removexattr, subject->file.node, UNION_RECORD_XATTR);
}

/* A block that holds anything but zeros was written. Pages that a program zeroed are lost. */
static int rebuild_map(struct subject *subject)
{
	struct union_fs *fs = subject->checker->fs;
	struct union_node *node = &subject->node;
	union_autofree char *block = union_scoped_alloc(DN_BLOCK_BYTES);
	struct union_name name;
	int status;

	node->record.settled = UNION_SETTLED_UNKNOWN;
	if ((status = union_record_update(fs, node, node->record)))
		return status;
	status = union_io_remove(fs->upper, fs->index_dir,
				 union_index_name(node->id, UNION_MAP_SUFFIX, &name));
	if (!block || (status && status != -ENOENT))
		return block ? status : -ENOMEM;
	union_blocks_free(fs, &node->blocks);
	node->record.flags &= ~UNION_RECORD_MAPPED;
	for (uint64_t offset = 0; offset < node->record.limit; offset += DN_BLOCK_BYTES) {
		ssize_t got = UPPER(fs, read, node->upper, block, DN_BLOCK_BYTES, offset,
				    DN_AUDIENCE_PRIVATE);

		if (got < 0)
			return got;
		if (!union_is_zero(block, got) &&
		    (status = union_blocks_touch(fs, node, offset, offset + 1, false)))
			return status;
	}
	if (node->blocks.map && (status = UPPER(fs, fsync, node->blocks.map)))
		return status;
	node->record.settled = 0;
	return union_record_update(fs, node, node->record);
}

static int need(struct subject *subject, uint8_t flag, const char *suffix)
{
	struct union_name name;

	if (!(subject->node.record.flags & flag))
		return 0;
	return union_name_set_add(&subject->checker->needed,
				  union_index_name(subject->node.id, suffix, &name), 1);
}

static int add_tally(struct subject *subject)
{
	struct union_node *node = &subject->node;
	struct union_tally *tally = malloc(sizeof(*tally));
	bool linked = node->origin->top.ref.attr.nlink > 1;

	if (!tally)
		return -ENOMEM;
	*tally = (struct union_tally){.id = node->id, .in_base = !linked, .linked = linked};
	dn_table_insert(&subject->checker->tallies, &tally->link, dn_mix(tally->id));
	return 0;
}

static int examine_sound(struct subject *subject)
{
	struct union_checker *checker = subject->checker;
	int status = union_blocks_load(checker->fs, &subject->node, subject->file.attr.size);

	if (status == -EUCLEAN)
		status = UNION_FOUND(checker, UNION_BAD_MAP, UNION_INDEX_PATH, subject->name,
				     rebuild_map(subject));
	if (status || (status = need(subject, UNION_RECORD_MAPPED, UNION_MAP_SUFFIX)) ||
	    (status = need(subject, UNION_RECORD_SPILLED, UNION_PATH_SUFFIX)))
		return status;
	return add_tally(subject);
}

static int examine(struct subject *subject)
{
	struct union_checker *checker = subject->checker;
	struct union_node *node = &subject->node;
	int problem = judge(subject), status = 0;

	if (problem == UNION_TOUCHED_ORIGIN)
		status = UNION_FOUND(checker, problem, UNION_INDEX_PATH, subject->name,
				     checker->options->accept_lowers
					     ? union_record_update(checker->fs, node, node->record)
					     : 1);
	else if (problem)
		return problem < 0 ? problem
				   : UNION_FOUND(checker, problem, UNION_INDEX_PATH, subject->name,
						 detach(subject));
	return status ? status : examine_sound(subject);
}

/* The names go first, lest a crash leave them on a plain file that has holes for data. */
static int doom(struct subject *subject)
{
	struct union_name key;
	int problem = judge(subject);

	if (problem <= 0 || problem == UNION_TOUCHED_ORIGIN || subject->whole)
		return problem < 0 ? problem : 0;
	return union_name_set_add(&subject->checker->doomed,
				  union_checker_key(subject->file.attr.ino, &key), 1);
}

static int visit_copy(struct union_checker *checker, const struct union_dirent *entry,
		      int (*visit)(struct subject *subject))
{
	struct union_fs *fs = checker->fs;
	struct subject subject = {.checker = checker, .name = entry->name, .file.layer = fs->upper};
	struct union_copy named;
	int status = union_checker_poll(checker);

	if (status || entry->type != S_IFREG || !union_copy_name_parse(entry->name, &named))
		return status;
	subject.node.id = named.id;
	subject.node.type = named.type;
	if (!(status = union_ref_lookup(&subject.file, fs->index_dir, entry->name))) {
		subject.node.upper = subject.file.node;
		status = visit(&subject);
	}
	union_blocks_free(fs, &subject.node.blocks);
	union_origin_free(subject.node.origin);
	union_ref_drop(&subject.file);
	return status;
}

static int visit_copies(struct union_checker *checker, int (*visit)(struct subject *subject))
{
	union_autolisting struct union_listing entries = {0};
	int status = union_listing_read(&entries, checker->fs->upper, checker->fs->index_dir);

	UNION_EACH(entry, &entries) {
		if (!status)
			status = visit_copy(checker, entry, visit);
	}
	return status;
}

static int check_other_file(struct union_checker *checker, const struct union_dirent *entry)
{
	struct union_fs *fs = checker->fs;
	struct union_copy copy;
	uint64_t id;
	const char *suffix =
		entry->type == S_IFREG ? union_index_name_parse(entry->name, &id) : NULL;

	if ((suffix && union_copy_name_parse(entry->name, &copy)) ||
	    union_name_set_find(&checker->needed, entry->name))
		return 0;
	if (suffix && (!strcmp(suffix, UNION_MAP_SUFFIX) || !strcmp(suffix, UNION_PATH_SUFFIX)))
		return UNION_FOUND(checker, UNION_LEFTOVER, UNION_INDEX_PATH, entry->name,
				   UPPER(fs, unlink, fs->index_dir, entry->name));
	return UNION_FOUND(checker, UNION_STRAY_FILE, UNION_INDEX_PATH, entry->name,
			   union_checker_salvage(checker, fs->index_dir, entry->name));
}

int union_check_copies(struct union_checker *checker)
{
	union_autolisting struct union_listing entries = {0};
	int status = checker->repair ? visit_copies(checker, doom) : 0;

	if (status || (status = union_check_remove_doomed(checker)) ||
	    (status = visit_copies(checker, examine)))
		return status;
	status = union_listing_read(&entries, checker->fs->upper, checker->fs->index_dir);
	UNION_EACH(entry, &entries) {
		if (!status)
			status = check_other_file(checker, entry);
	}
	return status;
}
