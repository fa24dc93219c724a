/* Each way of failing to connect has its own explanation, and libcephfs adds nothing to it.
 *
 * Every attempt is a process, as in production: it prints the explanation, and exits.
 */
#include <arpa/inet.h>
#include <cephfs/libcephfs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cluster.h"
#include "common/cleanup.h"
#include "support/scratch.h"

enum {
	NOBODY = 65534
};

/* The test's own files. */
static char *scratch;

static int attempt_main(char **argv)
{
	struct dn_ceph_config config = {.path = argv[1],
					.conf = argv[2],
					.id = argv[3],
					.keyring = argv[4],
					.fs = *argv[5] ? argv[5] : NULL,
					.session = argv[6],
					.create = *argv[7] == '1',
					.timeout_s = strtoul(argv[8], NULL, 10)};
	struct dn_layer *layer;
	struct dn_error error;

	/* Root may read any file. */
	if (strstr(config.keyring, "unreadable") && !geteuid())
		assert_ok(seteuid(NOBODY));

	int status = dn_ceph_create(&config, &layer, &error);

	if (!status) {
		DN_CALL(layer, destroy);
		return EXIT_SUCCESS;
	}
	/* The leak checker must be able to trace us. */
	assert_ok(seteuid(getuid()) | prctl(PR_SET_DUMPABLE, 1));
	puts(error.text);
	fflush(stdout);
	if (status == -ETIMEDOUT)
		_exit(EXIT_FAILURE);
	return EXIT_FAILURE;
}

static void assert_explains(const struct tenant *tenant, const char *cause, const char *remedy)
{
	const struct dn_ceph_config *config = &tenant->config;
	char output[4096], timeout[16];

	snprintf(timeout, sizeof(timeout), "%u", config->timeout_s);

	int end = program_run((const char *[]){"/proc/self/exe", config->path, config->conf,
					       config->id, config->keyring,
					       config->fs ? config->fs : "", config->session,
					       config->create ? "1" : "0", timeout, NULL},
			      output, sizeof(output));

	if (!strstr(output, cause) || !strstr(output, remedy))
		fail_msg("expected '%s' and '%s' in: %s", cause, remedy, output);
	assert_string_equal(output + strcspn(output, "\n"), "\n");
	assert_true(WIFEXITED(end) && WEXITSTATUS(end) == EXIT_FAILURE);
}

/* Points a setting at a file of the test's, with this text unless that is NULL. */
static void file_supply(char path[static PATH_MAX], const char *name, const char *text)
{
	snprintf(path, PATH_MAX, "%s/%s", scratch, name);
	if (!text)
		return;

	FILE *file = fopen(path, "we");

	assert_non_null(file);
	fputs(text, file);
	assert_ok(fclose(file));
}

static void a_bad_configuration_is_explained(void **state)
{
	struct tenant *tenant = *state;

	file_supply(tenant->conf, "absent.conf", NULL);
	assert_explains(tenant, "absent.conf: No such file", "--ceph-conf");
	file_supply(tenant->conf, "garbled.conf", "[global\n= =\n");
	assert_explains(tenant, "cannot parse", "generate-minimal-conf");
	file_supply(tenant->conf, "bare.conf", "[global]\n");
	assert_explains(tenant, "names no monitor", "mon host");
}

static void a_bad_keyring_is_explained(void **state)
{
	struct tenant *tenant = *state;

	tenant->config.id = "stranger";
	assert_explains(tenant, "has no key for client.stranger", "--ceph-id");
	tenant->config.id = "tenant";
	file_supply(tenant->keyring, "absent.keyring", NULL);
	assert_explains(tenant, "there is no Ceph keyring", "--ceph-keyring");
	file_supply(tenant->keyring, "garbled.keyring", "[client.tenant]\nkey = ?\n");
	assert_explains(tenant, "client.tenant", "key's format");
	file_supply(tenant->conf, "open.conf", NULL);
	conf_derive(tenant->conf, "");
	file_supply(tenant->keyring, "unreadable.keyring", "");
	assert_ok(chmod(tenant->keyring, 0) | chmod(tenant->conf, 0644) | chmod(scratch, 0755));
	assert_explains(tenant, "unreadable.keyring: Permission denied", "let this user read it");
}

static void key_invent(struct tenant *tenant, const char *name)
{
	char output[256];

	file_supply(tenant->keyring, "invented.keyring", NULL);
	assert_ok(program_run((const char *[]){"ceph-authtool", "--create-keyring", tenant->keyring,
					       "--gen-key", "--name", name, NULL},
			      output, sizeof(output)));
	tenant->config.id = name + strlen("client.");
}

static void a_key_that_the_cluster_does_not_know_is_explained(void **state)
{
	key_invent(*state, "client.tenant");
	assert_explains(*state, "rejects client.tenant: the key is wrong", "ceph auth get");
	key_invent(*state, "client.stranger");
	assert_explains(*state, "rejects client.stranger", "no such client");
}

static void monitors_that_refuse_or_stay_silent_are_explained(void **state)
{
	struct tenant *tenant = *state;
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	dn_autoclose int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	socklen_t size = sizeof(address);
	char conf[64];

	assert_ok(bind(fd, (struct sockaddr *)&address, size));
	assert_ok(getsockname(fd, (struct sockaddr *)&address, &size));
	snprintf(conf, sizeof(conf), "[global]\nmon host = [v2:127.0.0.1:%u]\n",
		 ntohs(address.sin_port));
	file_supply(tenant->conf, "ours.conf", conf);
	tenant->config.timeout_s = 1;

	assert_explains(tenant, "no Ceph monitor answers", "mon host");
	assert_ok(listen(fd, 8));
	assert_explains(tenant, "no Ceph monitor answers", "mon host");
}

static void an_unknown_filesystem_is_explained(void **state)
{
	((struct tenant *)*state)->config.fs = "nowhere";
	assert_explains(*state, "has no filesystem nowhere", "ceph fs ls");
}

/* Runs ceph(8) on commands, one a line, in which $fs is a name that is this process's own. */
static void cluster_command(const char *commands)
{
	char script[PATH_MAX + 512], output[4096];

	snprintf(script, sizeof(script), "fs=idle%d; ceph --conf %s/ceph.conf <<END\n%s\nEND",
		 getpid(), cluster_dir(), commands);
	if (program_run((const char *[]){"sh", "-c", script, NULL}, output, sizeof(output)))
		fail_msg("%s", output);
}

static int idle_filesystem_remove(void **state)
{
	(void)state;
	cluster_command("fs fail $fs\nfs rm $fs --yes-i-really-mean-it\n"
			"osd pool rm $fs-a $fs-a --yes-i-really-really-mean-it\n"
			"osd pool rm $fs-b $fs-b --yes-i-really-really-mean-it");
	return 0;
}

/* The cluster's one metadata server is taken, so a second filesystem has none. */
static void a_filesystem_without_a_metadata_server_is_explained(void **state)
{
	struct tenant *tenant = *state;
	char name[32];

	cluster_command("osd pool create $fs-a 1\nosd pool create $fs-b 1\nfs new $fs $fs-a $fs-b");
	snprintf(name, sizeof(name), "idle%d", getpid());
	tenant->config.fs = name;
	tenant->config.timeout_s = 4;
	assert_explains(tenant, "no metadata server", "ceph fs status");
}

static void a_bad_path_is_explained(void **state)
{
	struct tenant *tenant = *state;

	tenant->config.create = false;
	assert_explains(tenant, "CephFS has no directory /tenant/test-", "create it");
	assert_ok(ceph_mknod(admin_mount(), tenant->path, S_IFREG | 0644, 0));
	assert_explains(tenant, "is not a directory", "name one");
	assert_ok(ceph_unlink(admin_mount(), tenant->path));
	tenant->config.create = true;
	tenant->config.path = "/";
	assert_explains(tenant, "client.tenant may not use /", "ceph fs authorize");
	tenant->config.path = "/elsewhere";
	assert_explains(tenant, "client.tenant may not use /elsewhere", "ceph fs authorize");
	tenant->config.path = "/tenant/..";
	assert_explains(tenant, "cannot use /tenant/..", "without '..'");
}

static int describe(void **state)
{
	static struct tenant tenant;

	tenant_describe(*state = &tenant);
	return 0;
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_bad_configuration_is_explained, describe),
		cmocka_unit_test_setup(a_bad_keyring_is_explained, describe),
		cmocka_unit_test_setup(a_key_that_the_cluster_does_not_know_is_explained, describe),
		cmocka_unit_test_setup(monitors_that_refuse_or_stay_silent_are_explained, describe),
		cmocka_unit_test_setup(an_unknown_filesystem_is_explained, describe),
		cmocka_unit_test_setup_teardown(a_filesystem_without_a_metadata_server_is_explained,
						describe, idle_filesystem_remove),
		cmocka_unit_test_setup(a_bad_path_is_explained, describe),
	};

	if (argc == 9)
		return attempt_main(argv);
	scratch = scratch_create();
	return cluster_leave(cmocka_run_group_tests(tests, NULL, NULL));
}
