#include "engine/places.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PLACE_LENGTH_MAX (PATH_MAX - 256)

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

static struct dn_pathname state_default(void)
{
	if (!geteuid())
		return dn_pathname("/var/lib/danaus");
	if (variable("XDG_STATE_HOME"))
		return dn_pathname("%s/danaus", variable("XDG_STATE_HOME"));
	if (variable("HOME"))
		return dn_pathname("%s/.local/state/danaus", variable("HOME"));
	return (struct dn_pathname){""};
}

static struct dn_pathname runtime_default(const struct dn_pathname *state)
{
	if (!geteuid())
		return dn_pathname("/run/danaus");
	if (variable("XDG_RUNTIME_DIR"))
		return dn_pathname("%s/danaus", variable("XDG_RUNTIME_DIR"));
	return dn_pathname("%s/run", state->text);
}

static int place_find(const char *name, const char *fallback, struct dn_pathname *place,
		      struct dn_error *error)
{
	const char *path = variable(name) ? variable(name) : fallback;

	if (!*path)
		return dn_fail(error, -ENOENT, "$HOME is not set; set it, or $%s", name);

	int status = dn_pathname_resolve(path, place);

	if (!status && strlen(place->text) > PLACE_LENGTH_MAX)
		status = -ENAMETOOLONG;
	if (status < 0)
		return dn_fail(error, status, "cannot use %.200s: %s; set $%s to another directory",
			       path, strerror(-status), name);
	return 0;
}

int dn_places_find(struct dn_places *places, struct dn_error *error)
{
	int status = place_find(DN_STATE_VARIABLE, state_default().text, &places->state, error);

	if (status < 0)
		return status;
	return place_find(DN_RUNTIME_VARIABLE, runtime_default(&places->state).text,
			  &places->runtime, error);
}

static int file_find(const char *link, const char *file, struct dn_pathname *path,
		     struct dn_error *error)
{
	char program[PATH_MAX] = "";

	if (readlink(link, program, sizeof(program) - 1) < 0)
		return dn_fail(error, -errno, "cannot read %s: %m; mount /proc", link);
	*path = dn_pathname("%s/%s", dirname(dirname(program)), file);
	if (access(path->text, R_OK) < 0)
		return dn_fail(error, -errno, "cannot read %s: %m; build or install Danaus again",
			       path->text);
	return 0;
}

int dn_places_own_file(const char *file, struct dn_pathname *path, struct dn_error *error)
{
	return file_find("/proc/self/exe", file, path, error);
}

int dn_places_file_beside(pid_t process, const char *file, struct dn_pathname *path,
			  struct dn_error *error)
{
	return file_find(dn_pathname("/proc/%d/exe", process).text, file, path, error);
}
