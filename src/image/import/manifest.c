/* Finding an image's configuration and layers, in an OCI layout or what `docker save` writes. */
#include <stdio.h>
#include <sys/utsname.h>

#include "common/text.h"
#include "common/util.h"
#include "image/import/import.h"

#define INDEX_DEPTH_MAX 4

struct reader {
	const struct bundle *bundle;
	const struct choice *choice;
	struct image *image;
	struct dn_error *error;
};

/* How one format describes the images that it offers. */
struct offers {
	const json_t *items;
	/* Returns an item's index'th name, or NULL. */
	const char *(*name)(const json_t *item, size_t index);
};

static int malformed(struct reader *reader, const char *why)
{
	return dn_fail(reader->error, -EBADMSG, "%s is no usable image: %s",
		       reader->bundle->whole.label, why);
}

const char *manifest_architecture(void)
{
	static struct utsname host;

	uname(&host);
	return !strcmp(host.machine, "x86_64")	  ? "amd64"
	       : !strcmp(host.machine, "aarch64") ? "arm64"
						  : host.machine;
}

static bool suits_host(const json_t *item)
{
	const json_t *platform = json_object_get(item, "platform");
	const char *os = dn_json_text(platform, "os"),
		   *architecture = dn_json_text(platform, "architecture");

	return (!os || !strcmp(os, "linux")) &&
	       (!architecture || !strcmp(architecture, manifest_architecture()));
}

static bool is_called(const struct offers *offers, const json_t *item, const char *wanted)
{
	const char *name;

	for (size_t i = 0; (name = offers->name(item, i)); i++)
		if (!strcmp(name, wanted))
			return true;
	return false;
}

/* Counts the items for this machine that have this name, or any if it is NULL. */
static size_t offers_match(const struct offers *offers, const char *name, const json_t **first)
{
	const json_t *item;
	size_t index, count = 0;

	json_array_foreach(offers->items, index, item)
		if (suits_host(item) && (!name || is_called(offers, item, name)) && !count++)
			*first = item;
	return count;
}

static int offers_explain(struct reader *reader, const struct offers *offers)
{
	const char *ref = reader->choice->ref;
	char names[400] = "";
	const json_t *item;
	size_t index;

	json_array_foreach(offers->items, index, item) {
		size_t used = strlen(names);

		if (offers->name(item, 0))
			snprintf(names + used, sizeof(names) - used, " %s", offers->name(item, 0));
	}
	return dn_fail(reader->error, -ENOENT, "%s has %s%s; %s%s", reader->bundle->whole.label,
		       ref ? "no image called " : "several images", ref ? ref : "",
		       *names ? "give --ref one of:" : "none has a name", names);
}

static int offers_choose(struct reader *reader, const struct offers *offers, bool by_name,
			 const json_t **chosen)
{
	const struct choice *choice = reader->choice;
	size_t count = offers_match(offers, NULL, chosen);
	bool unnamed = count && !offers->name(*chosen, 0) && json_object_get(*chosen, "platform");

	if (!count)
		return dn_fail(reader->error, -ENOENT, "%s has no image for linux/%s",
			       reader->bundle->whole.label, manifest_architecture());
	if (!by_name || (!choice->ref && (count == 1 || unnamed)) ||
	    offers_match(offers, choice->ref ? choice->ref : choice->name, chosen))
		return 0;
	return offers_explain(reader, offers);
}

/* blob has been opened. */
static int layer_add(struct reader *reader, const struct blob *blob, size_t index)
{
	const json_t *rootfs = json_object_get(reader->image->config, "rootfs");
	const json_t *diff_id = json_array_get(json_object_get(rootfs, "diff_ids"), index);
	struct layer layer = {.blob = *blob};

	if (!dn_digest_parse(json_string_value(diff_id), &layer.diff_id))
		return malformed(reader, "its configuration lacks a layer's SHA-256 digest");
	snprintf(layer.blob.label, sizeof(layer.blob.label), "layer %zu of %.90s", index + 1,
		 reader->bundle->whole.label);
	return image_add_layer(reader->image, &layer, reader->error);
}

static int config_read(struct reader *reader, const char *file, const json_t *layers)
{
	struct image *image = reader->image;
	int status = bundle_json(reader->bundle, file, &image->id, &image->config, reader->error);
	const json_t *rootfs = json_object_get(image->config, "rootfs");

	if (status)
		return status;
	if (!json_array_size(layers))
		return malformed(reader, "it has no layer");
	if (json_array_size(json_object_get(rootfs, "diff_ids")) != json_array_size(layers))
		return malformed(reader, "its configuration and its manifest list other layers");
	return 0;
}

static const char *oci_name(const json_t *item, size_t index)
{
	const json_t *notes = json_object_get(item, "annotations");
	const char *tag = dn_json_text(notes, "org.opencontainers.image.ref.name");
	const char *full = dn_json_text(notes, "io.containerd.image.name");

	if (index)
		return index == 1 && full ? tag : NULL;
	return full ? full : tag;
}

static int descriptor_parse(struct reader *reader, const json_t *descriptor,
			    struct dn_digest *digest, struct dn_pathname *file)
{
	if (!dn_digest_parse(dn_json_text(descriptor, "digest"), digest))
		return malformed(reader, "it names a blob without a SHA-256 digest");
	*file = dn_pathname("blobs/sha256/%s", digest->hex);
	return 0;
}

static int oci_layer_read(struct reader *reader, const json_t *descriptor, size_t index)
{
	json_int_t size = json_integer_value(json_object_get(descriptor, "size"));
	struct dn_pathname file;
	struct dn_digest digest;
	struct blob blob;
	int status;

	if ((status = descriptor_parse(reader, descriptor, &digest, &file)) ||
	    (status = bundle_open(reader->bundle, file.text, &blob, reader->error)))
		return status;
	if (size > (json_int_t)blob.size)
		return dn_fail(reader->error, -EBADMSG,
			       "layer %zu of %s is truncated: it has %llu of %lld bytes; get the "
			       "image again",
			       index + 1, reader->bundle->whole.label,
			       (unsigned long long)blob.size, (long long)size);
	blob.digest = digest;
	return layer_add(reader, &blob, index);
}

static int oci_manifest_read(struct reader *reader, const json_t *manifest)
{
	const json_t *layers = json_object_get(manifest, "layers"), *layer;
	struct dn_pathname file;
	size_t index;
	int status = descriptor_parse(reader, json_object_get(manifest, "config"),
				      &reader->image->id, &file);

	if (!status)
		status = config_read(reader, file.text, layers);
	json_array_foreach(layers, index, layer)
		if (!status)
			status = oci_layer_read(reader, layer, index);
	return status;
}

static int oci_index_read(struct reader *reader, const json_t *index, int depth)
{
	const struct offers offers = {json_object_get(index, "manifests"), oci_name};
	const json_t *chosen = NULL;
	json_auto_t *next = NULL;
	struct dn_pathname file;
	struct dn_digest digest;
	int status;

	if (depth == INDEX_DEPTH_MAX)
		return malformed(reader, "its indexes are nested too deeply");
	if ((status = offers_choose(reader, &offers, !depth, &chosen)) ||
	    (status = descriptor_parse(reader, chosen, &digest, &file)) ||
	    (status = bundle_json(reader->bundle, file.text, &digest, &next, reader->error)))
		return status;
	return json_object_get(next, "manifests") ? oci_index_read(reader, next, depth + 1)
						  : oci_manifest_read(reader, next);
}

static const char *docker_name(const json_t *item, size_t index)
{
	return json_string_value(json_array_get(json_object_get(item, "RepoTags"), index));
}

/* The configuration's digest is in its file's name. */
static void docker_digest_take(const char *file, struct dn_digest *digest)
{
	for (const char *at = file; *at; at++)
		if ((at == file || strchr("/:", at[-1])) && dn_digits_lead(at, DN_DIGEST_DIGITS))
			snprintf(digest->hex, sizeof(digest->hex), "%.64s", at);
}

static int docker_read(struct reader *reader, const json_t *manifest)
{
	const struct offers offers = {manifest, docker_name};
	const json_t *chosen = NULL, *layer;
	size_t index;
	int status = offers_choose(reader, &offers, true, &chosen);
	const json_t *layers = json_object_get(chosen, "Layers");
	const char *config = dn_json_text(chosen, "Config");

	if (status)
		return status;
	if (!config)
		return malformed(reader, "its manifest.json names no configuration");
	docker_digest_take(config, &reader->image->id);
	status = config_read(reader, config, layers);
	json_array_foreach(layers, index, layer) {
		struct blob blob;

		if (!status)
			status = bundle_open(reader->bundle, json_string_value(layer) ?: "", &blob,
					     reader->error);
		if (!status)
			status = layer_add(reader, &blob, index);
	}
	return status;
}

int manifest_read(const struct bundle *bundle, const struct choice *choice, struct image *image,
		  struct dn_error *error)
{
	struct reader reader = {bundle, choice, image, error};
	json_auto_t *manifest = NULL, *index = NULL;
	/* A root may have a manifest.json of its own. Docker's comes first, as the OCI index that
	 * it writes too lists platforms that it did not save. */
	int status =
		bundle_json(bundle, "manifest.json", &(struct dn_digest){""}, &manifest, error);

	if (json_object_get(json_array_get(manifest, 0), "Layers"))
		return docker_read(&reader, manifest);
	if (bundle_has(bundle, "oci-layout")) {
		status = bundle_json(bundle, "index.json", &(struct dn_digest){""}, &index, error);
		return status ? status : oci_index_read(&reader, index, 0);
	}
	if (json_object_get(manifest, "schemaVersion") || bundle_has(bundle, "repositories"))
		return status ? status
			      : malformed(&reader,
					  "convert it with `skopeo copy` to an OCI layout");
	return 1;
}
