#include "container/record.h"

#include <errno.h>
#include <string.h>

json_t *dn_container_record_to_json(const struct dn_container_record *record)
{
	json_t *json = json_pack(
		"{si, ss, ss, ss, sI, sO, sO, sO, ss, ss, ss, si, sb, sb, sb, sb}", "version",
		DN_CONTAINER_VERSION, "id", record->id, "image", record->image, "image_id",
		record->image_id, "created", record->created, "command", record->command, "env",
		record->env, "volumes", record->volumes, "user", record->user, "workdir",
		record->workdir, "network", record->network, "stop_signal", record->stop_signal,
		"preload", record->preload, "terminal", record->terminal, "interactive",
		record->interactive, "remove_at_exit", record->remove_at_exit);

	return dn_terms_add(json, &record->terms);
}

int dn_container_record_check_version(const char *name, const json_t *json, struct dn_error *error)
{
	if (json_integer_value(json_object_get(json, "version")) > DN_CONTAINER_VERSION)
		return dn_fail(error, -EPROTONOSUPPORT,
			       "container '%s' was made by a newer Danaus; use that version", name);
	return 0;
}

static bool holds_strings(const json_t *array)
{
	const json_t *value;
	size_t i;

	json_array_foreach(array, i, value)
		if (!json_is_string(value))
			return false;
	return json_is_array(array);
}

static bool volumes_valid(const struct dn_container_record *record)
{
	for (size_t i = 0; i < json_array_size(record->volumes); i++) {
		struct dn_volume volume = dn_container_volume(record, i);
		struct dn_tree tree;

		if (!volume.path || !volume.destination || !volume.mode ||
		    dn_volume_tree(volume, &tree) < 0)
			return false;
	}
	return json_is_array(record->volumes) && json_array_size(record->volumes) <= DN_VOLUMES_MAX;
}

int dn_container_record_parse(const char *name, json_t *json, struct dn_container_record *record,
			      struct dn_error *error)
{
	int status = dn_container_record_check_version(name, json, error);

	if (status < 0)
		return status;
	if (json_unpack(json, "{ss, ss, ss, sI, so, so, so, ss, ss, ss, si, sb, sb, sb, sb}", "id",
			&record->id, "image", &record->image, "image_id", &record->image_id,
			"created", &record->created, "command", &record->command, "env",
			&record->env, "volumes", &record->volumes, "user", &record->user, "workdir",
			&record->workdir, "network", &record->network, "stop_signal",
			&record->stop_signal, "preload", &record->preload, "terminal",
			&record->terminal, "interactive", &record->interactive, "remove_at_exit",
			&record->remove_at_exit) < 0 ||
	    strlen(record->id) != DN_TOKEN_BYTES - 1 ||
	    record->id[strspn(record->id, "0123456789abcdef")] || !holds_strings(record->command) ||
	    !json_array_size(record->command) || !holds_strings(record->env) ||
	    !volumes_valid(record) || dn_terms_parse(json, &record->terms) < 0)
		return dn_fail(error, -EBADMSG,
			       "container '%s' is half removed, or its record is damaged; clear it "
			       "with `danaus rm`",
			       name);
	return 0;
}

struct dn_volume dn_container_volume(const struct dn_container_record *record, size_t index)
{
	const json_t *json = json_array_get(record->volumes, index);

	return (struct dn_volume){json_string_value(json_object_get(json, "path")),
				  json_string_value(json_object_get(json, "destination")),
				  json_string_value(json_object_get(json, "mode"))};
}

int dn_volume_tree(struct dn_volume volume, struct dn_tree *tree)
{
	/* That the container does not change a directory says nothing of others. */
	bool read_only = !strcmp(volume.mode, "ro");
	int mode = read_only ? DN_SHARED : dn_consistency_parse(volume.mode);

	if (mode != DN_SHARED && mode != DN_EXCLUSIVE)
		return -EINVAL;
	*tree = (struct dn_tree){.path = volume.path,
				 .consistency = (enum dn_consistency)mode,
				 .read_only = read_only};
	return 0;
}

/* The index of the variable whose name begins text, or the array's size. */
static size_t env_find(const json_t *env, const char *text)
{
	size_t length = strcspn(text, "="), i;
	const json_t *entry;

	json_array_foreach(env, i, entry)
		if (!strncmp(json_string_value(entry), text, length) &&
		    json_string_value(entry)[length] == '=')
			break;
	return i;
}

int dn_env_set(json_t *env, json_t *assignment)
{
	if (!assignment)
		return -ENOMEM;

	size_t place = env_find(env, json_string_value(assignment));
	int failed = place < json_array_size(env) ? json_array_set_new(env, place, assignment)
						  : json_array_append_new(env, assignment);

	return failed ? -ENOMEM : 0;
}

const char *dn_env_get(const json_t *env, const char *name)
{
	const char *entry = json_string_value(json_array_get(env, env_find(env, name)));

	return entry ? entry + strlen(name) + 1 : NULL;
}
