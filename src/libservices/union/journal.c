/* The journal, for the two changes that take more than one visible call.
 *
 * An intent is a symbolic link in the work directory. It is made whole by one call, and reaches the
 * disk in order with the renames that follow, so nothing waits for an fsync(). It names directories
 * by their inode numbers, which stay true while other threads rename them: recovery searches.
 */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/log.h"
#include "libservices/union/internal.h"

#define INTENT_SUFFIX "intent"
#define INTENT_BYTES (2 * NAME_MAX + 128)

/* A step that it is too late to take back gets a second try. */
#define INSIST(step) ((step) ? (step) : 0)

struct exchange {
	struct dn_node *dirs[2];
	const char *names[2];
	struct union_name held; /* where the first file waits */
};

static int intent_make(struct union_fs *fs, const char *name, const char *text)
{
	struct dn_new_file link = {
		.mode = S_IFLNK | 0777, .uid = geteuid(), .gid = getegid(), .target = text};
	struct dn_node *node;
	struct dn_attr attr;
	int status = UPPER(fs, make, fs->work, name, &link, &node, &attr);

	if (!status)
		UPPER(fs, put, node);
	return status;
}

static int place_by_intent(struct union_fs *fs, const char *staged, struct dn_node *dir,
			   const char *name)
{
	char text[INTENT_BYTES];
	struct union_name intent;
	struct dn_attr attr;
	bool restored;
	int status = UPPER(fs, getattr, dir, &attr);

	if (status)
		return status;
	snprintf(text, sizeof(text), "mtime %" PRIu64 " %" PRIu64 " %ld", attr.ino,
		 (uint64_t)attr.mtime.tv_sec, attr.mtime.tv_nsec);
	union_work_name(fs, INTENT_SUFFIX, &intent);
	if ((status = intent_make(fs, intent.text, text)))
		return status;
	status = UPPER(fs, rename, fs->work, staged, dir, name, 0);
	/* The directory is in place now, whatever becomes of the time. */
	restored = status || !INSIST(UPPER(fs, setattr, dir, &attr, DN_SET_MTIME));
	if (INSIST(UPPER(fs, unlink, fs->work, intent.text)) || !restored)
		dn_log("union: the mtime of the directory that holds \"%s\" may be wrong", name);
	return status;
}

/* An intent is two more requests to the backend, of five in all for copying a directory up. */
int union_journal_place(struct union_fs *fs, const char *staged, struct dn_node *dir,
			const char *name)
{
	if (fs->upper->keeps_mtime)
		return UPPER(fs, rename, fs->work, staged, dir, name, DN_RENAME_KEEP_MTIME);
	return place_by_intent(fs, staged, dir, name);
}

/* Puts the held file under whichever of the two names is free. */
static int release_held(struct union_fs *fs, const struct exchange *exchange)
{
	for (size_t i = 0; i < 2; i++) {
		int status = union_io_exists(fs->upper, exchange->dirs[i], exchange->names[i]);

		if (status <= 0)
			return status ? status
				      : UPPER(fs, rename, fs->work, exchange->held.text,
					      exchange->dirs[i], exchange->names[i], 0);
	}
	return -EUCLEAN;
}

int union_journal_exchange(struct union_fs *fs, struct dn_node *first_dir, const char *first,
			   struct dn_node *second_dir, const char *second)
{
	struct exchange exchange = {.dirs = {first_dir, second_dir}, .names = {first, second}};
	char text[INTENT_BYTES];
	struct union_name intent;
	struct dn_attr attrs[2];
	int status, stuck = 0;

	if ((status = UPPER(fs, getattr, first_dir, &attrs[0])) ||
	    (status = UPPER(fs, getattr, second_dir, &attrs[1])))
		return status;
	snprintf(text, sizeof(text), "exchange %" PRIu64 " %" PRIu64 " %s/%s", attrs[0].ino,
		 attrs[1].ino, first, second);
	union_index_name(union_work_name(fs, INTENT_SUFFIX, &intent), UNION_HELD_SUFFIX,
			 &exchange.held);
	if ((status = intent_make(fs, intent.text, text)))
		return status;
	if (!(status = UPPER(fs, rename, first_dir, first, fs->work, exchange.held.text, 0))) {
		status = UPPER(fs, rename, second_dir, second, first_dir, first, 0);
		stuck = INSIST(release_held(fs, &exchange));
	}
	if (stuck) {
		dn_log("union: cannot finish exchanging \"%s\" and \"%s\": %s; nothing is lost, "
		       "but names give EIO until the union is mounted again",
		       first, second, strerror(-stuck));
		fs->broken = true;
		return -EIO;
	}
	UPPER(fs, unlink, fs->work, intent.text);
	return status;
}

/* Searches beneath dir. Gives -ENOENT if the directory is not there. */
static int search(struct union_fs *fs, struct dn_node *dir, uint64_t ino, struct union_ref *found)
{
	union_autolisting struct union_listing entries = {0};
	int status = union_listing_read(&entries, fs->upper, dir);

	if (status)
		return status;
	UNION_EACH(entry, &entries) {
		if (entry->type == S_IFDIR && entry->ino == ino)
			return union_ref_lookup(found, dir, entry->name);
	}
	UNION_EACH(entry, &entries) {
		UNION_REF(child, fs->upper);

		if (entry->type != S_IFDIR)
			continue;
		if ((status = union_ref_lookup(&child, dir, entry->name)) ||
		    (status = search(fs, child.node, ino, found)) != -ENOENT)
			return status;
	}
	return -ENOENT;
}

static int find_dir(struct union_fs *fs, uint64_t ino, struct union_ref *found)
{
	int status = UPPER(fs, getattr, fs->upper_root, &found->attr);

	if (status || found->attr.ino != ino)
		return status ? status : search(fs, fs->upper_root, ino, found);
	UPPER(fs, get, fs->upper_root);
	found->node = fs->upper_root;
	return 0;
}

/* Reads a number, and moves past the space after it. */
static uint64_t take_number(char **text)
{
	uint64_t number = strtoull(*text, text, 10);

	*text += **text == ' ';
	return number;
}

static int replay_mtime(struct union_fs *fs, char *text)
{
	UNION_REF(dir, fs->upper);
	int status = find_dir(fs, take_number(&text), &dir);

	dir.attr.mtime.tv_sec = take_number(&text);
	dir.attr.mtime.tv_nsec = take_number(&text) % 1000000000;
	return status ? status : UPPER(fs, setattr, dir.node, &dir.attr, DN_SET_MTIME);
}

static bool is_component(const char *name)
{
	return name && *name && !strchr(name, '/') && strlen(name) <= NAME_MAX &&
	       strcmp(name, ".") && strcmp(name, "..");
}

static int replay_exchange(struct union_fs *fs, char *text, uint64_t serial)
{
	UNION_REF(first, fs->upper);
	UNION_REF(second, fs->upper);
	struct exchange exchange;
	int status = union_io_exists(fs->upper, fs->work,
				     union_index_name(serial, UNION_HELD_SUFFIX, &exchange.held));

	if (status <= 0 || (status = find_dir(fs, take_number(&text), &first)) ||
	    (status = find_dir(fs, take_number(&text), &second)))
		return status;
	exchange.dirs[0] = first.node;
	exchange.dirs[1] = second.node;
	exchange.names[0] = strsep(&text, "/");
	exchange.names[1] = text;
	if (!is_component(exchange.names[0]) || !is_component(exchange.names[1]))
		return -EUCLEAN;
	return release_held(fs, &exchange);
}

static int replay(struct union_fs *fs, const char *name, uint64_t serial)
{
	char text[INTENT_BYTES], *rest = text;
	UNION_REF(intent, fs->upper);
	int status = union_ref_lookup(&intent, fs->work, name);
	ssize_t length = status ? status : UPPER(fs, readlink, intent.node, text, sizeof(text) - 1);
	const char *verb;

	if (length < 0)
		return length;
	text[dn_min(length, sizeof(text) - 1)] = '\0';
	verb = strsep(&rest, " ");
	if (rest && !strcmp(verb, "mtime"))
		status = replay_mtime(fs, rest);
	else if (rest && !strcmp(verb, "exchange"))
		status = replay_exchange(fs, rest, serial);
	/* An intent that cannot be followed matters only if it leaves a file held. */
	return status == -ENOENT || status == -EUCLEAN ? 0 : status;
}

static bool has_suffix(const struct union_dirent *entry, const char *wanted, uint64_t *serial)
{
	const char *suffix = union_index_name_parse(entry->name, serial);

	return suffix && !strcmp(suffix, wanted);
}

static int clear_work(struct union_fs *fs, const struct union_listing *work)
{
	uint64_t serial;
	int status = 0;

	UNION_EACH(entry, work) {
		if (!status && entry->type == S_IFLNK && has_suffix(entry, INTENT_SUFFIX, &serial))
			status = replay(fs, entry->name, serial);
	}
	UNION_EACH(entry, work) {
		if (!status && !has_suffix(entry, UNION_HELD_SUFFIX, &serial))
			status = union_io_remove(fs->upper, fs->work, entry->name);
	}
	return status;
}

int union_journal_recover(struct union_fs *fs, struct dn_error *error)
{
	union_autolisting struct union_listing work = {0};
	int status = union_listing_read(&work, fs->upper, fs->work);
	uint64_t serial;

	if (!status && !fs->layer.read_only)
		status = clear_work(fs, &work);
	UNION_EACH(entry, &work) {
		if (!status && has_suffix(entry, UNION_HELD_SUFFIX, &serial))
			status = union_io_exists(fs->upper, fs->work, entry->name);
	}
	if (status > 0)
		return dn_fail(error, -EUCLEAN,
			       "the upper layer holds an exchange of two files that a crash "
			       "interrupted; run `danaus check --repair` on it");
	if (status)
		dn_error_set(error, "cannot finish the upper layer's interrupted changes: %s",
			     strerror(-status));
	return status;
}
