#include "cli/ceph_env.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/store.h"

#define USUAL_CONF "/etc/ceph/ceph.conf"
#define CLIENT_PREFIX "client."

/* Whether word is one of the spaced names, up to any '='. Ceph takes '_' for '-'. */
static bool is_option(const char *word, const char *names)
{
	struct dn_pathname name = dn_pathname(" %.*s ", (int)strcspn(word, "="), word);

	for (char *at = name.text; (at = strchr(at, '_'));)
		*at = '-';
	return strstr(dn_pathname(" %s ", names).text, name.text);
}

static struct dn_pathname *field_of(struct dn_ceph_env *env, const char *word,
				    struct dn_pathname *cluster, struct dn_pathname *keyfile)
{
	if (is_option(word, "-c --conf"))
		return &env->conf;
	if (is_option(word, "-i --id --user -n --name"))
		return &env->id;
	if (is_option(word, "-k --keyring"))
		return &env->keyring;
	if (is_option(word, "--client-fs --client-mds-namespace"))
		return &env->fs;
	if (is_option(word, "-K --keyfile"))
		return keyfile;
	return is_option(word, "--cluster") ? cluster : NULL;
}

static void rest_add(struct dn_ceph_env *env, const char *prefix, const char *word)
{
	env->args =
		dn_pathname("%s%s%s%s", env->args.text, *env->args.text ? " " : "", prefix, word);
}

static int args_read(struct dn_ceph_env *env, struct dn_pathname *cluster, struct dn_error *error)
{
	const char *given = getenv("CEPH_ARGS") ?: "";
	struct dn_pathname words = dn_pathname("%s", given), keyfile = {""}, resolved;
	char *cursor = words.text;

	if (strlen(given) > PATH_MAX / 2 || !dn_store_accepts(given))
		return dn_fail(error, -EINVAL, "$CEPH_ARGS must be UTF-8, of at most %d bytes",
			       PATH_MAX / 2);
	for (const char *word; (word = strtok_r(cursor, " \t\n", &cursor));) {
		struct dn_pathname *field = field_of(env, word, cluster, &keyfile);
		const char *value = strchr(word, '=');

		if (!field) {
			rest_add(env, "", word);
			continue;
		}
		value = value ? value + 1 : strtok_r(cursor, " \t\n", &cursor);
		if (!value || !*value)
			return dn_fail(error, -EINVAL, "%.80s in $CEPH_ARGS needs a value", word);
		if (is_option(word, "-n --name") &&
		    strncmp(value, CLIENT_PREFIX, strlen(CLIENT_PREFIX)))
			return dn_fail(
				error, -EINVAL,
				"the name in $CEPH_ARGS must be a client's, as client.%.80s is",
				value);
		*field = dn_pathname(
			"%s", value + (is_option(word, "-n --name") ? strlen(CLIENT_PREFIX) : 0));
	}
	if (*keyfile.text && !dn_pathname_resolve(keyfile.text, &resolved))
		rest_add(env, "--keyfile=", resolved.text);
	return 0;
}

/* The first that can be read; or else the first, if one must be named. */
static struct dn_pathname first_readable(const char *list, bool required)
{
	struct dn_pathname paths = dn_pathname("%s", list), first = {""};
	char *cursor = paths.text;

	for (const char *path; (path = strtok_r(cursor, ",; \t", &cursor));) {
		if (!access(path, R_OK))
			return dn_pathname("%s", path);
		if (required && !*first.text)
			first = dn_pathname("%s", path);
	}
	return first;
}

static struct dn_pathname conf_search(const char *cluster)
{
	const char *named = getenv("CEPH_CONF"), *name = *cluster ? cluster : "ceph";

	if (named && *named)
		return first_readable(named, true);

	struct dn_pathname found =
		first_readable(dn_pathname("/etc/ceph/%s.conf,%s/.ceph/%s.conf,%s.conf", name,
					   getenv("HOME") ?: "", name, name)
				       .text,
			       *cluster);

	return strcmp(found.text, USUAL_CONF) ? found : (struct dn_pathname){""};
}

int dn_ceph_env_read(struct dn_ceph_env *env, struct dn_error *error)
{
	struct dn_pathname cluster = {""};

	*env = (struct dn_ceph_env){.keyring = first_readable(getenv("CEPH_KEYRING") ?: "", true)};

	int status = args_read(env, &cluster, error);
	struct dn_pathname keyring = dn_pathname("/etc/ceph/%s.client.%s.keyring", cluster.text,
						 *env->id.text ? env->id.text : "admin");

	if (!*env->conf.text)
		env->conf = conf_search(cluster.text);
	/* libcephfs would look under the name "ceph". */
	if (*cluster.text && !*env->keyring.text)
		env->keyring = first_readable(keyring.text, false);
	return status;
}
