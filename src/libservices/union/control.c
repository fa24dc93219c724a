/* The control directory: formatting an upper layer, and making sure of one before it is used.
 *
 * The format file appears last, and whole, so a layer is either formatted or still empty. A layer
 * that we do not understand, or that belongs over other lowers, is refused before any write.
 */
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "libservices/union/internal.h"

#define LOWER_KEY "lower "
#define DEFAULT_ACL "system.posix_acl_default"
#define DIGEST_DIGITS 16
/* A lower's fingerprint has the times of about this many entries of its root. */
#define SAMPLES 16
#define REMEDY "run `danaus check --repair` on it"

static int failed(struct dn_error *error, int status, const char *action)
{
	return status ? dn_fail(error, status, "cannot %s the upper layer: %s", action,
				strerror(-status))
		      : 0;
}

static int open_root(struct union_ref *root)
{
	struct dn_node *node;
	int status = DN_CALL(root->layer, root, &node, &root->attr);

	root->node = status ? NULL : node;
	return status;
}

static uint64_t digest(const char *name, uint64_t ino, struct timespec time)
{
	uint64_t words[] = {htole64(ino), htole64(time.tv_sec), htole64(time.tv_nsec)};

	return XXH3_64bits_withSeed(words, sizeof(words), XXH3_64bits(name, strlen(name)));
}

static int digest_entry(struct union_ref *root, const struct union_dirent *entry, bool sample,
			uint64_t *sum)
{
	UNION_REF(child, root->layer);
	int status = sample ? union_ref_lookup(&child, root->node, entry->name) : 0;

	*sum += digest(entry->name, entry->ino, child.attr.ctime);
	return status;
}

/* Moving a directory changes its own ctime and nothing else. Making it anew may bring back inode
 * numbers and mtimes, but never the ctimes of its entries. */
static int fingerprint(struct dn_layer *layer, uint64_t *sum)
{
	union_autolisting struct union_listing entries = {0};
	UNION_REF(root, layer);
	uint64_t count = 0;
	int status = open_root(&root);

	if (status || (status = union_listing_read(&entries, layer, root.node)))
		return status;
	*sum = digest("", root.attr.ino, root.attr.mtime);
	UNION_EACH(entry, &entries)
		count++;
	UNION_EACH(entry, &entries) {
		bool sample =
			XXH3_64bits(entry->name, strlen(entry->name)) % dn_max(count, 1) < SAMPLES;

		if (!status)
			status = digest_entry(&root, entry, sample, sum);
	}
	return status;
}

static int describe_lowers(const struct dn_union_config *config, FILE *out)
{
	for (size_t i = 0; i < config->lower_count; i++) {
		const char *name = union_lower_name(config, i);
		uint64_t sum;
		int status = fingerprint(config->lowers[i], &sum);

		if (status)
			return status;
		fprintf(out, LOWER_KEY "%016" PRIx64 " %.*s\n", sum,
			(int)dn_min(NAME_MAX, strcspn(name, "\n")), name);
	}
	return 0;
}

static int compose(const struct dn_union_config *config, char **text)
{
	size_t size;
	FILE *out = open_memstream(text, &size);
	int status;

	if (!out)
		return -ENOMEM;
	fprintf(out, UNION_FORMAT_MAGIC "%d\n", UNION_FORMAT_VERSION);
	status = describe_lowers(config, out);
	return fclose(out) && !status ? -ENOMEM : status;
}

uint64_t union_work_name(struct union_fs *fs, const char *suffix, struct union_name *room)
{
	uint64_t serial = fs->work_serial++;

	union_index_name(serial, suffix, room);
	return serial;
}

/* The attribute and the second link are there to be missed, after a careless copy of the layer. */
static int draft_write(struct union_fs *fs, const struct dn_union_config *config,
		       struct union_ref *file, struct dn_node *dir, const char *name)
{
	union_autofree char *text = NULL;
	int status = compose(config, &text);

	if (status || (status = union_io_save(file, dir, name, text)))
		return status;
	return UPPER(fs, setxattr, file->node, UNION_RECORD_XATTR, "1", 1, 0);
}

/* Every new container waits for this. With no file to replace, it needs no rename. */
static int format_file_make(struct union_fs *fs, const struct dn_union_config *config)
{
	UNION_REF(file, fs->upper);
	int status = draft_write(fs, config, &file, fs->control, UNION_FORMAT_TWIN_NAME);

	return status ? status : UPPER(fs, link, file.node, fs->control, UNION_FORMAT_NAME);
}

int union_control_write(struct union_fs *fs, const struct dn_union_config *config)
{
	UNION_REF(file, fs->upper);
	int status = draft_write(fs, config, &file, fs->work, UNION_FORMAT_NAME);

	if (status || (status = union_tombstones_copy(fs, file.node)))
		return status;
	status = union_io_remove(fs->upper, fs->control, UNION_FORMAT_TWIN_NAME);
	if ((status && status != -ENOENT) ||
	    (status = UPPER(fs, link, file.node, fs->control, UNION_FORMAT_TWIN_NAME)))
		return status;
	return UPPER(fs, rename, fs->work, UNION_FORMAT_NAME, fs->control, UNION_FORMAT_NAME, 0);
}

int union_control_test_copy(struct union_fs *fs, struct dn_error *error)
{
	UNION_REF(file, fs->upper);
	UNION_REF(twin, fs->upper);
	ssize_t status = union_ref_lookup(&file, fs->control, UNION_FORMAT_NAME);

	if (!status)
		status = UPPER(fs, getxattr, file.node, UNION_RECORD_XATTR, NULL, 0);
	if (status == -ENODATA)
		return dn_fail(error, -EUCLEAN,
			       "the upper layer was copied without its extended attributes; copy "
			       "it again with `cp -a` or `rsync -aHAXS`");
	if (status >= 0)
		status = union_ref_lookup(&twin, fs->control, UNION_FORMAT_TWIN_NAME);
	if (status == -ENOENT || (!status && twin.node != file.node))
		return dn_fail(error, -EMLINK,
			       "the upper layer was copied without its hard links; " REMEDY);
	return failed(error, status, "read");
}

int union_control_damaged(struct dn_error *error)
{
	return dn_fail(error, -EUCLEAN,
		       "the upper layer's file " UNION_CONTROL_NAME "/" UNION_FORMAT_NAME
		       " is damaged; run `danaus check --repair --accept-lowers` on it");
}

/* Returns how many lowers the lines describe, or -1 if they are not such lines. */
static ssize_t count_lowers(const char *lines)
{
	ssize_t count = 0;

	for (; *lines; count++) {
		if (!union_has_prefix(lines, LOWER_KEY))
			return -1;
		lines += strlen(LOWER_KEY);
		if (strspn(lines, "0123456789abcdef") != DIGEST_DIGITS ||
		    lines[DIGEST_DIGITS] != ' ' || !(lines = strchr(lines, '\n')))
			return -1;
		lines++;
	}
	return count;
}

static int compare_lowers(char *lines, const struct dn_union_config *config, struct dn_error *error)
{
	ssize_t count = count_lowers(lines);

	if (count < 0)
		return union_control_damaged(error);
	if ((size_t)count != config->lower_count)
		return dn_fail(error, -EXDEV,
			       "the upper layer belongs over %zd lower layer%s, not the %zu given; "
			       "its file " UNION_CONTROL_NAME "/" UNION_FORMAT_NAME " names them",
			       count, count == 1 ? "" : "s", config->lower_count);
	for (size_t i = 0; i < config->lower_count; i++) {
		char *name = strsep(&lines, "\n") + strlen(LOWER_KEY);
		uint64_t recorded = strtoull(name, &name, 16), sum;
		int status = fingerprint(config->lowers[i], &sum);

		if (status)
			return dn_fail(error, status, "cannot read lower layer %s: %s",
				       union_lower_name(config, i), strerror(-status));
		if (sum != recorded)
			return dn_fail(
				error, -EXDEV,
				"lower layer %zu (%s) is not the one that the upper layer "
				"was made over (%s), or has been changed or made anew; give "
				"the original lower layers in their order, or an empty upper "
				"layer",
				i + 1, union_lower_name(config, i), name + 1);
	}
	return 0;
}

int union_control_compare(struct union_fs *fs, const struct dn_union_config *config,
			  struct dn_error *error)
{
	union_autofree char *text = NULL;
	int status = union_io_load(fs->upper, fs->control, UNION_FORMAT_NAME, &text);
	unsigned long version;
	char *rest;

	if (status && status != -EUCLEAN)
		return failed(error, status, "read the format file of");
	if (status || !union_has_prefix(text, UNION_FORMAT_MAGIC))
		return union_control_damaged(error);
	version = strtoul(text + strlen(UNION_FORMAT_MAGIC), &rest, 10);
	if (version > UNION_FORMAT_VERSION_TOMBSTONES)
		return dn_fail(error, -EPROTONOSUPPORT,
			       "the upper layer has format version %lu, and this danaus knows only "
			       "those up to %d; use a newer danaus",
			       version, UNION_FORMAT_VERSION_TOMBSTONES);
	if (!version || *rest != '\n')
		return union_control_damaged(error);
	return compare_lowers(rest + 1, config, error);
}

/* What is staged beneath one of our directories must inherit no ACL from the root. */
static int make_dir(struct union_fs *fs, struct union_ref *dir, struct dn_node *parent,
		    const char *name)
{
	int status = union_ref_make(dir, parent, name, S_IFDIR | 0700);

	if (status == -EEXIST)
		status = union_ref_lookup(dir, parent, name);
	/* The cache can answer the question, where a removal is a request to the backend. */
	if (!status && UPPER(fs, getxattr, dir->node, DEFAULT_ACL, NULL, 0) != -ENODATA)
		status = UPPER(fs, removexattr, dir->node, DEFAULT_ACL);
	return status == -ENODATA || status == -EOPNOTSUPP ? 0 : status;
}

static int open_dir(struct union_fs *fs, struct dn_node *parent, const char *name, bool create,
		    struct dn_node **node)
{
	UNION_REF(dir, fs->upper);
	int status;

	if (*node)
		return 0;
	status = create ? make_dir(fs, &dir, parent, name) : union_ref_lookup(&dir, parent, name);
	if (!status && !S_ISDIR(dir.attr.mode))
		return -ENOTDIR;
	if (!status)
		*node = union_ref_take(&dir);
	return status;
}

int union_control_open_dirs(struct union_fs *fs, bool create, struct dn_error *error)
{
	int status = open_dir(fs, fs->upper_root, UNION_CONTROL_NAME, create, &fs->control);

	if (!status)
		status = open_dir(fs, fs->control, UNION_INDEX_NAME, create, &fs->index_dir);
	if (!status)
		status = open_dir(fs, fs->control, UNION_WORK_NAME, create, &fs->work);
	if (status == -ENOENT && !create)
		return dn_fail(error, -EUCLEAN,
			       "the upper layer lacks a directory in " UNION_CONTROL_NAME
			       "; " REMEDY);
	return failed(error, status, "open the control directory of");
}

int union_control_find(struct union_fs *fs, struct dn_error *error)
{
	UNION_REF(root, fs->upper);
	int status = open_root(&root);

	if (!status) {
		fs->upper_root = union_ref_take(&root);
		status = open_dir(fs, fs->upper_root, UNION_CONTROL_NAME, false, &fs->control);
	}
	return failed(error, status, "open");
}

int union_control_present(struct dn_layer *layer)
{
	UNION_REF(at, layer);
	int status = open_root(&at);

	if (!status)
		status = union_ref_lookup(&at, at.node, UNION_CONTROL_NAME);
	if (status || !S_ISDIR(at.attr.mode))
		return status == -ENOENT ? 0 : status;
	return union_io_exists(layer, at.node, UNION_FORMAT_NAME);
}

static int refuse_content(void *context, const char *name, uint64_t ino, uint32_t type)
{
	(void)context;
	(void)ino;
	if (type == S_IFDIR && (!strcmp(name, UNION_CONTROL_NAME) || !strcmp(name, "lost+found")))
		return 0;
	return union_has_prefix(name, DN_RESERVED_PREFIX) ? 0 : -ENOTEMPTY;
}

static int test_empty(struct union_fs *fs, struct dn_error *error)
{
	UNION_REF(index, fs->upper);
	int status = UPPER(fs, list, fs->upper_root, refuse_content, NULL);

	if (!status && fs->control) {
		status = union_ref_lookup(&index, fs->control, UNION_INDEX_NAME);
		if (!status)
			status = UPPER(fs, list, index.node, refuse_content, NULL);
	}
	if (status == -ENOTEMPTY && fs->control)
		return union_control_damaged(error);
	if (status == -ENOTEMPTY)
		return dn_fail(error, status,
			       "the upper layer is not empty, and no union has formatted it; give "
			       "an empty directory, and this one as the top lower layer if its "
			       "files should show");
	return failed(error, status == -ENOENT ? 0 : status, "read");
}

static int format(struct union_fs *fs, const struct dn_union_config *config, struct dn_error *error)
{
	int status = test_empty(fs, error);

	if (status)
		return status;
	if (fs->layer.read_only)
		return dn_fail(error, -EROFS,
			       "the upper layer has never been mounted, so is empty");
	if ((status = union_control_open_dirs(fs, true, error)))
		return status;
	if (fs->base.root)
		status = union_copy_up_root(fs);
	return failed(error, status ? status : format_file_make(fs, config), "format");
}

int union_control_open(struct union_fs *fs, const struct dn_union_config *config,
		       struct dn_error *error)
{
	int status = union_control_find(fs, error);

	if (!status)
		status = union_control_compare(fs, config, error);
	if (status == -ENOENT && fs->upper_root)
		return format(fs, config, error);
	if (!status)
		status = union_control_test_copy(fs, error);
	return status ? status : union_control_open_dirs(fs, false, error);
}
