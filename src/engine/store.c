#include "engine/store.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"
#include "engine/pathname.h"

static int draft_write(const char *path, const json_t *content)
{
	dn_autoclose int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd < 0)
		return -errno;
	errno = ENOSPC; /* a short write sets none */
	if (json_dumpfd(content, fd, JSON_INDENT(2)) < 0 || write(fd, "\n", 1) < 0 || fsync(fd) < 0)
		return -errno;
	return 0;
}

static int draft_publish(const char *draft, const char *path)
{
	struct dn_pathname copy = dn_pathname("%s", path);
	dn_autoclose int dir = open(dirname(copy.text), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return dir < 0 || rename(draft, path) < 0 || fsync(dir) < 0 ? -errno : 0;
}

int dn_store_write(const char *path, json_t *content, struct dn_error *error)
{
	struct dn_pathname draft = dn_pathname("%s.new", path);
	int status = -ENOMEM;

	if (!json_object_update_missing_new(content, json_pack("{si}", "version", 1)))
		status = draft_write(draft.text, content);
	json_decref(content);
	if (!status)
		status = draft_publish(draft.text, path);
	if (!status)
		return 0;
	unlink(draft.text);
	return dn_fail(error, status,
		       "cannot write %s: %s; check the state directory's space and permissions",
		       path, strerror(-status));
}

int dn_store_damaged(const char *path, const char *detail, struct dn_error *error)
{
	return dn_fail(error, -EBADMSG,
		       "%s is damaged (%s); repair it, or destroy the pool with --force", path,
		       detail);
}

int dn_store_read(const char *path, json_t **content, struct dn_error *error)
{
	dn_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	json_error_t problem;

	if (!file)
		return dn_fail(error, -errno, "cannot read %s: %m; run this as the pool's owner",
			       path);
	dn_take_fd(&fd);

	json_auto_t *read = json_loadf(file, 0, &problem);
	json_int_t version = json_integer_value(json_object_get(read, "version"));

	fclose(file);
	if (version <= 0)
		return dn_store_damaged(path, read ? "it has no version" : problem.text, error);
	if (version > DN_STORE_VERSION)
		return dn_fail(error, -EPROTONOSUPPORT,
			       "%s was written by a newer Danaus; use that version", path);
	*content = json_incref(read);
	return 0;
}

bool dn_store_accepts(const char *text)
{
	json_auto_t *string = json_string(text);

	return string != NULL;
}

void dn_store_make_acceptable(char *text)
{
	if (!dn_store_accepts(text))
		for (; *text; text++)
			*text = *text & 0x80 ? '?' : *text;
}

void dn_store_make_token(char token[DN_TOKEN_BYTES])
{
	snprintf(token, DN_TOKEN_BYTES, "%08x%08x%08x%08x", arc4random(), arc4random(),
		 arc4random(), arc4random());
}
