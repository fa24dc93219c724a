#include "image/client.h"

#include <errno.h>
#include <string.h>

#include "engine/channel.h"

/* Every request here may be repeated. */
static int request_send(const struct dn_pool *pool, const char *request, json_t *arguments,
			json_t **result, struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	int status, tries = 0;

	do
		status = dn_channel_call(&channel, request, json_incref(arguments), -1, result,
					 error);
	while (dn_channel_retry(status, &tries));
	json_decref(arguments);
	return status;
}

static int image_ask(const struct dn_pool *pool, const char *request, json_t *arguments,
		     struct dn_image *image, struct dn_error *error)
{
	int status;

	dn_image_close(image);
	status = request_send(pool, request, arguments, &image->storage, error);
	if (status < 0)
		return status;
	if (json_unpack(image->storage, "{ss, ss}", "name", &image->name, "id", &image->id) < 0 ||
	    dn_tree_parse(json_object_get(image->storage, "tree"), &image->tree) < 0)
		return dn_fail(error, -EPROTO, "the service's reply makes no sense; see its log");
	image->config = json_object_get(json_object_get(image->storage, "config"), "config");
	return 0;
}

void dn_image_close(struct dn_image *image)
{
	json_decref(image->storage);
	*image = (struct dn_image){0};
}

int dn_image_find(const struct dn_pool *pool, const char *name, struct dn_image *image,
		  struct dn_error *error)
{
	return image_ask(pool, "image-find", json_pack("{ss}", "name", name), image, error);
}

int dn_image_put_under(const struct dn_pool *pool, const char *name, struct dn_tree *tree,
		       struct dn_image *image, struct dn_error *error)
{
	int status = image_ask(pool, "image-find",
			       json_pack("{ss?, ss?, ss?}", "name", name, "upper", tree->upper,
					 "service", tree->service),
			       image, error);

	if (status < 0)
		return status;
	tree->image = image->tree.image;
	tree->lower_service = image->tree.lower_service;
	tree->lower_count = image->tree.lower_count;
	memcpy(tree->lowers, image->tree.lowers, sizeof(tree->lowers));
	return 0;
}

int dn_image_hold(const struct dn_pool *pool, const char *name, const char *upper, const char *user,
		  struct dn_image *image, struct dn_error *error)
{
	return image_ask(pool, "image-hold",
			 json_pack("{ss?, ss, ss}", "name", name, "upper", upper, "user", user),
			 image, error);
}

int dn_image_release(const struct dn_pool *pool, const char *upper, struct dn_error *error)
{
	return request_send(pool, "image-release", json_pack("{ss}", "upper", upper), NULL, error);
}
