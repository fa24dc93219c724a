/* Reading the store: its format, names, images and layers. */
#include <stdio.h>

#include "engine/pathname.h"
#include "image/store/internal.h"

int image_format_read(const struct dn_image_store *store, struct store_format *format,
		      struct dn_error *error)
{
	UNION_REF(root, store->layer);
	json_auto_t *note = NULL;
	int status = image_store_dir(store, "", false, &root);

	*format = (struct store_format){.shared = store->shared};
	if (!status)
		status = image_note_read(&root, STORE_FORMAT, &note);
	if (status == -ENOENT)
		return 0;
	if (status && status != -EUCLEAN)
		return image_store_failed(store, status, "read", error);

	json_int_t version = json_integer_value(json_object_get(note, "version"));

	if (version > DN_IMAGES_VERSION)
		return dn_fail(error, -EPROTONOSUPPORT,
			       "the image store of pool '%s' has format %lld; use a newer Danaus",
			       store->pool, (long long)version);
	if (version < 1)
		return dn_fail(error, -EUCLEAN,
			       "the image store of pool '%s' is damaged, or is no store: its "
			       "'" STORE_FORMAT "' gives no version",
			       store->pool);
	format->exists = true;
	format->shared = json_is_true(json_object_get(note, "shared"));
	/* Its owner would delete layers without looking for our holds. */
	if (store->shared && !format->shared)
		return dn_fail(error, -EXDEV,
			       "the --images of pool '%s' is another pool's own store; name a "
			       "directory that is for sharing",
			       store->pool);
	return 0;
}

static const char *name_translate(const char *name, char from, char to, struct union_name *room)
{
	snprintf(room->text, sizeof(room->text), "%s", name);
	for (char *at = room->text; (at = strchr(at, from));)
		*at = to;
	return room->text;
}

const char *image_name_entry(const char *name, struct union_name *room)
{
	return name_translate(name, '/', '%', room);
}

static int name_unknown(const struct dn_image_store *store, const char *name,
			struct dn_error *error)
{
	return dn_fail(error, -ENOENT,
		       "pool '%s' has no image '%.200s'; `danaus image list %s` lists its images",
		       store->pool, name, store->pool);
}

static int names_open(const struct dn_image_store *store, const char *name, struct union_ref *names)
{
	return dn_image_name_valid(name) ? image_store_dir(store, STORE_NAMES, false, names)
					 : -ENOENT;
}

int image_name_read(const struct dn_image_store *store, const char *name, json_t **note,
		    struct dn_error *error)
{
	UNION_REF(names, store->layer);
	struct union_name room;
	int status = names_open(store, name, &names);

	if (!status)
		status = image_note_read(&names, image_name_entry(name, &room), note);
	if (status == -ENOENT)
		return name_unknown(store, name, error);
	if (!status && json_object_set_new(*note, "name", json_string(name)) < 0)
		status = -EUCLEAN;
	return status ? image_store_failed(store, status, "read", error) : 0;
}

int dn_image_store_unname(const struct dn_image_store *store, const char *name,
			  struct dn_error *error)
{
	UNION_REF(names, store->layer);
	struct store_format format;
	struct union_name room;
	int status = image_format_read(store, &format, error);

	if (status)
		return status;
	status = format.exists ? names_open(store, name, &names) : -ENOENT;
	if (!status)
		status = DN_CALL(names.layer, unlink, names.node, image_name_entry(name, &room));
	if (!status)
		status = DN_CALL(names.layer, fsync, names.node);
	if (status == -ENOENT)
		return name_unknown(store, name, error);
	return status ? image_store_failed(store, status, "change", error) : 0;
}

bool image_note_id(const json_t *note, struct dn_digest *id)
{
	return dn_digest_parse(json_string_value(json_object_get(note, "image")), id);
}

static int object_open(const struct dn_image_store *store, const char *kind, const char *hex,
		       struct union_ref *dir)
{
	return image_store_dir(store, dn_pathname("%s/%s", kind, hex).text, false, dir);
}

int image_record_read(const struct dn_image_store *store, const struct dn_digest *id,
		      json_t **record)
{
	UNION_REF(dir, store->layer);
	union_autofree char *text = NULL;
	int status = object_open(store, STORE_IMAGES, id->hex, &dir);

	if (!status)
		status = union_io_load(dir.layer, dir.node, IMAGE_FILE, &text);
	if (status)
		return status == -ESTALE ? -ENOENT : status;

	json_auto_t *read = json_loads(text, 0, NULL);
	const json_t *layers = json_object_get(read, "layers"), *layer;
	struct dn_digest digest;
	size_t index;

	json_array_foreach(layers, index, layer)
		if (!dn_digest_parse(json_string_value(layer), &digest))
			return -EUCLEAN;
	if (!json_array_size(layers))
		return -EUCLEAN;
	*record = json_incref(read);
	return 0;
}

int image_layer_read(const struct dn_image_store *store, const char *hex, json_t **note)
{
	UNION_REF(dir, store->layer);
	int status = object_open(store, STORE_LAYERS, hex, &dir);

	return status ? status : image_note_read(&dir, LAYER_NOTE, note);
}

static int layer_describe(const struct dn_image_store *store, const char *digest, json_t *layers,
			  json_int_t *total_bytes)
{
	const char *hex = digest + strlen(DN_DIGEST_PREFIX), *tree;
	json_auto_t *note = NULL;
	json_int_t files, bytes;
	int status = image_layer_read(store, hex, &note);

	if (status)
		return status;
	if (json_unpack(note, "{ss, sI, sI}", "tree", &tree, "files", &files, "bytes", &bytes) ||
	    !dn_digits_lead(tree, strlen(tree)) || !*tree)
		return -EUCLEAN;
	*total_bytes += bytes;

	json_t *path = json_sprintf("%s/" STORE_LAYERS "/%s/%s",
				    store->shared ? "" : DN_IMAGES_HOME, hex, tree);
	json_t *layer = json_pack("{ss, so, sI, sI}", "digest", digest, "path", path, "size_bytes",
				  bytes, "files", files);

	return json_array_append_new(layers, layer) < 0 ? -ENOMEM : 0;
}

int image_describe(const struct dn_image_store *store, const json_t *note, json_t **image,
		   struct dn_error *error)
{
	const char *name = json_string_value(json_object_get(note, "name"));
	json_auto_t *record = NULL, *layers = json_array();
	json_int_t bytes = 0;
	struct dn_digest id;
	const json_t *digest;
	size_t index;
	int status = name && image_note_id(note, &id) ? image_record_read(store, &id, &record)
						      : -EUCLEAN;

	json_array_foreach(json_object_get(record, "layers"), index, digest)
		if (!status)
			status = layer_describe(store, json_string_value(digest), layers, &bytes);
	if (status == -ENOENT)
		return dn_fail(error, status,
			       "the image '%s' has gone from the store of pool '%s'; import it "
			       "again",
			       name, store->pool);
	if (status)
		return image_store_failed(store, status, "read", error);
	*image = json_pack("{ss, sO, sO?, sI, sO, sO?}", "name", name, "id",
			   json_object_get(note, "image"), "imported",
			   json_object_get(note, "imported"), "size_bytes", bytes, "layers", layers,
			   "config", json_object_get(record, "config"));
	return *image ? 0 : dn_fail(error, -ENOMEM, "out of memory");
}

static int image_append(const struct dn_image_store *store, const char *entry, json_t *images,
			struct dn_error *error)
{
	json_auto_t *note = NULL;
	struct union_name room;
	json_t *image = NULL;
	const char *name = name_translate(entry, '%', '/', &room);
	int status = image_name_read(store, name, &note, error);
	size_t at = json_array_size(images);

	if (!status)
		status = image_describe(store, note, &image, error);
	if (status)
		return status == -ENOENT ? 0 : status;
	while (at &&
	       strcmp(json_string_value(json_object_get(json_array_get(images, at - 1), "name")),
		      name) > 0)
		at--;
	return json_array_insert_new(images, at, image) < 0
		       ? dn_fail(error, -ENOMEM, "out of memory")
		       : 0;
}

int dn_image_store_list(const struct dn_image_store *store, json_t **images, struct dn_error *error)
{
	union_autolisting struct union_listing listing = {0};
	UNION_REF(names, store->layer);
	json_auto_t *found = json_array();
	struct store_format format;
	int status = image_format_read(store, &format, error);

	if (!status && format.exists &&
	    (status = image_store_list(store, STORE_NAMES, &names, &listing)))
		return image_store_failed(store, status, "read", error);
	UNION_EACH(entry, &listing) {
		if (!status)
			status = image_append(store, entry->name, found, error);
	}
	*images = status ? NULL : json_incref(found);
	return status;
}
