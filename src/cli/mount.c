/* danaus mount and umount. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "cli/configured.h"
#include "cli/report.h"
#include "cli/terms.h"
#include "cli/tree.h"
#include "engine/engine.h"
#include "engine/parked.h"
#include "engine/units.h"
#include "engine/wait.h"
#include "image/client.h"
#include "image/format.h"
#include "libservices/path.h"

enum {
	MOUNT_PATH,
	MOUNT_CONSISTENCY,
	MOUNT_LOWER,
	MOUNT_IMAGE,
	MOUNT_UPPER,
	MOUNT_SERVICE,
	MOUNT_LOWER_SERVICE,
	MOUNT_READ_ONLY,
	MOUNT_NO_FUSE,
	MOUNT_TAKE_OVER,
	MOUNT_TERMS,
	MOUNT_JSON = MOUNT_TERMS + DN_TERMS_OPTION_COUNT,
};

const char *dn_tree_take_path(const struct dn_arguments *arguments, const char *path, size_t length,
			      json_t *strings)
{
	struct dn_pathname given = dn_pathname("%.*s", (int)length, path), normal;

	if (!*given.text || dn_path_normalize(given.text, normal.text, sizeof(normal.text)) < 0 ||
	    json_array_append_new(strings, json_string(normal.text)) < 0) {
		dn_command_misused(
			arguments,
			"bad path '%.*s'; write it from the backend's root, without '..', "
			"in under %d bytes and with no name over %d",
			length < 200 ? (int)length : 200, path, PATH_MAX, NAME_MAX);
		return NULL;
	}
	return json_string_value(json_array_get(strings, json_array_size(strings) - 1));
}

int dn_tree_take_union(const struct dn_arguments *arguments, const char *lowers, const char *upper,
		       struct dn_tree *tree, json_t *strings)
{
	tree->consistency = upper ? DN_EXCLUSIVE : DN_IMMUTABLE;
	if (upper && !(tree->upper = dn_tree_take_path(arguments, upper, strlen(upper), strings)))
		return DN_EXIT_USAGE;
	for (const char *next = lowers;; next++) {
		size_t length = strcspn(next, ":");
		const char *path = dn_tree_take_path(arguments, next, length, strings);

		if (!path)
			return DN_EXIT_USAGE;
		if (tree->lower_count == DN_LOWERS_MAX)
			return dn_command_misused(
				arguments, "too many lower layers; give at most %d", DN_LOWERS_MAX);
		for (size_t i = 0; i < tree->lower_count; i++)
			if (!strcmp(tree->lowers[i], path))
				return dn_command_misused(
					arguments, "the lower layer %s is given twice", path);
		tree->lowers[tree->lower_count++] = path;
		next += length;
		if (!*next)
			return 0;
	}
}

int dn_tree_take_services(const struct dn_arguments *arguments, int option, struct dn_tree *tree)
{
	for (int each = option; each <= option + 1; each++)
		if (arguments->options[each] && !dn_name_valid(arguments->options[each]))
			return dn_command_misused(arguments, DN_BAD_NAME("service"),
						  arguments->options[each], DN_NAME_MAX);
	tree->service = arguments->options[option];
	tree->lower_service = arguments->options[option + 1];
	if (tree->lower_service && !tree->lower_count)
		return dn_command_misused(arguments, "--lower-service needs --lower");
	return 0;
}

static int union_take(const struct dn_arguments *arguments, struct dn_mount_record *record,
		      json_t *strings)
{
	if (arguments->options[MOUNT_PATH])
		return dn_command_misused(
			arguments, "--path is for a plain mount and --lower for a union; give "
				   "one of them");
	if (arguments->options[MOUNT_CONSISTENCY])
		return dn_command_misused(arguments,
					  "a union's lower layers are immutable and its upper one "
					  "exclusive; drop --consistency");
	return dn_tree_take_union(arguments, arguments->options[MOUNT_LOWER],
				  arguments->options[MOUNT_UPPER], &record->tree, strings);
}

/* The lowers are added once the pool is open. */
static int image_take(const struct dn_arguments *arguments, struct dn_mount_record *record,
		      json_t *strings)
{
	const char *const *options = arguments->options;
	const char *upper = options[MOUNT_UPPER];

	for (int option = MOUNT_PATH; option <= MOUNT_LOWER; option++)
		if (options[option])
			return dn_command_misused(arguments,
						  "--image makes a union of its layers; drop --%s",
						  arguments->command->options[option].name);
	if (!dn_image_name_valid(options[MOUNT_IMAGE]))
		return dn_command_misused(arguments, DN_BAD_IMAGE_NAME, options[MOUNT_IMAGE],
					  DN_IMAGE_NAME_MAX);
	record->holds_image = true;
	record->tree.consistency = upper ? DN_EXCLUSIVE : DN_IMMUTABLE;
	if (upper &&
	    !(record->tree.upper = dn_tree_take_path(arguments, upper, strlen(upper), strings)))
		return DN_EXIT_USAGE;
	return 0;
}

static int plain_take(const struct dn_arguments *arguments, struct dn_mount_record *record,
		      json_t *strings)
{
	const char *path = arguments->options[MOUNT_PATH] ? arguments->options[MOUNT_PATH] : "/";
	const char *name = arguments->options[MOUNT_CONSISTENCY];
	int mode = name ? dn_consistency_parse(name) : DN_SHARED;

	if (arguments->options[MOUNT_UPPER])
		return dn_command_misused(
			arguments,
			"--upper needs --lower or --image; for a plain mount, use --path");
	if (mode < 0)
		return dn_command_misused(
			arguments, "bad --consistency '%s'; give shared, exclusive or immutable",
			name);
	record->tree.consistency = (enum dn_consistency)mode;
	record->tree.path = dn_tree_take_path(arguments, path, strlen(path), strings);
	return record->tree.path ? 0 : DN_EXIT_USAGE;
}

/* What both commands begin with. */
static int change_prepare(const struct dn_arguments *arguments, struct dn_pool *pool,
			  struct dn_pathname *point, struct dn_error *error)
{
	int status = dn_pathname_resolve(arguments->operands[1], point);

	if (status < 0)
		return dn_fail(error, status,
			       "cannot use the mount point '%.200s': %s; choose another",
			       arguments->operands[1], strerror(-status));
	if (!dn_store_accepts(point->text))
		return dn_fail(error, -EILSEQ,
			       "the mount point's path must be UTF-8; choose another");
	dn_wait_catch_interrupts();
	status = dn_pool_locate(pool, arguments->operands[0], error);
	if (!status)
		status = dn_pool_lock(pool, LOCK_SH, DN_ANSWER_TIMEOUT_MS, error);
	return status < 0 ? status : dn_pool_load(pool, error);
}

static int record_take(const struct dn_arguments *arguments, struct dn_mount_record *record,
		       json_t *strings)
{
	const char *const *options = arguments->options;

	if (options[MOUNT_JSON])
		return dn_command_misused(arguments,
					  "--json is for listing; drop it, or MOUNTPOINT");
	if (options[MOUNT_IMAGE]   ? image_take(arguments, record, strings)
	    : options[MOUNT_LOWER] ? union_take(arguments, record, strings)
				   : plain_take(arguments, record, strings))
		return DN_EXIT_USAGE;
	if (dn_tree_take_services(arguments, MOUNT_SERVICE, &record->tree) ||
	    dn_terms_take(arguments, MOUNT_TERMS, &record->terms))
		return DN_EXIT_USAGE;
	record->tree.read_only =
		options[MOUNT_READ_ONLY] || record->tree.consistency == DN_IMMUTABLE;
	if (record->terms.sets_quota && record->tree.read_only)
		return dn_command_misused(arguments,
					  "a read-only mount stores nothing; drop --quota");
	if (options[MOUNT_TAKE_OVER] && !dn_tree_exclusive_path(&record->tree))
		return dn_command_misused(
			arguments, "only an --upper or an exclusive --path has a holder; drop "
				   "--take-over");
	return 0;
}

int dn_mount_check(const struct dn_arguments *arguments)
{
	json_auto_t *strings = json_array();

	return record_take(arguments, &(struct dn_mount_record){0}, strings);
}

static int mount_make(const struct dn_arguments *arguments)
{
	const char *const *options = arguments->options;
	struct dn_pathname point;
	struct dn_mount_record record = {.point = point.text, .fuse = !options[MOUNT_NO_FUSE]};
	json_auto_t *strings = json_array();
	dn_pool_auto pool = DN_POOL_INIT;
	dn_image_auto image = {0};
	struct dn_error error;

	if (record_take(arguments, &record, strings))
		return DN_EXIT_USAGE;

	int status = change_prepare(arguments, &pool, &point, &error);

	if (!status && options[MOUNT_TAKE_OVER])
		status = dn_pool_take_over(&pool, &record, &error);
	if (!status && options[MOUNT_IMAGE])
		status = dn_image_put_under(&pool, options[MOUNT_IMAGE], &record.tree, &image,
					    &error);
	if (!status)
		status = dn_pool_mount(&pool, &record, &error);
	return dn_command_finish(status, &error);
}

static int mounts_list(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	json_auto_t *report = NULL;
	struct dn_error error;

	for (int option = 0; option < MOUNT_JSON; option++)
		if (arguments->options[option])
			return dn_command_misused(arguments, "--%s needs a MOUNTPOINT",
						  arguments->command->options[option].name);

	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	if (!status)
		status = dn_channel_status(&pool, DN_ANSWER_TIMEOUT_MS, &report, &error);
	if (status < 0)
		return dn_command_finish(status, &error);

	json_t *mounts = json_object_get(report, "mounts"), *mount;
	size_t index;

	/* Figures are for `status`. */
	json_array_foreach(mounts, index, mount)
		json_object_del(mount, "cache");
	return arguments->options[MOUNT_JSON] ? dn_report_json(mounts) : dn_report_mounts(mounts);
}

static int mount_run(const struct dn_arguments *arguments)
{
	return arguments->operand_count == 1 ? mounts_list(arguments) : mount_make(arguments);
}

const struct dn_command dn_command_mount = {
	.name = "mount",
	.operands = "POOL [MOUNTPOINT]",
	.summary = "Mount a directory of the backend, or a union of several; or list the mounts",
	.details =
		"P is a path inside the pool's backend. A missing --path or --upper is created.\n"
		"MODE is shared (others use the directory too), exclusive (only this mount does,\n"
		"so everything is cached) or immutable (nobody changes it).",
	.operands_min = 1,
	.operands_max = 2,
	.options =
		{
			[MOUNT_PATH] = {"path", "P", "the directory of a plain mount (default: /)"},
			[MOUNT_CONSISTENCY] = {"consistency", "MODE",
					       "of a plain mount (default: shared)"},
			[MOUNT_LOWER] = {"lower", "P[:P...]",
					 "a union's unchanging layers, top first"},
			[MOUNT_IMAGE] = {"image", "NAME", "or the layers of an image"},
			[MOUNT_UPPER] = {"upper", "P",
					 "where a union's changes go; else it is read-only"},
			DN_TREE_SERVICE_OPTIONS(MOUNT_SERVICE),
			[MOUNT_READ_ONLY] = {"read-only", NULL, "refuse every change"},
			[MOUNT_NO_FUSE] = {"no-fuse", NULL,
					   "no kernel mount: only linked programs see it"},
			[MOUNT_TAKE_OVER] = {"take-over", NULL,
					     "cut off the pool that holds the tree, if any"},
			DN_TERMS_OPTIONS(MOUNT_TERMS),
			[MOUNT_JSON] = {"json", NULL, "print the list as JSON"},
		},
	.run = mount_run,
};

enum {
	UMOUNT_FORCE
};

static int umount_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	dn_channel_auto channel = DN_CHANNEL_INIT(&pool);
	struct dn_pathname point;
	struct dn_error error;
	int status = change_prepare(arguments, &pool, &point, &error);

	if (status < 0)
		return dn_command_finish(status, &error);
	status = dn_pool_unmount(&channel, point.text, arguments->options[UMOUNT_FORCE], &error);
	if ((!status || status == -ENXIO || status == -ESRCH) &&
	    dn_parked_forget(&pool, point.text))
		status = 0;
	return dn_command_finish(status, &error);
}

const struct dn_command dn_command_umount = {
	.name = "umount",
	.operands = "POOL MOUNTPOINT",
	.summary = "Unmount, and wait until the data is durable",
	.operands_min = 2,
	.operands_max = 2,
	.options =
		{
			[UMOUNT_FORCE] = {"force", NULL,
					  "even if it is in use, or cannot be written back"},
		},
	.run = umount_run,
};
