#include "cluster.h"

#include <cephfs/libcephfs.h>
#include <inttypes.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/util.h"

static struct ceph_mount_info *admin;

/* An unmount waits up to a second for libcephfs's next tick, so the tests do not wait for it. */
static pthread_t leaving[64];
static size_t leaving_count;

#ifdef __SANITIZE_THREAD__
const char *__tsan_default_suppressions(void);

/* Ceph's libraries are not instrumented, so the sanitizer cannot see their atomics. Nothing else
 * here uses the C++ library. */
const char *__tsan_default_suppressions(void)
{
	return "race:libcephfs.so\nrace:libceph-common.so\nrace:libstdc++.so\n"
	       "deadlock:libcephfs.so\ndeadlock:libceph-common.so\n";
}
#endif

#ifdef __SANITIZE_ADDRESS__
const char *__lsan_default_suppressions(void);
const char *__lsan_default_options(void);

/* Ceph's messenger never frees a message that arrives while it shuts down, nor the connection that
 * the message refers to. A mount, an inode or credentials that we fail to release still count. */
const char *__lsan_default_suppressions(void)
{
	return "leak:decode_message\nleak:AsyncMessenger::create_connect\n";
}

const char *__lsan_default_options(void)
{
	return "print_suppressions=0";
}
#endif

const char *cluster_dir(void)
{
	const char *dir = getenv("DANAUS_DEV_CEPH");

	if (dir && *dir)
		return dir;
	print_error("This suite needs Ceph: run scripts/dev-ceph up DIR, and set "
		    "DANAUS_DEV_CEPH=DIR\n");
	exit(EXIT_FAILURE);
}

void tenant_describe(struct tenant *tenant)
{
	uint64_t unique;

	assert_int_equal(getrandom(&unique, sizeof(unique), 0), sizeof(unique));
	*tenant = (struct tenant){.config = {.path = tenant->path,
					     .conf = tenant->conf,
					     .id = "tenant",
					     .keyring = tenant->keyring,
					     .session = tenant->path,
					     .create = true,
					     .timeout_s = 50}};
	snprintf(tenant->path, sizeof(tenant->path), "/tenant/test-%016" PRIx64, unique);
	snprintf(tenant->conf, sizeof(tenant->conf), "%s/ceph.conf", cluster_dir());
	snprintf(tenant->keyring, sizeof(tenant->keyring), "%s/tenant.keyring", cluster_dir());
}

void tenant_connect(struct tenant *tenant)
{
	struct dn_error error;

	if (dn_ceph_create(&tenant->config, &tenant->layer, &error) < 0)
		fail_msg("%s", error.text);
}

void tenant_disconnect(struct tenant *tenant)
{
	if (tenant->layer)
		DN_CALL(tenant->layer, destroy);
	tenant->layer = NULL;
}

int tenant_setup(void **state)
{
	struct tenant *tenant = *state = malloc(sizeof(*tenant));

	assert_non_null(tenant);
	tenant_describe(tenant);
	tenant_connect(tenant);
	return 0;
}

static void *layer_destroy(void *layer)
{
	DN_CALL((struct dn_layer *)layer, destroy);
	return NULL;
}

int tenant_teardown(void **state)
{
	struct tenant *tenant = *state;

	if (!tenant->layer)
		tenant_connect(tenant);
	remove_tree(tenant->layer, "/");
	assert_ok(ceph_rmdir(admin_mount(), tenant->path));
	assert_true(leaving_count < DN_COUNT(leaving));
	assert_ok(pthread_create(&leaving[leaving_count++], NULL, layer_destroy, tenant->layer));
	free(tenant);
	return 0;
}

int cluster_leave(int failed)
{
	if (admin)
		ceph_shutdown(admin);
	while (leaving_count)
		pthread_join(leaving[--leaving_count], NULL);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

struct ceph_mount_info *admin_mount(void)
{
	struct ceph_mount_info *mount;
	char conf[PATH_MAX];

	if (admin)
		return admin;
	snprintf(conf, sizeof(conf), "%s/ceph.conf", cluster_dir());
	assert_ok(ceph_create(&mount, "admin"));
	assert_ok(ceph_conf_read_file(mount, conf));
	assert_ok(ceph_conf_set(mount, "client_permissions", "false"));
	assert_ok(ceph_mount(mount, "/"));
	return admin = mount;
}

int program_run(const char *const *arguments, char *output, size_t size)
{
	posix_spawn_file_actions_t actions;
	FILE *capture = tmpfile();
	pid_t child;
	int status;

	assert_non_null(capture);
	posix_spawn_file_actions_init(&actions);
	for (int fd = STDOUT_FILENO; output && fd <= STDERR_FILENO; fd++)
		posix_spawn_file_actions_adddup2(&actions, fileno(capture), fd);
	assert_ok(posix_spawnp(&child, arguments[0], &actions, NULL, (char **)arguments, environ));
	posix_spawn_file_actions_destroy(&actions);
	assert_int_equal(waitpid(child, &status, 0), child);
	rewind(capture);
	if (output)
		output[fread(output, 1, size - 1, capture)] = '\0';
	fclose(capture);
	return status;
}

void conf_derive(const char *path, const char *more)
{
	char original[PATH_MAX];

	snprintf(original, sizeof(original), "%s/ceph.conf", cluster_dir());
	assert_ok(program_run((const char *[]){"cp", original, path, NULL}, NULL, 0));

	FILE *file = fopen(path, "ae");

	assert_non_null(file);
	fputs(more, file);
	assert_ok(fclose(file));
}
