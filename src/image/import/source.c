/* Telling what a source is. Whatever is no image is a root, and becomes one of a single layer. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "image/import/import.h"

/* A layer hides all of a copy of itself, so only the highest counts. */
int image_add_layer(struct image *image, const struct layer *layer, struct dn_error *error)
{
	size_t kept = 0;

	for (size_t i = 0; i < image->layer_count; i++)
		if (strcmp(image->layers[i].diff_id.hex, layer->diff_id.hex))
			image->layers[kept++] = image->layers[i];
	if (kept == DN_LOWERS_MAX)
		return dn_fail(error, -E2BIG,
			       "the image would have more than %d layers; import its root as one",
			       DN_LOWERS_MAX);
	image->layers[kept] = *layer;
	image->layer_count = kept + 1;
	return 0;
}

static int layer_hash(struct layer *layer, struct dn_error *error)
{
	struct stream *stream;
	int status;

	progress_begin("Hashing", layer->blob.size);
	status = stream_open(&layer->blob, &stream, error);
	return status ? status : stream_finish(stream, 0, &layer->diff_id);
}

int image_extend(struct image *image, struct layer *layer, struct dn_error *error)
{
	json_t *diff_ids = json_object_get(json_object_get(image->config, "rootfs"), "diff_ids");
	int status = *layer->diff_id.hex ? 0 : layer_hash(layer, error);
	char *text = NULL;

	if (status)
		return status;
	if (json_array_append_new(diff_ids,
				  json_sprintf(DN_DIGEST_PREFIX "%s", layer->diff_id.hex)) ||
	    !(text = json_dumps(image->config, JSON_COMPACT | JSON_SORT_KEYS)))
		return dn_fail(error, -ENOMEM, "out of memory");
	image->id = digest_of(text, strlen(text));
	free(text);
	return image_add_layer(image, layer, error);
}

static int root_take(struct layer *root, const struct choice *choice, struct image *image,
		     struct dn_error *error)
{
	if (choice->ref)
		return dn_fail(error, -ENOENT, "%s is a root, with no named image; drop --ref",
			       root->blob.label);
	image->config =
		json_pack("{ss, ss, s{}, s{ss, s[]}}", "architecture", manifest_architecture(),
			  "os", "linux", "config", "rootfs", "type", "layers", "diff_ids");
	return image_extend(image, root, error);
}

static int directory_open(struct layer *root, const struct choice *choice, struct image *image,
			  struct dn_error *error)
{
	int status = manifest_read(&(struct bundle){.whole = root->blob}, choice, image, error);

	if (status <= 0)
		return status;
	status = spool_tree(&root->blob, error);
	return status ? status : root_take(root, choice, image, error);
}

static int archive_open(struct layer *root, const struct choice *choice, struct image *image,
			struct dn_error *error)
{
	int status = spool_decompressed(&root->blob, &root->diff_id, error);
	struct bundle bundle = {.whole = root->blob};

	if (!status)
		status = bundle_index(&bundle, error);
	if (!status)
		status = manifest_read(&bundle, choice, image, error);
	json_decref(bundle.members);
	return status <= 0 ? status : root_take(root, choice, image, error);
}

int source_open(const char *path, const struct choice *choice, struct image *image,
		struct dn_error *error)
{
	bool standard = !strcmp(path, "-");
	struct layer root = {.blob.fd = standard ? dup(STDIN_FILENO)
						 : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY)};
	size_t length = strlen(path), room = sizeof(root.blob.label) - 48;
	struct stat about;

	if (root.blob.fd < 0 || fstat(root.blob.fd, &about) < 0)
		return dn_fail(error, -errno,
			       "cannot read %.300s: %m; give an archive, a directory or "
			       "docker://REFERENCE",
			       path);
	snprintf(root.blob.label, sizeof(root.blob.label), "%s%s", length > room ? "..." : "",
		 standard ? "the standard input" : path + (length > room ? length - room : 0));
	if (S_ISDIR(about.st_mode))
		return directory_open(&root, choice, image, error);
	root.blob.size = about.st_size;

	int status = S_ISREG(about.st_mode) ? 0 : spool_pipe(&root.blob, error);

	return status ? status : archive_open(&root, choice, image, error);
}
