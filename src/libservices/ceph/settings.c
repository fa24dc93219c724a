/* A client's configuration. What can be found wrong without the network is found here, because
 * libcephfs reports most of it as a bare ENOENT.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libservices/ceph/internal.h"

#define KEYFILE_OPTION "--keyfile="

struct setting {
	const char *name;
	const char *value; /* NULL: leave it */
};

/* These override ceph.conf. */
static const struct setting fixed[] = {
	{"log_to_stderr", "false"},
	{"err_to_stderr", "false"},
	/* Permission is the file table's business. The first governs the low-level calls. */
	{"fuse_default_permissions", "true"},
	{"client_permissions", "false"},
	{"client_acl_type", "posix_acl"},
	/* No cap covers recursive sizes, so each stat of a directory would be a request. */
	{"client_dirsize_rbytes", "false"},
	{"client_snapdir", CFS_SNAPDIR},
	/* A client that came back from eviction would hide that it has lost changes. */
	{"client_reconnect_stale", "false"},
};

/* Even with no log, libcephfs formats several lines for each call, to keep in memory. */
static const struct setting unlogged[] = {
	{"debug_client", "0/0"},
	{"debug_ms", "0/0"},
	{"debug_objecter", "0/0"},
	{"debug_objectcacher", "0/0"},
};

static int settings_apply(struct ceph_mount_info *mount, const struct setting *settings,
			  size_t count, struct dn_error *error)
{
	for (const struct setting *each = settings; each < settings + count; each++) {
		int status = each->value ? ceph_conf_set(mount, each->name, each->value) : 0;

		if (status < 0)
			return dn_fail(error, status, "libcephfs refuses the setting %s = %s: %s",
				       each->name, each->value, strerror(-status));
	}
	return 0;
}

static bool is_set(struct ceph_mount_info *mount, const char *name)
{
	char value[2];
	int status = ceph_conf_get(mount, name, value, sizeof(value));

	return status == -ENAMETOOLONG || (!status && *value);
}

int cfs_args_apply(struct ceph_mount_info *mount, const char *args)
{
	const char *words[PATH_MAX / 2] = {"danaus"};
	char copy[PATH_MAX], *cursor = copy;
	int count = 1;

	snprintf(copy, sizeof(copy), "%s", args ?: "");
	while (count < (int)DN_COUNT(words) && (words[count] = strtok_r(cursor, " ", &cursor))) {
		/* As an option it is read at once, and the service's confinement would not hear of
		 * it. */
		if (strncmp(words[count], KEYFILE_OPTION, strlen(KEYFILE_OPTION)))
			count++;
		else
			ceph_conf_set(mount, "keyfile", words[count] + strlen(KEYFILE_OPTION));
	}
	return count > 1 ? ceph_conf_parse_argv(mount, count, words) : 0;
}

static int conf_read(struct ceph_mount_info *mount, const struct dn_ceph_config *config,
		     struct dn_error *error)
{
	const char *path = config->conf;

	if (path && eaccess(path, R_OK) < 0)
		return dn_fail(error, -errno,
			       "cannot read the Ceph configuration %s: %s; name the cluster's "
			       "ceph.conf with --ceph-conf",
			       path, strerror(errno));

	int status = ceph_conf_read_file(mount, path);

	if (cfs_args_apply(mount, config->args) < 0)
		return dn_fail(error, -EINVAL,
			       "libcephfs refuses an option of $CEPH_ARGS; correct it");
	if (status == -ENOENT && !path && is_set(mount, "mon_host"))
		return 0;
	if (status == -ENOENT && !path)
		return dn_fail(error, status,
			       "there is no ceph.conf in /etc/ceph or Ceph's other usual places; "
			       "name the cluster's with --ceph-conf");
	if (status < 0)
		return dn_fail(
			error, status,
			"cannot parse the Ceph configuration %s; correct it, or make one with "
			"'ceph config generate-minimal-conf'",
			path ? path : "ceph.conf");
	/* Without monitors, libcephfs would ask DNS for some. */
	if (!is_set(mount, "mon_host"))
		return dn_fail(error, -EINVAL,
			       "the Ceph configuration %s names no monitor; add 'mon host' to its "
			       "[global] section",
			       path ? path : "ceph.conf");
	return 0;
}

static int keyring_search(const char *path, const char *id, struct dn_error *error)
{
	FILE *file = fopen(path, "re");
	char line[1024], section[NAME_MAX + 1];
	bool found = false;

	if (!file)
		return dn_fail(
			error, -errno,
			"cannot read the Ceph keyring %s: %s; let this user read it, or name "
			"another with --ceph-keyring",
			path, strerror(errno));
	while (!found && fgets(line, sizeof(line), file))
		found = sscanf(line, " [ client.%255[^] ]", section) == 1 && !strcmp(section, id);
	fclose(file);
	if (found)
		return 0;
	return dn_fail(error, -ENOKEY,
		       "the Ceph keyring %s has no key for client.%s; name the key's owner with "
		       "--ceph-id, or another keyring with --ceph-keyring",
		       path, id);
}

/* The setting is a list of places, of which libcephfs takes the first that it finds. */
static int keyring_check(struct ceph_mount_info *mount, const char *id, struct dn_error *error)
{
	char places[PATH_MAX], rest[PATH_MAX], methods[64], *cursor = rest;

	if (is_set(mount, "key") || is_set(mount, "keyfile") ||
	    ceph_conf_get(mount, "auth_client_required", methods, sizeof(methods)) ||
	    !strstr(methods, "cephx") || ceph_conf_get(mount, "keyring", places, sizeof(places)))
		return 0;
	strcpy(rest, places);
	for (const char *path; (path = strtok_r(cursor, ",; \t", &cursor));) {
		if (!eaccess(path, F_OK) || errno == EACCES)
			return keyring_search(path, id, error);
	}
	return dn_fail(error, -ENOENT,
		       "there is no Ceph keyring at %s; name that of client.%s with --ceph-keyring",
		       places, id);
}

static int client_configure(struct ceph_mount_info *mount, const struct dn_ceph_config *config,
			    struct dn_error *error)
{
	char dentries[16];
	/* Reclaiming a session heeds client_fs, but not ceph_select_filesystem(). */
	const struct setting chosen[] = {
		{"keyring", config->keyring},
		{"client_fs", config->fs},
		{"client_cache_size", config->dentries_max ? dentries : NULL}};
	int status = settings_apply(mount, fixed, DN_COUNT(fixed), error);

	snprintf(dentries, sizeof(dentries), "%u", config->dentries_max);
	if (!status)
		status = conf_read(mount, config, error);
	/* Again, as options override what was set before them. */
	if (!status && config->args)
		status = settings_apply(mount, fixed, DN_COUNT(fixed), error);
	if (!status)
		status = settings_apply(mount, chosen, DN_COUNT(chosen), error);
	if (!status && !is_set(mount, "log_file"))
		status = settings_apply(mount, unlogged, DN_COUNT(unlogged), error);
	return status ? status : keyring_check(mount, config->id, error);
}

int cfs_client_prepare(const struct dn_ceph_config *config, struct ceph_mount_info **mount,
		       struct dn_error *error)
{
	int status = ceph_create(mount, config->id);

	if (status < 0)
		return dn_fail(error, status, "cannot start libcephfs: %s", strerror(-status));
	status = client_configure(*mount, config, error);
	if (status)
		ceph_release(*mount);
	return status;
}
