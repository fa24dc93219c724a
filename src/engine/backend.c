#include "engine/backend.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "common/text.h"

json_t *dn_backend_to_json(const struct dn_backend_config *backend)
{
	return json_pack("{sb, ss, ss*, ss*, ss*, ss*, ss*, ss*}", "ceph", backend->ceph, "path",
			 backend->path, "conf", backend->conf, "id", backend->id, "keyring",
			 backend->keyring, "fs", backend->fs, "session", backend->session, "args",
			 backend->args);
}

json_t *dn_backend_describe(const struct dn_backend_config *backend)
{
	return json_pack("{ss, ss}", "type", backend->ceph ? "ceph" : "dir", "path", backend->path);
}

int dn_backend_parse(json_t *json, struct dn_backend_config *backend)
{
	int ceph;

	*backend = (struct dn_backend_config){0};
	if (json_unpack(json, "{sb, ss, s?s, s?s, s?s, s?s, s?s, s?s}", "ceph", &ceph, "path",
			&backend->path, "conf", &backend->conf, "id", &backend->id, "keyring",
			&backend->keyring, "fs", &backend->fs, "session", &backend->session, "args",
			&backend->args) < 0)
		return -EBADMSG;
	backend->ceph = ceph;
	return 0;
}

bool dn_backends_share_paths(const struct dn_backend_config *a, const struct dn_backend_config *b)
{
	return a->ceph == b->ceph &&
	       (!a->ceph || (dn_texts_equal(a->conf, b->conf) && dn_texts_equal(a->fs, b->fs) &&
			     dn_texts_equal(a->args, b->args)));
}

int dn_backend_make_dir(const struct dn_backend_config *backend, struct dn_error *error)
{
	if (backend->ceph || !backend->path)
		return 0;
	if (!mkdir(backend->path, 0755)) {
		chmod(backend->path, 0755);
		return 1;
	}
	if (errno == EEXIST)
		return 0;
	return dn_fail(error, -errno,
		       "cannot make the backend directory %s: %m; create it, or name another",
		       backend->path);
}
