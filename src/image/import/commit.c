/* An upper layer, flattened, on top of the image that it was made over. */
#include <stdio.h>
#include <time.h>

#include "engine/channel.h"
#include "engine/wait.h"
#include "image/client.h"
#include "image/import/import.h"

static int upper_flatten(const struct dn_pool *pool, const struct dn_tree *tree, struct blob *blob,
			 struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	json_auto_t *report = NULL;
	const json_t *path;
	size_t index;
	int status = spool_create(blob, error);

	channel.timeout_ms = DN_FOR_EVER;
	if (!status)
		status = dn_channel_call(&channel, "flatten", dn_tree_to_json(tree), blob->fd,
					 &report, error);
	if (status == -EBUSY)
		return dn_fail(error, status,
			       "the upper layer %s is in use; stop its container, or unmount it",
			       tree->upper);
	json_array_foreach(json_object_get(report, "skipped_sockets"), index, path)
		fprintf(stderr, "danaus: left out the socket %s, which no layer can hold\n",
			json_string_value(path));
	return status ? status : spool_measure(blob, error);
}

static void history_note(json_t *config)
{
	time_t now = time(NULL);
	char created[32];

	strftime(created, sizeof(created), "%FT%TZ", gmtime(&now));
	json_object_set_new(config, "created", json_string(created));
	json_array_append_new(
		json_object_get(config, "history"),
		json_pack("{ss, ss}", "created", created, "created_by", "danaus image commit"));
}

int commit_open(const struct dn_pool *pool, const char *upper, struct image *image,
		struct dn_error *error)
{
	struct dn_tree tree = {.upper = upper, .consistency = DN_EXCLUSIVE};
	dn_image_auto base = {0};
	struct layer top = {.blob.label = "the new layer"};
	const json_t *layer;
	size_t index;
	int status = dn_image_put_under(pool, NULL, &tree, &base, error);

	if (status)
		return status;
	json_array_foreach(json_object_get(base.storage, "layers"), index, layer) {
		struct layer stored = {.blob.fd = -1};

		dn_digest_parse(json_string_value(json_object_get(layer, "digest")),
				&stored.diff_id);
		if (!status)
			status = image_add_layer(image, &stored, error);
	}
	image->config = json_incref(json_object_get(base.storage, "config"));
	history_note(image->config);
	if (!status)
		status = upper_flatten(pool, &tree, &top.blob, error);
	return status ? status : image_extend(image, &top, error);
}
