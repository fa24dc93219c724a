#include "engine/ceph_session.h"

#include <string.h>
#include <unistd.h>

static struct dn_pathname bequests_dir(const struct dn_pool *pool)
{
	return dn_pathname("%s/sessions", pool->places.state.text);
}

static struct dn_pathname bequest_file(const struct dn_pool *pool)
{
	return dn_pathname("%s/%s.json", bequests_dir(pool).text, pool->name);
}

static json_t *user_describe(const struct dn_pool_config *config)
{
	return json_pack("[s?s?s?]", config->backend.conf, config->backend.id, config->backend.fs);
}

void dn_ceph_session_choose(const struct dn_pool *pool, char session[DN_TOKEN_BYTES])
{
	json_auto_t *bequest = NULL, *user = user_describe(&pool->config);
	json_t *heir;
	const char *name;

	if (!dn_store_read(bequest_file(pool).text, &bequest, NULL) &&
	    !json_unpack(bequest, "{so, ss}", "user", &heir, "session", &name) &&
	    json_equal(heir, user) && strlen(name) == DN_TOKEN_BYTES - 1)
		strcpy(session, name);
	else
		dn_store_make_token(session);
}

/* A failure costs only that minute. */
void dn_ceph_session_bequeath(const struct dn_pool *pool)
{
	if (!pool->config.backend.session ||
	    dn_pathname_make_dirs(bequests_dir(pool).text, 0700) < 0)
		return;
	dn_store_write(bequest_file(pool).text,
		       json_pack("{so, ss}", "user", user_describe(&pool->config), "session",
				 pool->config.backend.session),
		       NULL);
}

void dn_ceph_session_settle(const struct dn_pool *pool)
{
	if (pool->config.backend.session)
		unlink(bequest_file(pool).text);
}
