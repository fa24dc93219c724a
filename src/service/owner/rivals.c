/* Finding the records that are in a tree's way.
 *
 * Those above it lie on its path. To those beneath it marks lead, so that a large tree need not be
 * searched. Of two claimants, each writes its record before it looks for the other's, so at least
 * one sees the other. For that the inner one goes upwards, and marks a directory before it looks
 * there: if it misses the outer record, the way down to its own was complete before that was made.
 */
#include <ctype.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "libservices/path.h"
#include "service/owner/internal.h"

struct search {
	struct dn_owner *owner;
	struct dn_layer *backend;
	const char *epoch; /* ours, or NULL */
	struct rival *rival;
	char names[XATTR_LIST_MAX + 1];
};

void owner_rival_clear(struct rival *rival)
{
	if (rival->dir)
		DN_CALL(rival->backend, put, rival->dir);
	json_decref(rival->record);
	rival->dir = NULL;
	rival->record = NULL;
}

static int record_consider(struct search *search, struct dn_node *dir, const char *path,
			   const char *epoch)
{
	struct rival *rival = search->rival;

	if (strlen(epoch) >= DN_TOKEN_BYTES || (search->epoch && !strcmp(epoch, search->epoch)))
		return 0;

	int status = owner_record_read(search->owner, dir, epoch, &rival->record);

	if (status < 0)
		return status == -ENODATA ? 0 : status;
	DN_CALL(search->backend, get, dir);
	rival->backend = search->backend;
	rival->dir = dir;
	rival->path = dn_pathname("%s", *path ? path : "/");
	strcpy(rival->epoch, epoch);
	return 0;
}

/* Returns whether it is marked, or -errno. */
static int dir_examine(struct search *search, struct dn_node *dir, const char *path)
{
	ssize_t size = DN_CALL(search->backend, listxattr, dir, search->names, XATTR_LIST_MAX);
	int status = size < 0 && size != -EOPNOTSUPP ? (int)size : 0;
	bool marked = false;

	for (ssize_t at = 0; !status && !search->rival->dir && at < size;) {
		const char *name = search->names + at;

		marked |= !strcmp(name, MARK_NAME);
		if (!strncmp(name, RECORD_PREFIX, strlen(RECORD_PREFIX)))
			status = record_consider(search, dir, path, name + strlen(RECORD_PREFIX));
		at += (ssize_t)strlen(name) + 1;
	}
	return status < 0 ? status : marked;
}

static int ancestor_examine(struct search *search, const char *path)
{
	struct dn_node *dir;
	struct dn_attr attr;
	int status = dn_path_open_dir(search->backend, path, false, &dir, &attr);

	if (status < 0)
		return status == -ENOENT || status == -ENOTDIR ? 0 : status;
	status = dir_examine(search, dir, path);
	if (!status && search->epoch && !search->rival->dir) {
		status = DN_CALL(search->backend, setxattr, dir, MARK_NAME, "1", 1, 0);
		if (!status || owner_is_unwritable(status))
			status = dir_examine(search, dir, path);
	}
	DN_CALL(search->backend, put, dir);
	return status < 0 ? status : 0;
}

static int subdir_note(void *names, const char *name, uint64_t ino, uint32_t type)
{
	(void)ino;
	return S_ISDIR(type) && json_array_append_new(names, json_string_nocheck(name)) ? -ENOMEM
											: 0;
}

/* If the directory is marked, appends the paths of those in it to pending. */
static int descendant_examine(struct search *search, const char *path, json_t *pending)
{
	json_auto_t *names = json_array();
	struct dn_node *dir;
	struct dn_attr attr;
	int status = dn_path_open_dir(search->backend, path, false, &dir, &attr);

	if (status < 0)
		return status == -ENOENT || status == -ENOTDIR ? 0 : status;
	status = dir_examine(search, dir, path);
	if (status > 0)
		status = DN_CALL(search->backend, list, dir, subdir_note, names);
	DN_CALL(search->backend, put, dir);
	for (size_t i = 0; !status && i < json_array_size(names); i++) {
		struct dn_pathname child = dn_pathname("%s/%s", path[1] ? path : "",
						       json_string_value(json_array_get(names, i)));

		/* No tree has a longer path. */
		if (*child.text && json_array_append_new(pending, json_string_nocheck(child.text)))
			status = -ENOMEM;
	}
	return status;
}

static int search_run(struct search *search, const char *path)
{
	struct dn_pathname above = dn_pathname("%s", path[1] ? path : "");
	json_auto_t *pending = json_array();
	int status = json_array_append_new(pending, json_string_nocheck(path)) ? -ENOMEM : 0;

	for (char *slash; !status && !search->rival->dir && (slash = strrchr(above.text, '/'));) {
		*slash = '\0';
		status = ancestor_examine(search, above.text);
	}
	for (size_t i = 0; !status && !search->rival->dir && i < json_array_size(pending); i++)
		status = descendant_examine(search, json_string_value(json_array_get(pending, i)),
					    pending);
	return status;
}

int owner_rival_find(struct dn_owner *owner, const char *path, const char *epoch,
		     struct rival *rival)
{
	struct search *search = malloc(sizeof(*search));

	if (!search)
		return -ENOMEM;
	search->owner = owner;
	search->backend = owner->config.backend;
	search->epoch = epoch;
	search->rival = rival;

	int status = search_run(search, path);

	free(search);
	return status;
}

/* Anybody who can write to the backend may have written the record. */
static void controls_replace(char *text)
{
	for (; *text; text++)
		*text = iscntrl((unsigned char)*text) ? '?' : *text;
}

int owner_rival_explain(const struct rival *rival, const char *path, struct dn_error *error)
{
	const json_t *record = rival->record;
	const char *held = rival->path.text;
	time_t since = json_integer_value(json_object_get(record, "since"));
	struct dn_error place, holder = {"some pool, by a damaged record"};
	char when[64] = "";
	struct tm parts;

	if (!strcmp(held, path))
		dn_error_set(&place, "%.200s", path);
	else
		dn_error_set(&place, "%.200s %s %.200s, which", path,
			     dn_path_within(path, held) ? "lies in" : "contains", held);
	if (gmtime_r(&since, &parts))
		strftime(when, sizeof(when), "%F %T UTC", &parts);
	if (*owner_record_text(record, "pool"))
		dn_error_set(&holder, "pool '%.64s' on host %.64s, for %.200s, since %s",
			     owner_record_text(record, "pool"), owner_record_text(record, "host"),
			     owner_record_text(record, "for"), when);
	controls_replace(holder.text);
	if (owner_record_is_newer(record))
		return dn_fail(error, DN_HELD,
			       "%s is held by a newer version of Danaus; unmount it there, or use "
			       "that version here",
			       place.text);
	return dn_fail(error, DN_HELD,
		       "%s is held by %s; unmount it there, or if that pool is dead, mount it with "
		       "--take-over",
		       place.text, holder.text);
}
