/* Of the host, a container is given the attach socket, the preload library and, with a network,
 * two files of /etc; all read-only. It has no IPC namespace of its own, and so stays in the pool's.
 */
#include "container/bundle.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "container/cgroups.h"
#include "container/confinement.h"
#include "container/user.h"
#include "ring/attach.h"

#define HOSTS_FILE "/etc/hosts"
#define RESOLVER_FILE "/etc/resolv.conf"

struct bundle {
	const struct dn_container *container;
	const struct dn_container_record *record;
	int root;
	json_t *mounts, *namespaces, *env;
	bool incomplete; /* for want of memory */
};

struct dn_pathname dn_bundle_mount_point(const struct dn_container *container, size_t index)
{
	return dn_container_runtime_file(container,
					 index ? dn_pathname("volume%zu", index).text : "root");
}

static void append(struct bundle *bundle, json_t *array, json_t *value)
{
	bundle->incomplete |= json_array_append_new(array, value) < 0;
}

static void bind_add(struct bundle *bundle, const char *source, const char *destination,
		     bool read_only)
{
	append(bundle, bundle->mounts,
	       json_pack("{ss, ss, ss, s[ss]}", "destination", destination, "type", "bind",
			 "source", source, "options", "bind", read_only ? "ro" : "rw"));
}

static void kernel_mounts_add(struct bundle *bundle)
{
	static const struct {
		const char *destination, *type, *options[6];
	} mounts[] = {
		{"/proc", "proc", {"nosuid", "noexec", "nodev"}},
		{"/dev", "tmpfs", {"nosuid", "strictatime", "mode=755", "size=64m"}},
		{"/dev/pts",
		 "devpts",
		 {"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"}},
		{"/dev/shm", "tmpfs", {"nosuid", "noexec", "nodev", "mode=1777", "size=64m"}},
		{"/dev/mqueue", "mqueue", {"nosuid", "noexec", "nodev"}},
		{"/sys", "sysfs", {"nosuid", "noexec", "nodev", "ro"}},
		{"/sys/fs/cgroup", "cgroup", {"nosuid", "noexec", "nodev", "ro"}},
	};

	for (size_t i = 0; i < DN_COUNT(mounts); i++) {
		const char *const *options = mounts[i].options;

		append(bundle, bundle->mounts,
		       json_pack("{ss, ss, ss, s[s*s*s*s*s*s*]}", "destination",
				 mounts[i].destination, "type", mounts[i].type, "source",
				 mounts[i].type, "options", options[0], options[1], options[2],
				 options[3], options[4], options[5]));
	}
}

static void volumes_add(struct bundle *bundle)
{
	for (size_t i = 0; i < json_array_size(bundle->record->volumes); i++) {
		struct dn_volume volume = dn_container_volume(bundle->record, i);

		bind_add(bundle, dn_bundle_mount_point(bundle->container, i + 1).text,
			 volume.destination, !strcmp(volume.mode, "ro"));
	}
}

static void fast_path_add(struct bundle *bundle, const char *library)
{
	const char *others = dn_env_get(bundle->env, "LD_PRELOAD");

	bind_add(bundle, dn_pool_runtime_file(bundle->container->pool, DN_POOL_ATTACH).text,
		 DN_CONTAINER_SOCKET, true);
	bundle->incomplete |= dn_env_set(bundle->env, json_string(DN_SOCKET_VARIABLE
								  "=" DN_CONTAINER_SOCKET)) < 0;
	if (!bundle->record->preload)
		return;
	bind_add(bundle, library, DN_CONTAINER_LIBRARY, true);
	/* Ours goes last, as some libraries insist on being first. */
	bundle->incomplete |=
		dn_env_set(bundle->env,
			   json_sprintf("LD_PRELOAD=%s%s%s", others ? others : "",
					others && *others ? ":" : "", DN_CONTAINER_LIBRARY)) < 0;
}

/* Images leave an empty file for the runtime to cover. Where there is none, making a mount point
 * would change the root. */
static int hosts_add(struct bundle *bundle, struct dn_error *error)
{
	struct dn_pathname path = dn_container_runtime_file(bundle->container, "hosts");
	struct stat info = {0};
	dn_autoclose int found = dn_root_find_file(bundle->root, HOSTS_FILE, &info);

	if (found < 0 || info.st_size)
		return 0;

	dn_autoclose int fd = open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	if (fd < 0 || dprintf(fd, "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 %s\n",
			      bundle->container->name) < 0)
		return dn_fail(error, -errno, "cannot write %s: %m; check its space", path.text);
	bind_add(bundle, path.text, HOSTS_FILE, true);
	return 0;
}

static void host_file_add(struct bundle *bundle, const char *path)
{
	if (!access(path, F_OK))
		bind_add(bundle, path, path, true);
}

static int namespace_check(const char *path, struct dn_error *error)
{
	struct stat info;
	bool plain = !stat(path, &info) && S_ISREG(info.st_mode);
	dn_autoclose int fd = plain ? open(path, O_RDONLY | O_CLOEXEC) : -1;

	if (fd < 0 || ioctl(fd, NS_GET_NSTYPE) != CLONE_NEWNET)
		return dn_fail(error, -EINVAL,
			       "%s is not a network namespace; name one, such as /run/netns/NAME "
			       "or /proc/PID/ns/net",
			       path);
	return 0;
}

static int network_add(struct bundle *bundle, struct dn_error *error)
{
	const char *network = bundle->record->network, *path = NULL;

	if (!strcmp(network, DN_NETWORK_HOST)) {
		host_file_add(bundle, HOSTS_FILE);
		host_file_add(bundle, RESOLVER_FILE);
		return 0;
	}
	if (!strncmp(network, DN_NETWORK_NAMESPACE, strlen(DN_NETWORK_NAMESPACE))) {
		path = network + strlen(DN_NETWORK_NAMESPACE);
		if (namespace_check(path, error) < 0)
			return -EINVAL;
		host_file_add(bundle, RESOLVER_FILE);
	}
	append(bundle, bundle->namespaces, json_pack("{ss, ss*}", "type", "network", "path", path));
	return hosts_add(bundle, error);
}

static json_t *config_make(struct bundle *bundle, json_t *user, const char *cgroup)
{
	const struct dn_container_record *record = bundle->record;
	json_auto_t *platform = dn_confinement_linux();

	if (dn_cgroups_unified())
		append(bundle, bundle->namespaces, json_pack("{ss}", "type", "cgroup"));
	if (bundle->incomplete ||
	    json_object_update_new(platform, json_pack("{sO, ss}", "namespaces", bundle->namespaces,
						       "cgroupsPath", cgroup)) < 0)
		return NULL;
	return json_pack("{ss, ss, s{ss}, sO, sO, s{sb, sO, sO, sO, ss, so}}", "ociVersion",
			 "1.0.2", "hostname", bundle->container->name, "root", "path",
			 dn_bundle_mount_point(bundle->container, 0).text, "mounts", bundle->mounts,
			 "linux", platform, "process", "terminal", record->terminal, "user", user,
			 "args", record->command, "env", bundle->env, "cwd", record->workdir,
			 "capabilities", dn_confinement_capabilities());
}

int dn_bundle_write(const struct dn_container *container, const struct dn_container_record *record,
		    const char *library, const json_t *console_size, struct dn_error *error)
{
	struct dn_pathname path = dn_container_runtime_file(container, DN_BUNDLE_CONFIG), cgroup;
	dn_autoclose int root = open(dn_bundle_mount_point(container, 0).text, O_PATH | O_CLOEXEC);
	json_auto_t *mounts = json_array();
	json_auto_t *namespaces =
		json_pack("[{ss}, {ss}, {ss}]", "type", "mount", "type", "pid", "type", "uts");
	json_auto_t *env = json_deep_copy(record->env);
	json_auto_t *user = NULL;
	struct bundle bundle = {container, record, root, mounts, namespaces, env, false};

	kernel_mounts_add(&bundle);
	volumes_add(&bundle);
	fast_path_add(&bundle, library);

	int status = network_add(&bundle, error);

	if (!status)
		status = dn_user_resolve(root, record->user, &user, error);
	if (!status)
		status = dn_container_cgroups_plan(container, &cgroup, error);
	if (status < 0)
		return status;

	json_auto_t *config = config_make(&bundle, user, cgroup.text);

	if (record->terminal && console_size)
		json_object_set_new(json_object_get(config, "process"), "consoleSize",
				    json_deep_copy(console_size));
	if (json_dump_file(config, path.text, JSON_COMPACT) < 0)
		return dn_fail(error, -EIO, "cannot write %s; check its space", path.text);
	return 0;
}
