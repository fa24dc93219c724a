#include "engine/mount_record.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"

static const char *const consistency_names[] = {
	[DN_IMMUTABLE] = "immutable",
	[DN_EXCLUSIVE] = "exclusive",
	[DN_SHARED] = "shared",
};

const char *dn_consistency_name(enum dn_consistency mode)
{
	return consistency_names[mode];
}

int dn_consistency_parse(const char *name)
{
	for (size_t mode = 0; mode < DN_COUNT(consistency_names); mode++)
		if (!strcmp(name, consistency_names[mode]))
			return (int)mode;
	return -EINVAL;
}

const char *dn_tree_service(const struct dn_tree *tree)
{
	return tree->service ? tree->service : DN_FS_DEFAULT;
}

const char *dn_tree_lower_service(const struct dn_tree *tree)
{
	return tree->lower_service ? tree->lower_service : dn_tree_service(tree);
}

const char *dn_tree_exclusive_path(const struct dn_tree *tree)
{
	if (tree->path)
		return tree->consistency == DN_EXCLUSIVE ? tree->path : NULL;
	return tree->upper;
}

json_t *dn_tree_to_json(const struct dn_tree *tree)
{
	json_auto_t *lowers = json_array();

	for (size_t i = 0; i < tree->lower_count; i++)
		if (json_array_append_new(lowers, json_string(tree->lowers[i])) < 0)
			return NULL;
	return json_pack("{ss, ss?, sO, ss?, ss, sb, ss, ss?, ss?}", "type",
			 tree->path ? "plain" : "union", "path", tree->path, "lower", lowers,
			 "upper", tree->upper, "consistency",
			 dn_consistency_name(tree->consistency), "read_only", tree->read_only,
			 "service", dn_tree_service(tree), "lower_service",
			 tree->path ? NULL : dn_tree_lower_service(tree), "image", tree->image);
}

int dn_tree_parse(json_t *json, struct dn_tree *tree)
{
	json_t *lowers = json_object_get(json, "lower");
	const char *name = json_string_value(json_object_get(json, "consistency"));
	int mode = name ? dn_consistency_parse(name) : -EINVAL;

	tree->read_only = json_is_true(json_object_get(json, "read_only"));
	tree->service = json_string_value(json_object_get(json, "service"));
	tree->lower_service = json_string_value(json_object_get(json, "lower_service"));
	tree->snapshots = json_object_get(json, "snapshots");
	tree->path = json_string_value(json_object_get(json, "path"));
	tree->upper = json_string_value(json_object_get(json, "upper"));
	tree->image = json_string_value(json_object_get(json, "image"));
	tree->lower_count = json_array_size(lowers);
	if (mode < 0 || tree->lower_count > DN_LOWERS_MAX ||
	    (tree->path ? tree->lower_count || tree->upper : !tree->lower_count))
		return -EBADMSG;
	tree->consistency = (enum dn_consistency)mode;
	for (size_t i = 0; i < tree->lower_count; i++) {
		tree->lowers[i] = json_string_value(json_array_get(lowers, i));
		if (!tree->lowers[i])
			return -EBADMSG;
	}
	return 0;
}

json_t *dn_mount_record_to_json(const struct dn_mount_record *record)
{
	json_auto_t *json =
		json_pack("{ss, sb, ss, ss*, ss*, sI}", "mount_point", record->point, "fuse",
			  record->fuse, "id", record->id, "origin", record->origin, "container",
			  record->container, "dev", (json_int_t)record->dev);

	if (record->holds_image)
		json_object_set_new(json, "holds_image", json_true());
	if (json_object_update_new(
		    json, dn_terms_add(dn_tree_to_json(&record->tree), &record->terms)) < 0 ||
	    (record->tree.snapshots &&
	     json_object_set_new(json, "snapshots", json_deep_copy(record->tree.snapshots)) < 0))
		return NULL;
	return json_incref(json);
}

int dn_mount_record_parse(json_t *json, struct dn_mount_record *record)
{
	int fuse;
	json_int_t dev;

	if (json_unpack(json, "{ss, sb, ss, sI}", "mount_point", &record->point, "fuse", &fuse,
			"id", &record->id, "dev", &dev) < 0)
		return -EBADMSG;
	record->origin = json_string_value(json_object_get(json, "origin"));
	record->container = json_string_value(json_object_get(json, "container"));
	record->holds_image = json_is_true(json_object_get(json, "holds_image"));
	record->fuse = fuse;
	record->dev = (dev_t)dev;
	return dn_terms_parse(json, &record->terms) ?: dn_tree_parse(json, &record->tree);
}

static struct dn_pathname record_file(const struct dn_pool *pool, uint32_t slot)
{
	return dn_pathname("%s/%u.json", dn_pool_state_file(pool, DN_POOL_MOUNTS).text, slot);
}

int dn_mount_record_save(const struct dn_pool *pool, uint32_t slot,
			 const struct dn_mount_record *record, struct dn_error *error)
{
	json_t *json = dn_mount_record_to_json(record);

	/* The first version would look for its directories in the default service. */
	if (strcmp(dn_tree_service(&record->tree), DN_FS_DEFAULT) ||
	    strcmp(dn_tree_lower_service(&record->tree), DN_FS_DEFAULT))
		json_object_set_new(json, "version", json_integer(2));
	return dn_store_write(record_file(pool, slot).text, json, error);
}

void dn_mount_record_delete(const struct dn_pool *pool, uint32_t slot)
{
	unlink(record_file(pool, slot).text);
}

int dn_mount_record_load(const struct dn_pool *pool, uint32_t slot, json_t **json,
			 struct dn_error *error)
{
	struct dn_pathname path = record_file(pool, slot);
	struct dn_mount_record record;
	json_auto_t *read = NULL;
	int status = dn_store_read(path.text, &read, error);

	if (status < 0)
		return status;
	if (dn_mount_record_parse(read, &record) < 0)
		return dn_store_damaged(path.text, "it describes no mount", error);
	*json = json_incref(read);
	return 0;
}
