#include "service/snapshots.h"

#include <errno.h>
#include <string.h>

#include "libservices/path.h"

static int number_at(struct dn_layer *backend, const char *path, uint64_t *ino)
{
	struct dn_node *dir;
	struct dn_attr attr;
	int status = dn_path_open_dir(backend, path, false, &dir, &attr);

	if (status < 0)
		return status;
	DN_CALL(backend, put, dir);
	*ino = attr.ino;
	return 0;
}

/* The path of the snapshot that path lies in, or "". */
static struct dn_pathname snapshot_of(const char *path)
{
	return dn_pathname("%.*s", (int)dn_path_snapshot_length(path), path);
}

static int path_pin(struct dn_service *service, const char *fs_name, const char *path, json_t *pins,
		    struct dn_error *error)
{
	struct dn_pathname snapshot = snapshot_of(path);
	struct dn_fs *fs;
	uint64_t ino;

	if (!*snapshot.text)
		return 0;

	int status = dn_fs_get(service, fs_name, &fs, error);

	if (status < 0)
		return status;
	if (fs->config.backend.ceph && !number_at(fs->backend, snapshot.text, &ino) &&
	    json_object_set_new(pins, snapshot.text, json_integer((json_int_t)ino)) < 0)
		status = dn_fail(error, -ENOMEM, "out of memory");
	dn_fs_put(service, fs);
	return status;
}

int dn_snapshots_pin(struct dn_service *service, const struct dn_tree *tree, json_t *request,
		     struct dn_error *error)
{
	json_auto_t *pins = json_object();
	int status = 0;

	if (tree->snapshots)
		return 0;
	if (tree->path && tree->consistency == DN_IMMUTABLE)
		status = path_pin(service, dn_tree_service(tree), tree->path, pins, error);
	for (size_t i = 0; !status && i < tree->lower_count; i++)
		status = path_pin(service, dn_tree_lower_service(tree), tree->lowers[i], pins,
				  error);
	if (!status && json_object_size(pins) && json_object_set(request, "snapshots", pins) < 0)
		return dn_fail(error, -ENOMEM, "out of memory");
	return status;
}

static int name_gather(void *names, const char *name, uint64_t ino, uint32_t type)
{
	(void)ino;
	(void)type;
	return json_array_append_new(names, json_string_nocheck(name)) < 0 ? -ENOMEM : 0;
}

/* Replaces the last name in snapshot with that of its sibling that has this number. */
static int sibling_find(struct dn_layer *backend, struct dn_pathname *snapshot, uint64_t wanted)
{
	struct dn_pathname above = *snapshot;
	json_auto_t *names = json_array();
	struct dn_node *dir;
	struct dn_attr attr;

	*strrchr(above.text, '/') = '\0';

	int status = dn_path_open_dir(backend, above.text, false, &dir, &attr);

	if (status < 0)
		return status;
	status = DN_CALL(backend, list, dir, name_gather, names);
	DN_CALL(backend, put, dir);
	for (size_t i = 0; !status && i < json_array_size(names); i++) {
		uint64_t ino;

		*snapshot = dn_pathname("%s/%s", above.text,
					json_string_value(json_array_get(names, i)));
		if (!number_at(backend, snapshot->text, &ino) && ino == wanted)
			return 0;
	}
	return status ?: -ENOENT;
}

int dn_snapshots_locate(const struct dn_fs *fs, const struct dn_tree *tree, const char *path,
			struct dn_pathname *now, struct dn_error *error)
{
	struct dn_pathname pinned = snapshot_of(path), snapshot = pinned;
	uint64_t ino, wanted = json_integer_value(json_object_get(tree->snapshots, pinned.text));
	int status = 0;

	if (wanted && (number_at(fs->backend, pinned.text, &ino) < 0 || ino != wanted))
		status = sibling_find(fs->backend, &snapshot, wanted);
	if (status == -ENOENT)
		return dn_fail(error, -ESTALE,
			       "the snapshot that was mounted as %s has been deleted; unmount, and "
			       "mount another",
			       pinned.text);
	if (status < 0)
		return dn_fail(error, status,
			       "cannot look for the snapshot %s: %s; check the backend",
			       pinned.text, strerror(-status));
	*now = dn_pathname("%s%s", snapshot.text, path + strlen(pinned.text));
	return 0;
}
