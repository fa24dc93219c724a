#include "service/images.h"

#include <string.h>
#include <sys/utsname.h>

#include "common/cleanup.h"
#include "common/log.h"
#include "common/table.h"
#include "engine/events.h"
#include "engine/parked.h"
#include "image/store/store.h"
#include "libservices/path.h"
#include "service/fs.h"

/* The pool's store, and whom a request is about. It keeps their services until it is closed. */
struct access {
	struct dn_service *service;
	struct dn_fs *home, *images, *uppers;
	struct dn_image_store store;
	struct dn_image_holder holder;
	struct dn_error user; /* the holder's */
};

static void access_close(struct access *access)
{
	struct dn_fs *const kept[] = {access->home, access->images, access->uppers};

	for (size_t i = 0; i < 3; i++)
		if (kept[i])
			dn_fs_put(access->service, kept[i]);
}

#define ACCESS(name, of)                                                                           \
	struct access name __attribute__((cleanup(access_close))) = {.service = (of)}

/* Should two hosts share a name and a pool's, the worst is that one ends the other's import. */
static uint64_t pool_id(const struct dn_pool *pool)
{
	struct utsname host;

	uname(&host);
	return dn_hash_name(dn_hash_name(0, host.nodename), dn_pool_state_file(pool, "").text);
}

static int access_open(struct access *access, struct dn_error *error)
{
	struct dn_service *service = access->service;
	const char *images = dn_pool_images_service(&service->pool);
	int status;

	if ((status = dn_fs_get(service, NULL, &access->home, error)) ||
	    (status = dn_fs_get(service, images, &access->images, error)))
		return status;
	access->store = (struct dn_image_store){
		.layer = access->images->backend,
		.shared = images != NULL,
		.home = access->home->backend,
		.pool = service->pool.name,
		.pool_id = pool_id(&service->pool),
		.run_id = (uint64_t)service->restarts << 32 | (uint32_t)getpid(),
	};
	return 0;
}

/* Opens it for the holder of upper, which may be NULL, in the service of that name. */
static int access_open_for(struct access *access, const char *upper, const char *service,
			   struct dn_error *error)
{
	int status = access_open(access, error);

	if (status || (status = dn_fs_get(access->service, service, &access->uppers, error)))
		return status;
	access->holder = (struct dn_image_holder){
		.upper = upper,
		.upper_layer = access->uppers->backend,
		.service = upper && access->uppers != access->home ? service : NULL,
		.user = access->user.text,
	};
	return 0;
}

static void user_describe(struct access *access, const char *what, const char *which)
{
	struct utsname host;

	uname(&host);
	dn_error_set(&access->user, "%.100s%.300s, of pool '%s' on %s", what, which,
		     access->store.pool, host.nodename);
	dn_store_make_acceptable(access->user.text);
}

static const char *argument(const struct dn_control_call *call, const char *key)
{
	return json_string_value(json_object_get(call->request, key));
}

static const char *layer_path(const json_t *image, size_t from_top)
{
	const json_t *layers = json_object_get(image, "layers");

	return json_string_value(json_object_get(
		json_array_get(layers, json_array_size(layers) - 1 - from_top), "path"));
}

/* Adds the union of its layers to the description that is the call's result. */
static int tree_add(struct dn_control_call *call)
{
	struct dn_tree tree = {
		.lower_service = dn_pool_images_service(&call->service->pool) ?: DN_FS_DEFAULT,
		.image = json_string_value(json_object_get(call->result, "name")),
		.read_only = true,
		.consistency = DN_IMMUTABLE,
		.lower_count = json_array_size(json_object_get(call->result, "layers")),
	};

	if (tree.lower_count > DN_LOWERS_MAX)
		return dn_fail(&call->error, -E2BIG, "the image has more than %d layers",
			       DN_LOWERS_MAX);
	for (size_t i = 0; i < tree.lower_count; i++)
		tree.lowers[i] = layer_path(call->result, i);
	return json_object_set_new(call->result, "tree", dn_tree_to_json(&tree)) < 0
		       ? dn_fail(&call->error, -ENOMEM, "out of memory")
		       : 0;
}

int dn_request_image_find(struct dn_control_call *call)
{
	const char *name = argument(call, "name"), *upper = argument(call, "upper");
	ACCESS(access, call->service);
	int status = name || upper ? access_open_for(&access, upper, argument(call, "service"),
						     &call->error)
				   : dn_control_malformed(call);

	if (!status)
		status = dn_image_store_find(&access.store, name, upper ? &access.holder : NULL,
					     &call->result, &call->error);
	return status ? status : tree_add(call);
}

int dn_request_image_list(struct dn_control_call *call)
{
	ACCESS(access, call->service);
	int status = access_open(&access, &call->error);

	return status ? status : dn_image_store_list(&access.store, &call->result, &call->error);
}

/* Only once the name is known to be good, so that a mistake leaves no directory. */
static int upper_prepare(struct access *access, const char *name, struct dn_error *error)
{
	struct dn_layer *layer = access->holder.upper_layer;
	json_auto_t *image = NULL;
	struct dn_node *upper;
	struct dn_attr attr;
	int status = dn_path_open_dir(layer, access->holder.upper, false, &upper, &attr);

	if (status == -ENOENT && name) {
		if ((status = dn_image_store_find(&access->store, name, NULL, &image, error)))
			return status;
		status = dn_path_open_dir(layer, access->holder.upper, true, &upper, &attr);
	}
	if (status)
		return dn_fail(error, status,
			       "cannot use the upper layer %s: %s; check the backend",
			       access->holder.upper, strerror(-status));
	DN_CALL(layer, put, upper);
	return 0;
}

int dn_request_image_hold(struct dn_control_call *call)
{
	const char *name = argument(call, "name"), *upper = argument(call, "upper");
	const char *user = argument(call, "user");
	ACCESS(access, call->service);
	int status = upper && user ? access_open_for(&access, upper, NULL, &call->error)
				   : dn_control_malformed(call);

	if (status || (status = upper_prepare(&access, name, &call->error)))
		return status;
	user_describe(&access, "", user);
	status = dn_image_store_hold(&access.store, name, &access.holder, &call->result,
				     &call->error);
	return status ? status : tree_add(call);
}

int dn_request_image_release(struct dn_control_call *call)
{
	const char *upper = argument(call, "upper");
	ACCESS(access, call->service);
	int status = upper ? access_open_for(&access, upper, NULL, &call->error)
			   : dn_control_malformed(call);

	/* The layer has been deleted. One that is there again is a namesake's, and was made before
	 * its hold was. */
	access.holder.binds_empty = true;
	return status ? status
		      : dn_image_store_release(&access.store, &access.holder, &call->error);
}

int dn_request_image_import(struct dn_control_call *call)
{
	ACCESS(access, call->service);
	json_auto_t *report = NULL;
	struct dn_error why;
	size_t added;
	int status = call->fd < 0 ? dn_control_malformed(call) : access_open(&access, &call->error);

	if (status || (status = dn_image_store_import(&access.store, call->request, call->fd,
						      &added, &call->error)))
		return status;
	dn_event(&call->service->pool, "image-import", "imported %s, with %zu new layers",
		 argument(call, "name"), added);
	/* The name may have been another image's. */
	if (dn_image_store_collect(&access.store, NULL, &report, &why))
		dn_log("%s", why.text);
	return 0;
}

static bool tenants_valid(const json_t *tenants)
{
	const json_t *path;
	size_t index;

	json_array_foreach(tenants, index, path)
		if (!json_is_string(path) || *json_string_value(path) != '/')
			return false;
	return !tenants || json_is_array(tenants);
}

/* Both take tenants; name is the image to remove first, or hold the hold. */
static int collect_after(struct dn_control_call *call, const char *name, const char *hold)
{
	const json_t *tenants = json_object_get(call->request, "tenants");
	ACCESS(access, call->service);
	int status = tenants_valid(tenants) ? access_open(&access, &call->error)
					    : dn_control_malformed(call);

	if (!status)
		status = dn_image_store_check_tenants(&access.store, tenants, &call->error);
	if (!status && name && !(status = dn_image_store_unname(&access.store, name, &call->error)))
		dn_event(&call->service->pool, "image-remove", "removed %s", name);
	if (!status && hold)
		status = dn_image_store_break_hold(&access.store, hold, &call->error);
	if (status)
		return status;
	status = dn_image_store_collect(&access.store, tenants, &call->result, &call->error);
	dn_cache_forget_deleted(access.images->cache);
	return status;
}

int dn_request_image_remove(struct dn_control_call *call)
{
	const char *name = argument(call, "name");

	return name ? collect_after(call, name, NULL) : dn_control_malformed(call);
}

int dn_request_image_prune(struct dn_control_call *call)
{
	return collect_after(call, NULL, argument(call, "hold"));
}

static int access_open_mount(struct access *access, const struct dn_mount_record *record,
			     struct dn_error *error)
{
	const struct dn_tree *tree = &record->tree;
	int status = access_open_for(access, tree->upper, tree->service, error);

	if (status)
		return status;
	access->holder.point = record->point;
	user_describe(access, tree->upper ? "the upper layer " : "the mount ",
		      tree->upper ? tree->upper : record->point);
	return 0;
}

static bool has_layers(const json_t *image, const struct dn_tree *tree)
{
	if (json_array_size(json_object_get(image, "layers")) != tree->lower_count)
		return false;
	for (size_t i = 0; i < tree->lower_count; i++)
		if (strcmp(layer_path(image, i), tree->lowers[i]))
			return false;
	return true;
}

int dn_images_mount_hold(struct dn_service *service, const struct dn_mount_record *record,
			 struct dn_error *error)
{
	const struct dn_tree *tree = &record->tree;
	json_auto_t *before = NULL, *image = NULL;
	ACCESS(access, service);
	int status;

	if (!record->holds_image)
		return 0;
	if ((status = access_open_mount(&access, record, error)))
		return status;
	/* A pool that starts again finds its mounts' holds, whatever has become of the names. */
	if (!tree->upper &&
	    !dn_image_store_find(&access.store, NULL, &access.holder, &before, NULL) &&
	    has_layers(before, tree))
		return 0;
	status = dn_image_store_hold(&access.store, tree->image, &access.holder, &image, error);
	if (!status && !has_layers(image, tree))
		return dn_fail(error, -ESTALE, "the image '%s' has been replaced; mount it again",
			       tree->image);
	return status;
}

static bool is_parked(const struct dn_pool *pool, const char *point)
{
	json_auto_t *parked = dn_records_list(pool, DN_POOL_PARKED);
	const json_t *record;
	size_t index;

	json_array_foreach(parked, index, record)
		if (!strcmp(dn_record_point(record), point))
			return true;
	return false;
}

void dn_images_mount_release(struct dn_service *service, const struct dn_mount_record *record)
{
	ACCESS(access, service);
	struct dn_error error;

	if (!record->holds_image || is_parked(&service->pool, record->point))
		return;
	if (access_open_mount(&access, record, &error) ||
	    dn_image_store_release(&access.store, &access.holder, &error))
		dn_log("cannot release the image of %s: %s", record->point, error.text);
}
