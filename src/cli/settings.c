#include "cli/settings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/store.h"
#include "engine/units.h"
#include "libservices/cache/cache.h"
#include "libservices/path.h"

enum {
	AGE_MIN_MS = 100,
	AGE_MAX_MS = 3600 * 1000,
};

static const char *option_name(const struct dn_arguments *arguments, int option)
{
	return arguments->command->options[option].name;
}

/* The daemons run in another directory, so they need the path in full. */
static int path_take(const struct dn_arguments *arguments, const char *path,
		     struct dn_pathname *resolved, const char **field)
{
	if (!path)
		return 0;

	int status = dn_pathname_resolve(path, resolved);

	if (!status && !dn_store_accepts(resolved->text))
		status = -EILSEQ;
	if (status < 0)
		return dn_command_misused(arguments,
					  "cannot use the path '%.200s': %s; give another", path,
					  strerror(-status));
	*field = resolved->text;
	return 0;
}

int dn_settings_take_place(const struct dn_arguments *arguments, int option,
			   struct dn_backend_config *backend, struct dn_pathname *path)
{
	const char *text = arguments->options[option];

	if (!text)
		return 0;
	backend->ceph = !strncmp(text, "ceph:", 5) && text[5];
	if (!backend->ceph && (strncmp(text, "dir:", 4) || !text[4]))
		return dn_command_misused(arguments, "bad --%s '%s'; give dir:PATH or ceph:PATH",
					  option_name(arguments, option), text);
	if (!backend->ceph)
		return path_take(arguments, text + 4, path, &backend->path);
	if (dn_path_normalize(text + 5, path->text, PATH_MAX) < 0 || !dn_store_accepts(path->text))
		return dn_command_misused(arguments,
					  "bad path '%.200s' in CephFS; write it from the root, "
					  "without '..'",
					  text + 5);
	backend->path = path->text;
	return 0;
}

static const char *text_or(const struct dn_pathname *value, const char *otherwise)
{
	return *value->text ? value->text : otherwise;
}

int dn_settings_take_ceph(const struct dn_arguments *arguments, bool on_ceph,
			  struct dn_backend_config *backend, struct dn_backend_strings *strings)
{
	const char *const *options = arguments->options;
	struct dn_ceph_env *env = &strings->env;
	struct dn_error error;

	for (int option = DN_SETTING_CEPH_CONF; option <= DN_SETTING_CEPH_FS; option++)
		if (options[option] && !on_ceph)
			return dn_command_misused(arguments, "--%s needs --backend ceph:PATH",
						  option_name(arguments, option));
	*env = (struct dn_ceph_env){0};
	if (on_ceph && !backend->session && dn_ceph_env_read(env, &error) < 0)
		return dn_command_misused(arguments, "%s", error.text);
	backend->id = options[DN_SETTING_CEPH_ID] ?: text_or(&env->id, backend->id);
	backend->fs = options[DN_SETTING_CEPH_FS] ?: text_or(&env->fs, backend->fs);
	backend->args = text_or(&env->args, backend->args);
	if (path_take(arguments, options[DN_SETTING_CEPH_CONF] ?: text_or(&env->conf, NULL),
		      &strings->conf, &backend->conf))
		return DN_EXIT_USAGE;
	return path_take(arguments,
			 options[DN_SETTING_CEPH_KEYRING] ?: text_or(&env->keyring, NULL),
			 &strings->keyring, &backend->keyring);
}

int dn_settings_take_size(const struct dn_arguments *arguments, int option, uint64_t least_bytes,
			  uint64_t *bytes)
{
	const char *text = arguments->options[option], *name = option_name(arguments, option);
	uint64_t most_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
	int status = text ? dn_size_parse(text, bytes) : 0;

	if (status == -EINVAL)
		return dn_command_misused(
			arguments,
			"bad size '%s' for --%s; write a number with K, M, G or T, "
			"such as 512M",
			text, name);
	if (status == -ERANGE || (text && *bytes > most_bytes))
		return dn_command_misused(
			arguments, "--%s %s is more than this machine's memory; give at most %s",
			name, text, dn_size_format(most_bytes).text);
	if (text && *bytes < least_bytes)
		return dn_command_misused(arguments, "--%s %s is too small; give at least %s", name,
					  text, dn_size_format(least_bytes).text);
	return 0;
}

int dn_settings_take_sizes(const struct dn_arguments *arguments, uint64_t least_bytes,
			   uint64_t *memory_bytes, uint64_t *cache_bytes)
{
	if (dn_settings_take_size(arguments, DN_SETTING_MEMORY, least_bytes, memory_bytes))
		return DN_EXIT_USAGE;
	if (*memory_bytes)
		*cache_bytes = *memory_bytes / 2;
	if (dn_settings_take_size(arguments, DN_SETTING_CACHE, DN_CACHE_MIN_BYTES, cache_bytes))
		return DN_EXIT_USAGE;
	if (*memory_bytes && *cache_bytes > *memory_bytes / 2)
		return dn_command_misused(
			arguments,
			"--cache %s is more than half of --memory; give at most %s, "
			"or more memory",
			arguments->options[DN_SETTING_CACHE],
			dn_size_format(*memory_bytes / 2).text);
	return 0;
}

int dn_settings_take_time(const struct dn_arguments *arguments, int option, unsigned least_ms,
			  unsigned most_ms, unsigned *time_ms)
{
	const char *text = arguments->options[option];
	char *end;

	if (!text)
		return 0;

	double given_ms = strtod(text, &end) * 1000;

	if (end == text || text[strspn(text, "0123456789.")] || *end || given_ms < least_ms ||
	    given_ms > most_ms)
		return dn_command_misused(arguments, "bad --%s '%s'; give seconds, from %g to %g",
					  option_name(arguments, option), text, least_ms / 1000.0,
					  most_ms / 1000.0);
	*time_ms = (unsigned)given_ms;
	return 0;
}

int dn_settings_take_writeback(const struct dn_arguments *arguments, uint64_t cache_bytes,
			       struct dn_writeback_config *writeback)
{
	if (dn_settings_take_size(arguments, DN_SETTING_DIRTY, DN_DIRTY_MIN_BYTES,
				  &writeback->dirty_bytes))
		return DN_EXIT_USAGE;
	if (writeback->dirty_bytes > cache_bytes / 2)
		return dn_command_misused(
			arguments, "--dirty %s is more than half of the cache; give at most %s",
			arguments->options[DN_SETTING_DIRTY], dn_size_format(cache_bytes / 2).text);
	return dn_settings_take_time(arguments, DN_SETTING_WRITEBACK_AGE, AGE_MIN_MS, AGE_MAX_MS,
				     &writeback->age_ms);
}
