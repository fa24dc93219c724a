#include "container/catalog.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "container/layout.h"
#include "container/record.h"
#include "engine/units.h"
#include "libservices/path.h"
#include "libservices/union/io.h"

#define RECORD_XATTR "user.danaus.container"

enum {
	/* ext4 has one block for all of a file's attributes. */
	ATTRIBUTE_BYTES = 3000,
	RECORD_BYTES_MAX = 16 << 20,
};

static int catalog_open(struct union_ref *ref, bool create)
{
	struct dn_node *dir;
	int status = dn_path_open_dir(ref->layer, DN_CONTAINERS_PATH, create, &dir, &ref->attr);

	if (!status)
		ref->node = dir;
	return status;
}

static int entry_open(struct union_ref *entry, const char *name)
{
	int status = catalog_open(entry, false);

	return status ? status : union_ref_lookup(entry, entry->node, name);
}

/* Takes value's reference. */
static int attribute_set(const struct union_ref *entry, json_t *value, int flags)
{
	char text[ATTRIBUTE_BYTES];
	size_t size = json_dumpb(value, text, sizeof(text), JSON_COMPACT);

	json_decref(value);
	if (!size || size > sizeof(text))
		return -ENOMEM;
	return DN_CALL(entry->layer, setxattr, entry->node, RECORD_XATTR, text, size, flags);
}

static int attribute_get(const struct union_ref *entry, json_t **value)
{
	char text[ATTRIBUTE_BYTES];
	ssize_t size =
		DN_CALL(entry->layer, getxattr, entry->node, RECORD_XATTR, text, sizeof(text));

	*value = size < 0 ? NULL : json_loadb(text, size, 0, NULL);
	return size >= 0 || size == -ENODATA || size == -ERANGE ? 0 : (int)size;
}

static struct dn_pathname spill_name(const json_t *record)
{
	const char *id = json_string_value(json_object_get(record, "id"));

	return dn_pathname("%s.json", id && dn_name_valid(id) ? id : "record");
}

static int spill_write(const struct union_ref *entry, const json_t *record)
{
	UNION_REF(file, entry->layer);
	char *text = json_dumps(record, JSON_COMPACT);
	int status =
		text ? union_io_save(&file, entry->node, spill_name(record).text, text) : -ENOMEM;

	free(text);
	return status;
}

static int spill_read(const struct union_ref *entry, const json_t *pointer, json_t **record)
{
	UNION_REF(file, entry->layer);
	int status = union_ref_lookup(&file, entry->node, spill_name(pointer).text);

	*record = NULL;
	if (status || !S_ISREG(file.attr.mode) || file.attr.size > RECORD_BYTES_MAX)
		return status == -ENOENT ? 0 : status;

	char *text = malloc(file.attr.size + 1);

	status = text ? union_io_read(file.layer, file.node, text, file.attr.size, 0,
				      DN_AUDIENCE_PRIVATE)
		      : -ENOMEM;
	if (!status)
		*record = json_loadb(text, file.attr.size, 0, NULL);
	free(text);
	return status;
}

static int record_read(const struct union_ref *entry, json_t **record)
{
	json_auto_t *attribute = NULL;
	json_auto_t *spilled = NULL;
	int status = attribute_get(entry, &attribute);

	if (!status && json_is_true(json_object_get(attribute, "spilled")))
		status = spill_read(entry, attribute, &spilled);
	if (status)
		return status;

	json_t *found = spilled ? spilled : attribute;

	*record = json_is_object(found) ? json_incref(found) : json_object();
	return *record ? 0 : -ENOMEM;
}

/* Gives -EEXIST unless the attribute that is there is this container's, from an earlier try. */
static int name_claim(const struct union_ref *entry, json_t *attribute)
{
	json_auto_t *id = json_incref(json_object_get(attribute, "id"));
	json_auto_t *present = NULL;
	int status = attribute_set(entry, attribute, XATTR_CREATE);

	if (status != -EEXIST || (status = attribute_get(entry, &present)))
		return status;
	return json_equal(id, json_object_get(present, "id")) ? 0 : -EEXIST;
}

static int upper_check_absent(const struct union_ref *entry)
{
	int found = union_io_exists(entry->layer, entry->node, "upper");

	return found > 0 ? -EEXIST : found;
}

int dn_catalog_add(struct dn_layer *backend, const char *name, const json_t *record)
{
	UNION_REF(catalog, backend);
	UNION_REF(entry, backend);
	int status = catalog_open(&catalog, true);

	/* Closed to others, as a container can make set-id programs and devices. */
	if (!status)
		status = union_ref_make(&entry, catalog.node, name, S_IFDIR | 0700);
	/* A directory that has lost its record must not give its files to a stranger. */
	if (status == -EEXIST && !(status = union_ref_lookup(&entry, catalog.node, name)))
		status = upper_check_absent(&entry);
	if (status)
		return status;
	if (json_dumpb(record, NULL, 0, JSON_COMPACT) <= ATTRIBUTE_BYTES)
		return name_claim(&entry, json_deep_copy(record));
	status = name_claim(&entry, json_pack("{si, sO, sb}", "version", DN_CONTAINER_VERSION, "id",
					      json_object_get(record, "id"), "spilled", true));
	return status ? status : spill_write(&entry, record);
}

int dn_catalog_get(struct dn_layer *backend, const char *name, json_t **record)
{
	UNION_REF(entry, backend);
	int status = entry_open(&entry, name);

	return status ? status : record_read(&entry, record);
}

static int name_note(void *records, const char *name, uint64_t ino, uint32_t type)
{
	(void)ino;
	if (!S_ISDIR(type) || !dn_name_valid(name))
		return 0;
	return json_object_set_new(records, name, json_null()) < 0 ? -ENOMEM : 0;
}

int dn_catalog_list(struct dn_layer *backend, json_t *records)
{
	UNION_REF(catalog, backend);
	const char *name;
	json_t *record;
	void *next;
	int status = catalog_open(&catalog, false);

	if (status)
		return status == -ENOENT ? 0 : status;
	if ((status = DN_CALL(backend, list, catalog.node, name_note, records)))
		return status;
	json_object_foreach_safe(records, next, name, record)
	{
		status = dn_catalog_get(backend, name, &record);
		if (status == -ENOENT || status == -ESTALE)
			json_object_del(records, name);
		else if (status)
			return status;
		else
			json_object_set_new(records, name, record);
	}
	return 0;
}

int dn_catalog_condemn(struct dn_layer *backend, const char *name)
{
	UNION_REF(entry, backend);
	int status = entry_open(&entry, name);

	if (status)
		return status;
	return attribute_set(
		&entry, json_pack("{si, sb}", "version", DN_CONTAINER_VERSION, "removing", true),
		0);
}

/* A name that is to go. They form a stack on the heap, since a container chooses their depth. */
struct doomed {
	struct doomed *below;
	struct dn_node *dir;  /* borrowed from one below */
	struct dn_node *node; /* of a directory whose entries have been pushed; else NULL */
	bool is_dir;
	char name[];
};

struct removal {
	struct dn_layer *layer;
	struct doomed *top;
	struct dn_node *listed;
};

static int doomed_push(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct removal *removal = context;
	struct doomed *doomed = malloc(sizeof(*doomed) + strlen(name) + 1);

	(void)ino;
	if (!doomed)
		return -ENOMEM;
	*doomed = (struct doomed){removal->top, removal->listed, NULL, S_ISDIR(type)};
	strcpy(doomed->name, name);
	removal->top = doomed;
	return 0;
}

static void doomed_pop(struct removal *removal)
{
	struct doomed *doomed = removal->top;

	if (doomed->node)
		DN_CALL(removal->layer, put, doomed->node);
	removal->top = doomed->below;
	free(doomed);
}

static int removal_step(struct removal *removal)
{
	struct doomed *doomed = removal->top;
	UNION_REF(found, removal->layer);
	int status;

	if (!doomed->is_dir) {
		status = DN_CALL(removal->layer, unlink, doomed->dir, doomed->name);
	} else if (doomed->node) {
		status = DN_CALL(removal->layer, rmdir, doomed->dir, doomed->name);
	} else if (!(status = union_ref_lookup(&found, doomed->dir, doomed->name))) {
		removal->listed = doomed->node = union_ref_take(&found);
		return DN_CALL(removal->layer, list, doomed->node, doomed_push, removal);
	}
	doomed_pop(removal);
	return status == -ENOENT ? 0 : status;
}

int dn_catalog_remove(struct dn_layer *backend, const char *name)
{
	UNION_REF(catalog, backend);
	int status = catalog_open(&catalog, false);
	struct removal removal = {.layer = backend, .listed = catalog.node};

	if (!status)
		status = doomed_push(&removal, name, 0, S_IFDIR);
	while (!status && removal.top)
		status = removal_step(&removal);
	while (removal.top)
		doomed_pop(&removal);
	return status;
}
