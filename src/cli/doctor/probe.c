/* danaus-probe: does to a backend what a pool would, in a directory of its own, and removes that.
 * backend.c starts it, with a socket as its standard input. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/doctor/findings.h"
#include "common/util.h"
#include "engine/channel.h"
#include "libservices/ceph/ceph.h"
#include "libservices/dir/dir.h"

#define CONNECT_TIMEOUT_S 8
#define FILE_NAME "file"
#define HEALTH_REMEDY "see `ceph health detail`"

struct probe {
	struct dn_backend_config backend;
	json_t *findings;
	struct dn_layer *layer;
	struct dn_node *root, *dir;
	struct dn_pathname name; /* of dir */
	struct dn_error remedy;	 /* for what the key may not do */
};

/* Sends what has been found so far. waits_for is NULL at the end. */
static void step_begin(struct probe *probe, const char *waits_for)
{
	json_t *if_silent = json_array();
	json_auto_t *message =
		json_pack("{sO, so}", "findings", probe->findings, "if_silent", if_silent);

	if (waits_for && probe->backend.ceph)
		dn_findings_add(if_silent, "cluster", DN_FAILURE, HEALTH_REMEDY,
				"%s does not answer", waits_for);
	else if (waits_for)
		dn_findings_add(if_silent, "backend", DN_FAILURE, "check its disk",
				"%s does not answer", probe->backend.path);
	dn_socket_send(STDIN_FILENO, message, -1);
	json_array_clear(probe->findings);
}

static const char *rights_check(const struct probe *probe)
{
	return probe->backend.ceph ? "key" : "backend";
}

static int layer_open(struct probe *probe)
{
	const struct dn_backend_config *backend = &probe->backend;
	const struct dn_ceph_config ceph = {backend->path,
					    backend->conf,
					    backend->id,
					    backend->keyring,
					    backend->fs,
					    backend->args,
					    .timeout_s = CONNECT_TIMEOUT_S};
	struct dn_error error = {""};
	struct dn_attr attr;
	int status = backend->ceph ? dn_ceph_create(&ceph, &probe->layer, &error)
				   : dn_dir_create(&(struct dn_dir_config){.path = backend->path},
						   &probe->layer, &error);
	bool is_keys = !backend->ceph || status == -EACCES || status == -ENOKEY ||
		       strstr(error.text, "keyring");

	if (!status && (status = DN_CALL(probe->layer, root, &probe->root, &attr)))
		dn_error_set(&error, "cannot open %s: %s", backend->path, strerror(-status));
	if (status == -ENOENT && (!backend->ceph || strstr(error.text, "has no directory")))
		dn_findings_add(probe->findings, "backend", DN_WARNING,
				"`danaus pool create` makes it, if it may", "%s does not exist",
				backend->path);
	else if (status < 0)
		dn_findings_add(probe->findings, is_keys ? rights_check(probe) : "cluster",
				DN_FAILURE, NULL, "%s", error.text);
	else if (backend->ceph)
		dn_findings_add(probe->findings, "cluster", DN_SOUND, NULL,
				"client.%s has mounted %s", backend->id ?: "admin", backend->path);
	return status;
}

static int refusal_note(struct probe *probe, int status, const char *what)
{
	bool is_denial = status == -EACCES || status == -EPERM || status == -EROFS;

	if (status < 0)
		dn_findings_add(
			probe->findings, rights_check(probe), DN_FAILURE,
			is_denial ? probe->remedy.text : "make room, or use another filesystem",
			"cannot %s in %s: %s", what, probe->backend.path, strerror(-status));
	return status;
}

static int entry_make(struct probe *probe, struct dn_node *dir, const char *name, uint32_t mode,
		      struct dn_node **node)
{
	const struct dn_new_file file = {.mode = mode, .uid = geteuid(), .gid = getegid()};
	struct dn_attr attr;

	return refusal_note(probe, DN_CALL(probe->layer, make, dir, name, &file, node, &attr),
			    "make files");
}

/* The OSDs have their own part of a key's rights. */
static int file_try(struct probe *probe)
{
	struct dn_node *file;
	char byte = 1;
	int status = entry_make(probe, probe->dir, FILE_NAME, S_IFREG | 0600, &file);

	if (status < 0)
		return status;
	step_begin(probe, "an OSD");

	ssize_t result = DN_CALL(probe->layer, write, file, &byte, 1, 0, DN_AUDIENCE_PRIVATE);

	status = refusal_note(probe, result < 0 ? (int)result : DN_CALL(probe->layer, fsync, file),
			      "store data")
			 ?: refusal_note(probe,
					 DN_CALL(probe->layer, setxattr, file, "user.danaus.probe",
						 &byte, 1, 0),
					 "set the extended attributes that a union needs");
	DN_CALL(probe->layer, put, file);
	DN_CALL(probe->layer, unlink, probe->dir, FILE_NAME);
	return status;
}

static void rights_try(struct probe *probe)
{
	char token[DN_TOKEN_BYTES];

	dn_store_make_token(token);
	probe->name = dn_pathname(".danaus~probe-%s", token);
	step_begin(probe, "the metadata server");
	if (entry_make(probe, probe->root, probe->name.text, S_IFDIR | 0700, &probe->dir))
		return;

	int status = file_try(probe);

	if (!status && probe->backend.ceph &&
	    dn_ceph_set_quota(probe->layer, probe->dir, DN_GIB) < 0)
		dn_findings_add(probe->findings, "key", DN_WARNING, probe->remedy.text,
				"it may read and write %s, but --quota needs the flag p",
				probe->backend.path);
	else if (!status)
		dn_findings_add(probe->findings, rights_check(probe), DN_SOUND, NULL,
				"%s can be read and written%s", probe->backend.path,
				probe->backend.ceph ? ", and given quotas" : "");
	DN_CALL(probe->layer, put, probe->dir);
	DN_CALL(probe->layer, rmdir, probe->root, probe->name.text);
}

int main(void)
{
	struct probe probe = {.findings = json_array()};
	const struct dn_backend_config *backend = &probe.backend;
	json_t *request;

	if (dn_socket_receive(STDIN_FILENO, &request, NULL) < 0 ||
	    dn_backend_parse(request, &probe.backend) < 0) {
		fputs("danaus-probe is started by `danaus doctor`\n", stderr);
		return EXIT_FAILURE;
	}
	if (backend->ceph)
		dn_error_set(&probe.remedy,
			     "give it the rights that `ceph fs authorize %s client.%s %s rwp` "
			     "gives a new key",
			     backend->fs ?: "FS", backend->id ?: "admin", backend->path);
	else
		dn_error_set(&probe.remedy, "let this user write there, or name another directory");
	step_begin(&probe, "the cluster");
	if (!layer_open(&probe))
		rights_try(&probe);
	step_begin(&probe, NULL);
	if (probe.root) {
		DN_CALL(probe.layer, put, probe.root);
		DN_CALL(probe.layer, destroy);
	}
	/* See dn_ceph_create(). */
	_exit(EXIT_SUCCESS);
}
