#include "service/privileges.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "common/log.h"
#include "common/text.h"
#include "common/util.h"
#include "libservices/path.h"
#include "service/confine/confine.h"

/* A backend that we may use. */
struct grant {
	json_t *storage; /* NULL if there is none */
	struct dn_fs_config config;
	uint64_t files; /* which files its paths led to */
};

/* Constant once threads have started. */
static struct dn_confinement confinement;
static struct grant grants[DN_FS_MAX];

static uint64_t file_identify(const char *path)
{
	struct stat info;

	return path && !stat(path, &info) ? dn_mix(dn_mix(info.st_dev) + info.st_ino) : 0;
}

static uint64_t files_identify(const struct dn_backend_config *backend)
{
	return backend->ceph ? file_identify(backend->conf) + 3 * file_identify(backend->keyring)
			     : file_identify(backend->path);
}

static bool grant_covers(const struct grant *grant, const struct dn_backend_config *wanted)
{
	const struct dn_backend_config *has = &grant->config.backend;

	if (!grant->storage || has->ceph != wanted->ceph || files_identify(has) != grant->files)
		return false;
	if (!has->ceph)
		return dn_path_within(wanted->path, has->path);
	return dn_texts_equal(has->conf, wanted->conf) && dn_texts_equal(has->id, wanted->id) &&
	       dn_texts_equal(has->keyring, wanted->keyring) &&
	       dn_texts_equal(has->args, wanted->args);
}

static bool any_covers(uint32_t count, const struct dn_backend_config *backend)
{
	for (uint32_t number = 0; number < count; number++)
		if (grant_covers(&grants[number], backend))
			return true;
	return false;
}

bool dn_privileges_lack(const struct dn_backend_config *backend)
{
	return !any_covers(DN_FS_MAX, backend);
}

static void backend_allow(const struct dn_backend_config *backend)
{
	const struct dn_ceph_config ceph = {.conf = backend->conf,
					    .id = backend->id,
					    .keyring = backend->keyring,
					    .args = backend->args};

	if (backend->ceph)
		dn_confinement_allow_ceph(&confinement, &ceph);
	else
		dn_confinement_allow(&confinement, backend->path, DN_REACH_BACKEND);
}

/* The service must not be able to change the settings that decide its successor's rights. */
static void state_allow(const struct dn_pool *pool)
{
	static const char *const writable[] = {DN_POOL_MOUNTS, DN_POOL_NOTES};

	dn_confinement_allow(&confinement, dn_pool_state_file(pool, "").text, DN_REACH_READ);
	for (size_t i = 0; i < DN_COUNT(writable); i++) {
		struct dn_pathname path = dn_pool_state_file(pool, writable[i]);

		mkdir(path.text, 0700);
		dn_confinement_allow(&confinement, path.text, DN_REACH_WRITE);
	}
}

int dn_privileges_drop(const char *name, struct dn_error *error)
{
	/* It holds the strings of the first grants. */
	static struct dn_pool pool = DN_POOL_INIT;
	bool dir = false, ceph = false;
	int status = dn_pool_open(&pool, name, error);

	for (uint32_t number = 0; !status && number < DN_FS_MAX; number++) {
		struct grant *grant = &grants[number];

		status = dn_fs_record_load(&pool, number, &grant->storage, &grant->config, error);
		if (!status) {
			grant->storage = grant->storage ? grant->storage : json_null();
			grant->files = files_identify(&grant->config.backend);
			*(grant->config.backend.ceph ? &ceph : &dir) = true;
		}
		status = status == -ENOENT ? 0 : status;
	}
	if (status < 0)
		return status;
	dn_confinement_begin(&confinement, dir, ceph);
	state_allow(&pool);
	for (uint32_t number = 0; number < DN_FS_MAX; number++)
		if (grants[number].storage && !any_covers(number, &grants[number].config.backend))
			backend_allow(&grants[number].config.backend);
	status = dn_confinement_enter(&confinement, error);
	if (!status && *confinement.lacks.text)
		dn_log("the service is only partly confined: %s", confinement.lacks.text);
	return status;
}

json_t *dn_privileges_describe(void)
{
	return dn_confinement_describe(&confinement);
}
