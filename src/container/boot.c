/* The root and the volumes are mounted in a namespace that exists only until the runtime has copied
 * it. So the host never has them, no other container's start copies them, and the kernel lets go of
 * them when the container's last process ends, whatever has become of the monitor. */
#include "container/boot.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/namespace.h"
#include "container/bundle.h"
#include "container/cgroups.h"
#include "engine/engine.h"
#include "image/client.h"

/* A new mount may get the device number of one that is still being written back, and wait for it.
 */
#define MOUNT_TRIES 100

static int state_begin(struct dn_container *container, const struct dn_boot *boot,
		       struct dn_error *error)
{
	const struct dn_container_record *record = &boot->record;
	struct dn_container_state *state = &container->state;

	*state = (struct dn_container_state){.phase = DN_PHASE_RUNNING,
					     .runtime = dn_pathname("%s", boot->runtime),
					     .exit_status = -1,
					     .stop_signal = record->stop_signal,
					     .volume_count = (int)json_array_size(record->volumes)};
	snprintf(state->id, sizeof(state->id), "%s", record->id);
	return dn_container_save(container, error);
}

static int dir_make(struct dn_pathname path, struct dn_error *error)
{
	if (mkdir(path.text, 0700) < 0 && errno != EEXIST)
		return dn_fail(error, -errno, "cannot make %s: %m; check $%s", path.text,
			       DN_RUNTIME_VARIABLE);
	return 0;
}

static int tree_mount(const struct dn_container *container, size_t index,
		      const struct dn_tree *tree, struct dn_terms terms, struct dn_error *error)
{
	struct dn_pathname point = dn_bundle_mount_point(container, index);
	const struct dn_mount_record record = {.point = point.text,
					       .tree = *tree,
					       .terms = terms,
					       .container = container->state.id,
					       .fuse = true};
	int tries = 0, status = dir_make(point, error);

	if (status < 0)
		return status;
	do
		status = dn_pool_mount(container->pool, &record, error);
	while (status == -EAGAIN && ++tries < MOUNT_TRIES);
	return status;
}

/* Another pool may have removed the container before we had its upper layer. */
static int record_confirm(const struct dn_container *container, struct dn_error *error)
{
	json_auto_t *json = NULL;
	struct dn_container_record record;
	int status = dn_container_ask(container, "container-get", json_object(),
				      DN_ANSWER_TIMEOUT_MS, &json, error);

	if (!status)
		status = dn_container_record_parse(container->name, json, &record, error);
	if (!status && strcmp(record.id, container->state.id))
		return dn_fail(error, -ESTALE, "container '%s' was replaced meanwhile; try again",
			       container->name);
	return status;
}

static int root_mount(const struct dn_container *container, const struct dn_boot *boot,
		      struct dn_error *error)
{
	struct dn_pathname upper = dn_container_upper(container->name);
	dn_image_auto image = {0};
	int status =
		dn_image_hold(container->pool, boot->fresh ? boot->record.image : NULL, upper.text,
			      dn_pathname("container %s", container->name).text, &image, error);

	if (status < 0)
		return status;
	if (strcmp(image.id, boot->record.image_id))
		return dn_fail(error, -ESTALE, "image '%s' was replaced meanwhile; try again",
			       boot->record.image);
	image.tree.upper = upper.text;
	image.tree.consistency = DN_EXCLUSIVE;
	image.tree.read_only = false;
	status = tree_mount(container, 0, &image.tree, boot->record.terms, error);
	return status < 0 ? status : record_confirm(container, error);
}

static int volumes_mount(const struct dn_container *container,
			 const struct dn_container_record *record, struct dn_error *error)
{
	const struct dn_terms terms = {.weight = record->terms.weight,
				       .rates = record->terms.rates};
	int status = 0;

	for (size_t i = 0; !status && i < json_array_size(record->volumes); i++) {
		struct dn_tree tree;

		dn_volume_tree(dn_container_volume(record, i), &tree);
		status = tree_mount(container, i + 1, &tree, terms, error);
	}
	return status;
}

static int launch_apart(const struct dn_container *container, const struct dn_boot *boot,
			const char *library, struct dn_launched *launched, struct dn_error *error)
{
	int status = root_mount(container, boot, error);

	if (!status)
		status = volumes_mount(container, &boot->record, error);
	if (!status)
		status = dn_bundle_write(container, &boot->record, library, boot->console_size,
					 error);
	if (!status)
		status = dn_runtime_run(container, boot->record.terminal, boot->input, launched,
					error);
	return status;
}

static int launch(const struct dn_container *container, const struct dn_boot *boot,
		  struct dn_launched *launched, struct dn_error *error)
{
	struct dn_namespace_home home;
	struct dn_pathname library = {""};
	/* Once out of a chroot's namespace, the kernel names this program from the host's root. */
	int status =
		boot->record.preload ? dn_places_own_file(DN_PRELOAD_FILE, &library, error) : 0;

	if (status < 0)
		return status;
	status = dn_namespace_enter(&home);
	if (status < 0)
		dn_fail(error, status,
			"cannot make a mount namespace: %s; run as root, with /proc mounted",
			strerror(-status));
	else
		status = launch_apart(container, boot, library.text, launched, error);

	int left = dn_namespace_leave(&home);

	if (left < 0 && !status)
		return dn_fail(error, left, "cannot leave a mount namespace: %s; run as root",
			       strerror(-left));
	return status;
}

int dn_container_boot(struct dn_container *container, const struct dn_boot *boot,
		      struct dn_launched *launched, struct dn_error *error)
{
	int status = state_begin(container, boot, error);

	if (!status)
		status = dir_make(dn_pool_runtime_file(container->pool, DN_POOL_CONTAINERS), error);
	if (!status)
		status = dir_make(dn_container_runtime_file(container, ""), error);
	if (!status)
		status = launch(container, boot, launched, error);
	if (status < 0)
		return status;
	if (!dn_container_cgroups_limited(container)) {
		dn_runtime_delete(container);
		return dn_fail(error, -ENOTSUP,
			       "%s put the container outside the pool's cgroups; use runc",
			       boot->runtime);
	}
	container->state.pid = launched->pid;
	/* Only now, so that a start that fails takes nobody's files with it. */
	container->state.remove_at_exit = boot->record.remove_at_exit;
	return dn_container_save(container, error);
}
