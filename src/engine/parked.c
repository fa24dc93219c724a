#include "engine/parked.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/engine.h"
#include "libservices/path.h"

const char *dn_record_point(const json_t *record)
{
	return json_string_value(json_object_get(record, "mount_point"));
}

static int entry_is_record(const struct dirent *entry)
{
	return !fnmatch("*.json", entry->d_name, 0);
}

static int record_insert(json_t *records, const char *path, struct dn_error *error)
{
	json_auto_t *json = NULL;
	struct dn_mount_record record;
	int status = dn_store_read(path, &json, error);
	size_t place = json_array_size(records);

	if (status < 0)
		return status == -ENOENT ? 0 : status;
	if (dn_mount_record_parse(json, &record) < 0 || strchr(record.id, '/'))
		return dn_store_damaged(path, "it describes no mount", error);
	while (place &&
	       strlen(dn_record_point(json_array_get(records, place - 1))) > strlen(record.point))
		place--;
	return json_array_insert(records, place, json) < 0
		       ? dn_fail(error, -ENOMEM, "out of memory")
		       : 0;
}

/* Adds all that can be read, and explains a failure to read the rest. */
static int records_read(const struct dn_pool *pool, const char *dir, json_t *records,
			struct dn_error *error)
{
	struct dn_pathname path = dn_pool_state_file(pool, dir);
	struct dirent **entries = NULL;
	int result = 0, count = scandir(path.text, &entries, entry_is_record, versionsort);

	if (count < 0 && errno != ENOENT)
		return dn_fail(error, -errno, "cannot read %s: %m; run this as the pool's owner",
			       path.text);
	for (int i = 0; i < count; i++) {
		int status = record_insert(
			records, dn_pathname("%s/%s", path.text, entries[i]->d_name).text, error);

		result = status < 0 ? status : result;
		free(entries[i]);
	}
	free(entries);
	return result;
}

json_t *dn_records_list(const struct dn_pool *pool, const char *dir)
{
	json_t *records = json_array();

	records_read(pool, dir, records, NULL);
	return records;
}

static const json_t *record_find(const json_t *records, const char *point)
{
	const json_t *record;
	size_t i;

	json_array_foreach(records, i, record)
		if (!strcmp(dn_record_point(record), point))
			return record;
	return NULL;
}

static struct dn_pathname parked_file(const struct dn_pool *pool, const json_t *record)
{
	return dn_pathname("%s/%s.json", dn_pool_state_file(pool, DN_POOL_PARKED).text,
			   json_string_value(json_object_get(record, "id")));
}

bool dn_parked_forget(const struct dn_pool *pool, const char *point)
{
	json_auto_t *parked = dn_records_list(pool, DN_POOL_PARKED);
	const json_t *record = record_find(parked, point);

	return record && !unlink(parked_file(pool, record).text);
}

int dn_parked_add_all(const struct dn_pool *pool, struct dn_error *error)
{
	struct dn_pathname dir = dn_pool_state_file(pool, DN_POOL_PARKED);
	json_auto_t *records = json_array(), *parked = dn_records_list(pool, DN_POOL_PARKED);
	int status = dn_pathname_make_dirs(dir.text, 0700);

	if (status < 0)
		return dn_fail(error, status, "cannot make %s: %s; check $%s", dir.text,
			       strerror(-status), DN_STATE_VARIABLE);
	status = records_read(pool, DN_POOL_MOUNTS, records, error);
	for (size_t i = 0; !status && i < json_array_size(records); i++) {
		json_t *record = json_array_get(records, i);
		const json_t *older = record_find(parked, dn_record_point(record));

		if (dn_path_within(dn_record_point(record), dn_pool_runtime_file(pool, "").text))
			continue;
		if (older && !json_equal(older, record))
			unlink(parked_file(pool, older).text);
		status = dn_store_write(parked_file(pool, record).text, json_incref(record), error);
	}
	return status;
}

static int record_restore(const struct dn_pool *pool, json_t *json, struct dn_error *error)
{
	struct dn_mount_record record;

	dn_mount_record_parse(json, &record);
	record.origin = record.origin ?: record.id;
	/* It may have been on a filesystem that a reboot empties. Mounting explains a failure. */
	if (record.fuse)
		dn_pathname_make_dirs(record.point, 0755);
	return dn_pool_mount(pool, &record, error);
}

int dn_parked_restore(const struct dn_pool *pool, struct dn_error *error)
{
	json_auto_t *parked = json_array(), *mounted = dn_records_list(pool, DN_POOL_MOUNTS);
	int result = records_read(pool, DN_POOL_PARKED, parked, error);
	const char *failed = NULL;
	json_t *record;
	size_t i;

	json_array_foreach(parked, i, record) {
		const char *point = dn_record_point(record);
		struct dn_error reason;

		/* The one that failed would cover it later. */
		if (failed && dn_path_within(point, failed))
			continue;

		int status =
			record_find(mounted, point) ? 0 : record_restore(pool, record, &reason);

		if (!status) {
			unlink(parked_file(pool, record).text);
			continue;
		}
		failed = point;
		if (!result)
			result = dn_fail(
				error, status,
				"cannot mount %s again: %s. Then run `danaus pool start %s`, "
				"or give the mount up with `danaus umount`",
				point, reason.text, pool->name);
		if (status == -EINTR || status == -ETIME)
			break;
	}
	return result;
}
