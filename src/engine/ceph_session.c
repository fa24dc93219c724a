#include "engine/ceph_session.h"

#include <string.h>
#include <unistd.h>

#include "engine/fs_record.h"

static struct dn_pathname bequests_dir(const struct dn_pool *pool)
{
	return dn_pathname("%s/sessions", pool->places.state.text);
}

/* No name has a plus sign. */
static struct dn_pathname bequest_file(const struct dn_pool *pool, const char *service)
{
	return dn_pathname("%s/%s%s%s.json", bequests_dir(pool).text, pool->name,
			   service ? "+" : "", service ?: "");
}

static json_t *user_describe(const struct dn_backend_config *backend)
{
	return json_pack("[s?s?s?]", backend->conf, backend->id, backend->fs);
}

void dn_ceph_session_choose(const struct dn_pool *pool, const char *service,
			    const struct dn_backend_config *backend, char session[DN_TOKEN_BYTES])
{
	json_auto_t *bequest = NULL, *user = user_describe(backend);
	json_t *heir;
	const char *name;

	if (!dn_store_read(bequest_file(pool, service).text, &bequest, NULL) &&
	    !json_unpack(bequest, "{so, ss}", "user", &heir, "session", &name) &&
	    json_equal(heir, user) && strlen(name) == DN_TOKEN_BYTES - 1)
		strcpy(session, name);
	else
		dn_store_make_token(session);
}

/* A failure costs only that minute. */
static void bequeath(const struct dn_pool *pool, const char *service,
		     const struct dn_backend_config *backend)
{
	if (!backend->session || dn_pathname_make_dirs(bequests_dir(pool).text, 0700) < 0)
		return;
	dn_store_write(
		bequest_file(pool, service).text,
		json_pack("{so, ss}", "user", user_describe(backend), "session", backend->session),
		NULL);
}

void dn_ceph_sessions_bequeath(const struct dn_pool *pool)
{
	bequeath(pool, NULL, &pool->config.backend);
	for (uint32_t number = DN_FS_NUMBER_FIRST_ADDED; number < DN_FS_MAX; number++) {
		json_auto_t *storage = NULL;
		struct dn_fs_config config;

		if (!dn_fs_record_load(pool, number, &storage, &config, NULL) &&
		    config.backend.ceph)
			bequeath(pool, config.name, &config.backend);
	}
}

void dn_ceph_session_settle(const struct dn_pool *pool, const char *service)
{
	unlink(bequest_file(pool, service).text);
}
