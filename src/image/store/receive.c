/* Importing an image.
 *
 * Everything is staged in a directory of the import's own, and made durable. Then the layers, the
 * image and last its name are renamed into place. So there is no half image, whenever we die, and a
 * refusal changes nothing.
 */
#include <stdio.h>
#include <time.h>

#include "engine/mount_record.h"
#include "engine/pathname.h"
#include "image/store/internal.h"
#include "image/store/unpack.h"

struct object {
	const char *kind;
	struct dn_digest digest;
	bool missing;
};

struct import {
	const struct dn_image_store *store;
	json_t *request;
	int socket;
	struct dn_error *error;
	const char *name;
	struct object objects[DN_LOWERS_MAX + 1]; /* the layers, then the image */
	size_t layer_count;
	struct token token;
	struct union_ref work;
	time_t heartbeat;
};

static int failed(struct import *import, int status)
{
	if (status == -ENOENT || status == -ESTALE)
		return dn_fail(import->error, status,
			       "the import was silent for so long that another pool discarded it; "
			       "run it again");
	return status ? image_store_failed(import->store, status, "change", import->error) : 0;
}

static int malformed(struct import *import)
{
	return dn_fail(import->error, -EBADMSG,
		       "the service does not understand the import; use the version of Danaus that "
		       "created the pool");
}

static int request_parse(struct import *import)
{
	json_t *layers, *config;
	const char *id;

	if (json_unpack(import->request, "{ss, ss, so, so}", "name", &import->name, "id", &id,
			"layers", &layers, "config", &config) < 0 ||
	    !dn_image_name_valid(import->name))
		return malformed(import);
	import->layer_count = json_array_size(layers);
	if (!import->layer_count || import->layer_count > DN_LOWERS_MAX)
		return malformed(import);
	for (size_t i = 0; i <= import->layer_count; i++) {
		bool layer = i < import->layer_count;

		import->objects[i].kind = layer ? STORE_LAYERS : STORE_IMAGES;
		if (!dn_digest_parse(layer ? json_string_value(json_array_get(layers, i)) : id,
				     &import->objects[i].digest))
			return malformed(import);
	}
	return 0;
}

static int work_make(struct import *import)
{
	struct dn_pathname path = dn_pathname(STORE_WORK "/%s", import->token.text);
	int status, tries = 0;

	/* A failed first import removes the empty store, perhaps as we enter it. */
	do
		status = image_store_dir(import->store, path.text, true, &import->work);
	while (status == -ENOENT && ++tries < 8);
	import->heartbeat = time(NULL);
	return status ? status
		      : image_note_write(&import->work, WORK_NAME,
					 json_pack("{sO, sI}", "image",
						   json_object_get(import->request, "id"),
						   "imported", (json_int_t)import->heartbeat));
}

static int wants_declare(struct import *import)
{
	for (size_t i = 0; i <= import->layer_count; i++) {
		UNION_REF(file, import->work.layer);
		struct union_name name;

		snprintf(name.text, sizeof(name.text), "%s" WORK_WANTED,
			 import->objects[i].digest.hex);

		int status = union_ref_make(&file, import->work.node, name.text, S_IFREG | 0600);

		if (status)
			return status;
	}
	return 0;
}

/* After the wants are declared, what this finds is there to stay: see collect.c. */
static int objects_secure(struct import *import)
{
	union_autolisting struct union_listing claims = {0};
	UNION_REF(trash, import->store->layer);
	int status = image_store_list(import->store, STORE_TRASH, &trash, &claims);

	for (size_t i = 0; !status && i <= import->layer_count; i++) {
		struct object *object = &import->objects[i];
		UNION_REF(found, trash.layer);

		UNION_EACH(claim, &claims) {
			if (!status && union_has_prefix(claim->name, object->digest.hex))
				status = DN_CALL(trash.layer, rmdir, trash.node, claim->name);
			if (status == -ENOENT || status == -ENOTEMPTY)
				status = 0;
		}
		if (!status)
			status = image_store_dir(
				import->store,
				dn_pathname("%s/%s", object->kind, object->digest.hex).text, false,
				&found);
		object->missing = status == -ENOENT;
		status = object->missing ? 0 : status;
	}
	return status;
}

static int heartbeat_keep(struct import *import)
{
	const struct dn_attr now = {.mtime.tv_sec = time(NULL)};

	if (now.mtime.tv_sec - import->heartbeat < HEARTBEAT_S)
		return 0;
	import->heartbeat = now.mtime.tv_sec;
	return DN_CALL(import->work.layer, setattr, import->work.node, &now, DN_SET_MTIME);
}

/* Gives the frame and, if it has one, its body, which the caller frees. The unpacker's threads may
 * be explaining a failure meanwhile, so this explains none. */
static int frame_receive(struct import *import, struct wire_frame *frame, void **body)
{
	int status = wire_receive(import->socket, frame, sizeof(*frame));
	bool has_body = !status && (frame->kind == WIRE_ENTRY || frame->kind == WIRE_DATA);

	if (status)
		return status;
	if (has_body != !!frame->size || frame->size > WIRE_DATA_BYTES)
		return -EPROTO;
	if (!has_body)
		return 0;
	if (!(*body = malloc(frame->size)))
		return -ENOMEM;
	status = wire_receive(import->socket, *body, frame->size);
	if (!status)
		status = heartbeat_keep(import);
	if (status)
		free(*body);
	return status;
}

static int stream_failed(struct import *import, int status)
{
	if (status == -EPIPE)
		return dn_fail(import->error, -ECANCELED, "the import was given up");
	return status == -EPROTO ? malformed(import) : failed(import, status);
}

static int tree_receive(struct import *import, const struct union_ref *tree,
			struct unpack_totals *totals)
{
	struct unpacker *unpacker = image_unpack_begin(tree->layer, tree->node, import->error);
	struct wire_frame frame = {0};
	int received = 0, status = 0;
	void *body = NULL;

	if (!unpacker)
		return failed(import, -ENOMEM);
	while (!status && !(received = frame_receive(import, &frame, &body)) && frame.size)
		status = frame.kind == WIRE_ENTRY
				 ? image_unpack_entry(unpacker, body, frame.size)
				 : image_unpack_data(unpacker, body, frame.size, frame.offset);
	if (!status && !received && frame.kind != WIRE_LAYER_END)
		received = -EPROTO;
	status = image_unpack_end(unpacker, received ? NULL : totals);
	if (status == -ENOENT || status == -ESTALE)
		return failed(import, status);
	return status ? status : stream_failed(import, received);
}

/* Nothing that lies above the store may show in a layer. */
static int inheritance_end(const struct union_ref *dir)
{
	int status = DN_CALL(dir->layer, getxattr, dir->node, "system.posix_acl_default", NULL, 0);

	if (status == -ENODATA || status == -EOPNOTSUPP)
		return 0;
	return status < 0 ? status
			  : DN_CALL(dir->layer, removexattr, dir->node, "system.posix_acl_default");
}

/* The tree gets a name that is never used again, so a cache cannot mistake a later one for it. */
static int layer_stage(struct import *import, const struct object *layer)
{
	const char *tree_name = import->token.text + TOKEN_DIGITS - 16;
	UNION_REF(dir, import->work.layer);
	UNION_REF(tree, import->work.layer);
	struct unpack_totals totals = {0};
	int status;

	if ((status = union_ref_make(&dir, import->work.node, layer->digest.hex, S_IFDIR | 0700)) ||
	    (status = inheritance_end(&dir)) ||
	    (status = union_ref_make(&tree, dir.node, tree_name, S_IFDIR | 0755)))
		return failed(import, status);
	if ((status = tree_receive(import, &tree, &totals)))
		return status;
	return failed(import, image_note_write(&dir, LAYER_NOTE,
					       json_pack("{ss, sI, sI}", "tree", tree_name, "files",
							 (json_int_t)totals.files, "bytes",
							 (json_int_t)totals.bytes)));
}

static int layers_stage(struct import *import)
{
	uint8_t missing[DN_LOWERS_MAX];
	struct wire_frame frame;
	int status;

	for (size_t i = 0; i < import->layer_count; i++)
		missing[i] = import->objects[i].missing;
	status = stream_failed(import, wire_send(import->socket, missing, import->layer_count));
	for (size_t i = 0; !status && i < import->layer_count; i++)
		if (import->objects[i].missing)
			status = layer_stage(import, &import->objects[i]);
	if (!status)
		status = stream_failed(import, wire_receive(import->socket, &frame, sizeof(frame)));
	return status || frame.kind == WIRE_COMMIT ? status : malformed(import);
}

static int image_stage(struct import *import, const struct object *image)
{
	json_auto_t *record =
		json_pack("{sO, sO}", "layers", json_object_get(import->request, "layers"),
			  "config", json_object_get(import->request, "config"));
	union_autofree char *text = json_dumps(record, JSON_COMPACT);
	UNION_REF(dir, import->work.layer);
	UNION_REF(file, import->work.layer);
	int status =
		text ? union_ref_make(&dir, import->work.node, image->digest.hex, S_IFDIR | 0700)
		     : -ENOMEM;

	return status ? status : union_io_save(&file, dir.node, IMAGE_FILE, text);
}

static int format_write(struct import *import)
{
	UNION_REF(root, import->work.layer);
	/* The trash too, so that no later refusal need add anything. */
	int status = image_store_dir(import->store, STORE_TRASH, true, &root);

	if (!status)
		status = image_store_dir(import->store, "", false, &root);
	if (!status)
		status = image_note_write(&root, STORE_FORMAT,
					  json_pack("{si, sb}", "version", DN_IMAGES_VERSION,
						    "shared", import->store->shared));
	return status == -EEXIST ? 0 : status;
}

static int entry_publish(struct import *import, const char *staged, const char *kind,
			 const char *name, bool durably)
{
	UNION_REF(dir, import->work.layer);
	int status = image_store_dir(import->store, kind, true, &dir);

	if (!status)
		status = DN_CALL(dir.layer, rename, import->work.node, staged, dir.node, name, 0);
	return status || !durably ? status : DN_CALL(dir.layer, fsync, dir.node);
}

static int publish(struct import *import, bool formatted, size_t *added)
{
	const struct object *image = &import->objects[import->layer_count];
	struct union_name room;
	bool any_layer = false;
	int status = image->missing ? image_stage(import, image) : 0;

	for (const struct object *layer = import->objects; layer < image; layer++)
		any_layer |= layer->missing;
	if (!status && any_layer)
		status = DN_CALL(import->work.layer, fsync, NULL);
	if (!status && !formatted)
		status = format_write(import);
	for (const struct object *object = import->objects; !status && object <= image; object++) {
		if (!object->missing)
			continue;
		status = entry_publish(import, object->digest.hex, object->kind, object->digest.hex,
				       false);
		*added += !status && object != image;
		/* Another import was quicker, and our wants keep what it made. */
		if (status == -ENOTEMPTY || status == -EEXIST)
			status = 0;
	}
	return status ? status
		      : entry_publish(import, WORK_NAME, STORE_NAMES,
				      image_name_entry(import->name, &room), true);
}

/* Removes what a first import made, as far as it is empty. */
static void skeleton_remove(const struct dn_image_store *store)
{
	static const char *const dirs[][2] = {{DN_IMAGES_HOME, STORE_WORK},
					      {DN_IMAGES_HOME, STORE_TRASH},
					      {"/.danaus", "images"},
					      {"", ".danaus"}};

	for (size_t i = 0; i < (store->shared ? 2 : DN_COUNT(dirs)); i++) {
		UNION_REF(parent, store->layer);

		if (!image_dir_open(&parent, store->shared ? "" : dirs[i][0], "", false))
			DN_CALL(parent.layer, rmdir, parent.node, dirs[i][1]);
	}
}

int dn_image_store_import(const struct dn_image_store *store, json_t *request, int socket,
			  size_t *added, struct dn_error *error)
{
	struct import import = {.store = store,
				.request = request,
				.socket = socket,
				.error = error,
				.token = image_token_make(store),
				.work.layer = store->layer};
	struct store_format format;
	int status;

	*added = 0;
	if ((status = request_parse(&import)) ||
	    (status = image_format_read(store, &format, error)))
		return status;
	/* Litter may be what fills the backend. Failing to sweep it is for the collector to report.
	 */
	image_litter_sweep(store);
	if ((status = work_make(&import)) || (status = wants_declare(&import)) ||
	    (status = objects_secure(&import)))
		failed(&import, status);
	else if (!(status = layers_stage(&import)))
		status = failed(&import, publish(&import, format.exists, added));
	union_ref_drop(&import.work);
	image_work_discard(store, import.token.text);
	image_litter_sweep(store);
	if (status && !format.exists)
		skeleton_remove(store);
	return status;
}
