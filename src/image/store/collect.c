/* Deleting the objects that nobody wants, while other hosts import and hold.
 *
 * The collector first makes a claim for each: an empty directory in the trash. Then it reads what
 * imports want, the names, and the holds, in that order. Last, it renames what none of them needs
 * into its claim.
 *
 * An import says what it wants, and then removes the empty claims on that. So either the collector
 * reads its wants, or the collector's rename fails, or the import finds the object gone. Its wants
 * last until its name is there, which is read after them.
 *
 * A holder writes its hold, and then checks that the name is still there. If the collector missed
 * the hold, it had read the names before that check: it saw the name, or the name is an import's
 * that came later.
 */
#include <stdio.h>

#include "engine/pathname.h"
#include "image/store/internal.h"

struct collector {
	const struct dn_image_store *store;
	const json_t *tenants;
	struct dn_error *error;
	struct token token;
	json_t *wanted; /* an object whose keys are digests' digits */
	json_t *marked; /* likewise: the images whose layers are in it */
	json_t *holds;	/* the report's */
	json_int_t deleted_layers, deleted_bytes;
};

static int failed(struct collector *collector, int status, const char *verb)
{
	return status ? image_store_failed(collector->store, status, verb, collector->error) : 0;
}

static int digits_add(json_t *set, const char *digits)
{
	return json_object_setn_new(set, digits, DN_DIGEST_DIGITS, json_true()) < 0 ? -ENOMEM : 0;
}

static int image_mark(struct collector *collector, const json_t *note)
{
	json_auto_t *record = NULL;
	const json_t *layer;
	struct dn_digest id;
	size_t index;
	int status;

	if (!image_note_id(note, &id))
		return -EUCLEAN;
	if (json_object_get(collector->marked, id.hex))
		return 0;
	if ((status = digits_add(collector->wanted, id.hex)) ||
	    (status = image_record_read(collector->store, &id, &record)))
		return status == -ENOENT ? 0 : status;
	json_array_foreach(json_object_get(record, "layers"), index, layer)
		if (!status)
			status = digits_add(collector->wanted,
					    json_string_value(layer) + strlen(DN_DIGEST_PREFIX));
	return status ? status : digits_add(collector->marked, id.hex);
}

static int import_mark(struct collector *collector, const char *token)
{
	union_autolisting struct union_listing listing = {0};
	UNION_REF(dir, collector->store->layer);
	int status = image_store_list(collector->store, dn_pathname(STORE_WORK "/%s", token).text,
				      &dir, &listing);

	UNION_EACH(entry, &listing) {
		if (!status && dn_digits_lead(entry->name, DN_DIGEST_DIGITS))
			status = digits_add(collector->wanted, entry->name);
	}
	return status;
}

static int imports_mark(struct collector *collector)
{
	union_autolisting struct union_listing listing = {0};
	UNION_REF(work, collector->store->layer);
	int status = image_store_list(collector->store, STORE_WORK, &work, &listing);

	UNION_EACH(entry, &listing) {
		if (!status && entry->type == S_IFDIR)
			status = import_mark(collector, entry->name);
	}
	return status;
}

static int names_mark(struct collector *collector)
{
	union_autolisting struct union_listing listing = {0};
	UNION_REF(names, collector->store->layer);
	int status = image_store_list(collector->store, STORE_NAMES, &names, &listing);

	UNION_EACH(entry, &listing) {
		json_auto_t *note = NULL;

		if (!status && !(status = image_note_read(&names, entry->name, &note)))
			status = image_mark(collector, note);
		if (status == -ENOENT)
			status = 0;
	}
	return status;
}

static int tenant_gather(struct collector *collector, const char *path, json_t *holds)
{
	union_autolisting struct union_listing listing = {0};
	UNION_REF(dir, collector->store->home);
	bool each = !strcmp(strrchr(path, '/'), "/*");
	struct dn_pathname top = dn_pathname("%.*s", (int)strlen(path) - (each ? 2 : 0), path);
	int status = image_dir_open(&dir, top.text, "", false);

	if (!status && each)
		status = union_listing_read(&listing, dir.layer, dir.node);
	if (status)
		return dn_fail(collector->error, status,
			       "cannot read the tenant's backend %s: %s; write its path from the "
			       "root of the backend of pool '%s'",
			       path, strerror(-status), collector->store->pool);
	if (!each && strcmp(path, "/"))
		return image_holds_gather(collector->store, path, holds, collector->error);
	UNION_EACH(entry, &listing) {
		if (!status && entry->type == S_IFDIR)
			status = image_holds_gather(
				collector->store, dn_pathname("%s/%s", top.text, entry->name).text,
				holds, collector->error);
	}
	return status;
}

static int tenants_gather(struct collector *collector, json_t *holds)
{
	const json_t *path;
	size_t index;
	int status = 0;

	json_array_foreach(collector->tenants, index, path)
		if (!status)
			status = tenant_gather(collector, json_string_value(path), holds);
	return status;
}

int dn_image_store_check_tenants(const struct dn_image_store *store, const json_t *tenants,
				 struct dn_error *error)
{
	json_auto_t *holds = json_array();

	return tenants_gather(
		&(struct collector){.store = store, .tenants = tenants, .error = error}, holds);
}

static int holds_mark(struct collector *collector)
{
	json_auto_t *holds = json_array(), *named = json_copy(collector->marked);
	int status = image_holds_gather(collector->store, "", holds, collector->error);
	json_t *item;
	size_t index;

	if (!status)
		status = tenants_gather(collector, holds);
	json_array_foreach(holds, index, item) {
		struct dn_digest id;

		if (!status)
			status = failed(collector, image_mark(collector, item), "read");
		if (image_note_id(item, &id) && !json_object_get(named, id.hex) &&
		    json_object_get(collector->marked, id.hex))
			json_array_append_new(collector->holds,
					      json_pack("{sO, sO, sO}", "hold",
							json_object_get(item, "hold"), "image",
							json_object_get(item, "name"), "user",
							json_object_get(item, "user")));
	}
	return status;
}

static int mark(struct collector *collector)
{
	int status;

	json_object_clear(collector->wanted);
	json_object_clear(collector->marked);
	json_array_clear(collector->holds);
	if ((status = imports_mark(collector)) || (status = names_mark(collector)))
		return failed(collector, status, "read");
	return holds_mark(collector);
}

/* The unwanted objects of one kind. */
struct batch {
	const char *kind;
	struct union_ref dir;
	struct union_listing objects;
	size_t count;
};

static int batch_choose(struct collector *collector, struct batch *batch)
{
	union_autolisting struct union_listing all = {0};
	int status = image_store_list(collector->store, batch->kind, &batch->dir, &all);

	UNION_EACH(entry, &all) {
		if (status || !dn_digits_lead(entry->name, DN_DIGEST_DIGITS) ||
		    entry->name[DN_DIGEST_DIGITS] ||
		    json_object_get(collector->wanted, entry->name))
			continue;
		status = union_listing_add(&batch->objects, entry->name, 0, 0);
		batch->count++;
	}
	return failed(collector, status, "read");
}

static const char *claim_name(const struct collector *collector, const char *hex,
			      struct union_name *room)
{
	snprintf(room->text, sizeof(room->text), "%.64s.%s", hex, collector->token.text);
	return room->text;
}

static int batch_claim(struct collector *collector, const struct batch *batch,
		       const struct union_ref *trash)
{
	int status = 0;

	UNION_EACH(object, &batch->objects) {
		UNION_REF(claim, trash->layer);
		struct union_name room;

		if (!status)
			status = union_ref_make(&claim, trash->node,
						claim_name(collector, object->name, &room),
						S_IFDIR | 0700);
	}
	return failed(collector, status, "change");
}

static int object_take(struct collector *collector, const struct batch *batch,
		       const struct union_ref *trash, const char *hex)
{
	UNION_REF(claim, trash->layer);
	json_auto_t *layer = NULL;
	struct union_name room;
	int status = union_ref_lookup(&claim, trash->node, claim_name(collector, hex, &room));

	if (!strcmp(batch->kind, STORE_LAYERS))
		image_layer_read(collector->store, hex, &layer);
	if (!status)
		status = DN_CALL(claim.layer, rename, batch->dir.node, hex, claim.node, hex, 0);
	if (!status && layer) {
		collector->deleted_layers++;
		collector->deleted_bytes += json_integer_value(json_object_get(layer, "bytes"));
	}
	return status == -ENOENT || status == -ESTALE ? 0 : failed(collector, status, "change");
}

/* Withdraws the claims that it does not fill, even after a failure. */
static int batch_settle(struct collector *collector, const struct batch *batch,
			const struct union_ref *trash, int status)
{
	UNION_EACH(object, &batch->objects) {
		struct union_name room;

		if (!status && !json_object_get(collector->wanted, object->name))
			status = object_take(collector, batch, trash, object->name);
		DN_CALL(trash->layer, rmdir, trash->node,
			claim_name(collector, object->name, &room));
	}
	return status;
}

static int batches_take(struct collector *collector, const struct batch *images,
			const struct batch *layers)
{
	UNION_REF(trash, collector->store->layer);
	int status = image_store_dir(collector->store, STORE_TRASH, true, &trash);

	if (status)
		return failed(collector, status, "change");
	if (!(status = batch_claim(collector, images, &trash)) &&
	    !(status = batch_claim(collector, layers, &trash)))
		status = mark(collector);
	status = batch_settle(collector, images, &trash, status);
	status = batch_settle(collector, layers, &trash, status);
	/* No crash may bring back a layer whose files have begun to go. */
	return status ? status
		      : failed(collector, DN_CALL(trash.layer, fsync, trash.node), "change");
}

static void batch_free(struct batch *batch)
{
	union_ref_drop(&batch->dir);
	union_listing_free(&batch->objects);
}

static int collect(struct collector *collector, bool decide, json_int_t *undecided)
{
	const struct dn_image_store *store = collector->store;
	__attribute__((cleanup(batch_free))) struct batch images = {.kind = STORE_IMAGES,
								    .dir.layer = store->layer},
							  layers = {.kind = STORE_LAYERS,
								    .dir.layer = store->layer};
	int status;

	if ((status = mark(collector)) || (status = batch_choose(collector, &images)) ||
	    (status = batch_choose(collector, &layers)))
		return status;
	*undecided = decide ? 0 : (json_int_t)layers.count;
	if (!decide || (!images.count && !layers.count))
		return 0;
	status = batches_take(collector, &images, &layers);
	return status ? status : failed(collector, image_litter_sweep(store), "change");
}

int dn_image_store_collect(const struct dn_image_store *store, const json_t *tenants,
			   json_t **report, struct dn_error *error)
{
	json_auto_t *wanted = json_object(), *marked = json_object(), *holds = json_array();
	struct collector collector = {
		store, tenants, error, image_token_make(store), wanted, marked, holds, 0, 0};
	struct store_format format;
	json_int_t undecided = 0;
	int status = image_format_read(store, &format, error);

	if (!status)
		status = failed(&collector, image_litter_sweep(store), "change");
	if (!status && format.exists)
		status = collect(&collector, !format.shared || tenants, &undecided);
	if (status)
		return status;
	*report = json_pack("{sI, sI, sI, sO}", "deleted_layers", collector.deleted_layers,
			    "deleted_bytes", collector.deleted_bytes, "undecided_layers", undecided,
			    "holds", holds);
	return 0;
}
