/* Holds: notes in a pool's own backend, each saying that an image is in use.
 *
 * They are not in the store, which the pool's key may be unable to write. A hold is called
 * KEY.TOKEN. The key finds it again. The token makes the name unique, so that whoever removes a
 * lapsed hold cannot hit its successor.
 */
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "common/text.h"
#include "image/store/internal.h"

#define KEY_DIGITS 16
/* How often to start again when a name changes just as it is being held. */
#define TRIES_MAX 8

/* One holder's holds. There are several only after an interruption. */
struct held {
	struct union_ref dir;
	struct union_listing names;
	char key[KEY_DIGITS + 1];
	json_t *note; /* of one of them, or NULL */
	bool binding; /* the holder depends on that very image */
};

static void held_free(struct held *held)
{
	union_ref_drop(&held->dir);
	union_listing_free(&held->names);
	json_decref(held->note);
}

#define HELD(name, store)                                                                          \
	struct held name __attribute__((cleanup(held_free))) = {.dir.layer = (store)->home}

static int holds_failed(int status, const char *top, struct dn_error *error)
{
	if (status == -EPROTONOSUPPORT)
		return dn_fail(error, status,
			       "%s" HOLDS_PATH " has a hold of a newer format; use a newer Danaus",
			       top);
	return dn_fail(error, status, "cannot use the holds in %s" HOLDS_PATH ": %s; %s", top,
		       strerror(-status),
		       status == -EUCLEAN ? "remove what is not a hold from there"
					  : "check the pool's backend");
}

static int hold_read(const struct union_ref *dir, const char *name, json_t **note)
{
	json_auto_t *read = NULL;
	struct dn_digest id;
	int status = image_note_read(dir, name, &read);

	if (status)
		return status;
	if (json_integer_value(json_object_get(read, "version")) > DN_IMAGES_VERSION)
		return -EPROTONOSUPPORT;
	if (!image_note_id(read, &id) || !dn_json_text(read, "name") || !dn_json_text(read, "user"))
		return -EUCLEAN;
	*note = json_incref(read);
	return 0;
}

static int name_keep(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct held *held = context;

	return strncmp(name, held->key, KEY_DIGITS)
		       ? 0
		       : union_listing_add(&held->names, name, ino, type);
}

static uint64_t key_of(const struct dn_image_store *store, const struct dn_image_holder *holder)
{
	const char *service = holder->service ? holder->service : "";

	if (!holder->upper)
		return XXH3_64bits_withSeed(holder->point, strlen(holder->point), store->pool_id);
	return XXH3_64bits_withSeed(holder->upper, strlen(holder->upper),
				    XXH3_64bits(service, strlen(service)));
}

/* Returns 1 if the holder has an upper layer with something in it, 0 or -errno. */
static int upper_in_use(const struct dn_image_holder *holder)
{
	UNION_REF(upper, holder->upper_layer);
	int status = holder->upper ? image_dir_open(&upper, "", holder->upper, false) : -ENOENT;

	if (!status && !holder->binds_empty)
		status = image_dir_is_empty(&upper);
	return status == -ENOENT || status == -ENOTDIR ? 0 : status < 0 ? status : !status;
}

static int held_read(const struct dn_image_store *store, const struct dn_image_holder *holder,
		     struct held *held, struct dn_error *error)
{
	int status = image_dir_open(&held->dir, "", HOLDS_PATH, false);

	snprintf(held->key, sizeof(held->key), "%016" PRIx64, key_of(store, holder));
	if (!status)
		status = DN_CALL(held->dir.layer, list, held->dir.node, name_keep, held);
	UNION_EACH(entry, &held->names) {
		if (!held->note && (!status || status == -ENOENT))
			status = hold_read(&held->dir, entry->name, &held->note);
	}
	if (held->note && (status = upper_in_use(holder)) > 0)
		held->binding = true;
	return status >= 0 || status == -ENOENT ? 0 : holds_failed(status, "", error);
}

static int held_drop(struct held *held)
{
	UNION_EACH(entry, &held->names) {
		int status = DN_CALL(held->dir.layer, unlink, held->dir.node, entry->name);

		if (status && status != -ENOENT)
			return status;
	}
	return 0;
}

/* Gives the note of the image that name means to this holder: its hold's, or the name's. */
static int note_choose(const struct dn_image_store *store, const char *name,
		       const struct dn_image_holder *holder, struct held *held, json_t **note,
		       struct dn_error *error)
{
	struct store_format format;
	int status = image_format_read(store, &format, error);

	assert(name || holder);
	if (!status && holder)
		status = held_read(store, holder, held, error);
	if (status)
		return status;
	if (!name && !held->note)
		return dn_fail(error, -ENOENT, "%s was not made over an image of pool '%s'",
			       holder->upper ? holder->upper : holder->point, store->pool);
	if (!name || (held->binding && !strcmp(name, dn_json_text(held->note, "name")))) {
		*note = json_incref(held->note);
		return 0;
	}
	status = image_name_read(store, name, note, error);
	if (!status && held->binding &&
	    !json_equal(json_object_get(*note, "image"), json_object_get(held->note, "image")))
		return dn_fail(error, -EEXIST,
			       "the upper layer %s was made over the image '%s'; give that, or "
			       "another directory",
			       holder->upper, dn_json_text(held->note, "name"));
	return status;
}

int dn_image_store_find(const struct dn_image_store *store, const char *name,
			const struct dn_image_holder *holder, json_t **image,
			struct dn_error *error)
{
	HELD(held, store);
	json_auto_t *note = NULL;
	int status = note_choose(store, name, holder, &held, &note, error);

	return status ? status : image_describe(store, note, image, error);
}

/* Gives -EAGAIN if the name has changed meanwhile. Only a name that is still there, once the hold
 * is, shows that no collector has missed both. */
static int hold_take(const struct dn_image_store *store, const struct dn_image_holder *holder,
		     struct held *held, json_t *named, struct dn_error *error)
{
	json_auto_t *again = NULL;
	struct union_name entry;
	int status = held->dir.node ? 0 : image_dir_open(&held->dir, "", HOLDS_PATH, true);

	snprintf(entry.text, sizeof(entry.text), "%s.%s", held->key,
		 image_token_make(store).text + TOKEN_DIGITS - KEY_DIGITS);
	if (!status)
		status = image_note_write(
			&held->dir, entry.text,
			json_pack("{si, sO, sO, ss*, ss*, ss}", "version", DN_IMAGES_VERSION,
				  "image", json_object_get(named, "image"), "name",
				  json_object_get(named, "name"), "upper", holder->upper, "service",
				  holder->service, "user", holder->user));
	if (status)
		return holds_failed(status, "", error);
	status = image_name_read(store, dn_json_text(named, "name"), &again, error);
	if (!status && !json_equal(again, named))
		status = dn_fail(error, -EAGAIN, "the image '%s' keeps being replaced; try again",
				 dn_json_text(named, "name"));
	if (status)
		DN_CALL(held->dir.layer, unlink, held->dir.node, entry.text);
	else
		held_drop(held);
	return status;
}

static int hold_try(const struct dn_image_store *store, const char *name,
		    const struct dn_image_holder *holder, json_t **image, struct dn_error *error)
{
	HELD(held, store);
	json_auto_t *note = NULL;
	int status = note_choose(store, name, holder, &held, &note, error);

	if (!status && note != held.note && !held.binding)
		status = hold_take(store, holder, &held, note, error);
	return status ? status : image_describe(store, note, image, error);
}

int dn_image_store_hold(const struct dn_image_store *store, const char *name,
			const struct dn_image_holder *holder, json_t **image,
			struct dn_error *error)
{
	int status, tries = 0;

	do
		status = hold_try(store, name, holder, image, error);
	while (status == -EAGAIN && ++tries < TRIES_MAX);
	return status;
}

int dn_image_store_release(const struct dn_image_store *store, const struct dn_image_holder *holder,
			   struct dn_error *error)
{
	HELD(held, store);
	int status = held_read(store, holder, &held, error);

	if (status || held.binding)
		return status;
	status = held_drop(&held);
	return status ? holds_failed(status, "", error) : 0;
}

static bool is_hold_name(const char *name)
{
	return dn_digits_lead(name, KEY_DIGITS) && name[KEY_DIGITS] == '.' &&
	       dn_digits_lead(name + KEY_DIGITS + 1, KEY_DIGITS) && !name[2 * KEY_DIGITS + 1];
}

int dn_image_store_break_hold(const struct dn_image_store *store, const char *hold,
			      struct dn_error *error)
{
	UNION_REF(dir, store->home);
	int status = is_hold_name(hold) ? image_dir_open(&dir, "", HOLDS_PATH, false) : -ENOENT;

	if (!status)
		status = DN_CALL(dir.layer, unlink, dir.node, hold);
	if (status == -ENOENT)
		return dn_fail(error, status,
			       "the backend of pool '%s' has no hold '%.80s'; `danaus image prune "
			       "%s` lists those that keep a removed image",
			       store->pool, hold, store->pool);
	return status ? holds_failed(status, "", error) : 0;
}

/* Returns 1, 0 or -errno. Of an upper layer in another service's backend, we cannot tell. */
static int has_lapsed(const struct dn_image_store *store, const char *top, const json_t *note)
{
	UNION_REF(upper, store->home);
	const char *path = dn_json_text(note, "service") ? NULL : dn_json_text(note, "upper");
	int status = path ? image_dir_open(&upper, top, path, false) : 0;

	return status == -ENOENT || status == -ENOTDIR ? 1 : status;
}

static int hold_gather(const struct dn_image_store *store, const char *top,
		       const struct union_ref *dir, const char *name, json_t *holds)
{
	json_auto_t *note = NULL;
	int status = hold_read(dir, name, &note);

	if (!status)
		status = has_lapsed(store, top, note);
	if (status > 0 && !*top)
		DN_CALL(dir->layer, unlink, dir->node, name);
	if (status)
		return status > 0 || status == -ENOENT ? 0 : status;
	return json_object_set_new(note, "hold", json_string(name)) ||
			       json_array_append(holds, note)
		       ? -ENOMEM
		       : 0;
}

int image_holds_gather(const struct dn_image_store *store, const char *top, json_t *holds,
		       struct dn_error *error)
{
	union_autolisting struct union_listing listing = {0};
	UNION_REF(dir, store->home);
	int status = image_dir_open(&dir, top, HOLDS_PATH, false);

	if (status == -ENOENT)
		return 0;
	if (!status)
		status = union_listing_read(&listing, dir.layer, dir.node);
	UNION_EACH(entry, &listing) {
		if (!status && is_hold_name(entry->name))
			status = hold_gather(store, top, &dir, entry->name, holds);
	}
	return status ? holds_failed(status, top, error) : 0;
}
