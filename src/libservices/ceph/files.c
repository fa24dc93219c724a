/* The files of this host that a client uses, for a process that must name them beforehand. */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libservices/ceph/internal.h"

static void list_visit(char *paths, dn_ceph_file_visitor *visit, void *context)
{
	for (const char *path; (path = strtok_r(paths, ",; \t", &paths));)
		visit(context, path, DN_CEPH_SETTINGS);
}

/* Where libcephfs looks for a configuration, unless it is given one. */
static void defaults_visit(dn_ceph_file_visitor *visit, void *context)
{
	char paths[2 * PATH_MAX];

	snprintf(paths, sizeof(paths), "/etc/ceph,ceph.conf,%s/.ceph,%s", getenv("HOME") ?: "",
		 getenv("CEPH_CONF") ?: "");
	list_visit(paths, visit, context);
}

static bool setting_get(struct ceph_mount_info *mount, const char *name, char value[PATH_MAX])
{
	return !ceph_conf_get(mount, name, value, PATH_MAX) && *value;
}

void dn_ceph_files_visit(const struct dn_ceph_config *config, dn_ceph_file_visitor *visit,
			 void *context)
{
	struct ceph_mount_info *mount;
	char value[PATH_MAX];

	if (config->conf)
		visit(context, config->conf, DN_CEPH_SETTINGS);
	else
		defaults_visit(visit, context);
	if (config->keyring)
		visit(context, config->keyring, DN_CEPH_SETTINGS);
	if (ceph_create(&mount, config->id ? config->id : "admin") < 0)
		return;
	ceph_conf_read_file(mount, config->conf);
	cfs_args_apply(mount, config->args);
	if (!config->keyring && setting_get(mount, "keyring", value))
		list_visit(value, visit, context);
	if (setting_get(mount, "keyfile", value))
		visit(context, value, DN_CEPH_SETTINGS);
	if (setting_get(mount, "log_file", value))
		visit(context, value, DN_CEPH_LOG);
	if (setting_get(mount, "admin_socket", value))
		visit(context, dirname(value), DN_CEPH_SOCKET_DIR);
	ceph_release(mount);
}
