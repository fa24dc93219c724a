#include "engine/pathname.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct dn_pathname dn_pathname(const char *format, ...)
{
	struct dn_pathname made;
	va_list args;

	va_start(args, format);
	if (vsnprintf(made.text, sizeof(made.text), format, args) >= (int)sizeof(made.text))
		made.text[0] = '\0';
	va_end(args);
	return made;
}

static int component_append(struct dn_pathname *path, const char *name)
{
	if (!strcmp(name, "."))
		return 0;

	struct dn_pathname longer = dn_pathname("%s/%s", path->text[1] ? path->text : "", name);

	if (!*longer.text)
		return -ENAMETOOLONG;
	if (realpath(longer.text, path->text))
		return 0;
	if (!strcmp(name, ".."))
		return -errno;
	*path = longer;
	return 0;
}

int dn_pathname_resolve(const char *path, struct dn_pathname *resolved)
{
	struct dn_pathname copy = dn_pathname("%s", path);
	char *rest = copy.text;
	int status = 0;

	if (!*rest)
		return *path ? -ENAMETOOLONG : -ENOENT;
	if (*rest == '/')
		strcpy(resolved->text, "/");
	else if (!getcwd(resolved->text, sizeof(resolved->text)))
		return -errno;
	for (char *name; !status && (name = strtok_r(rest, "/", &rest));)
		status = component_append(resolved, name);
	return status;
}

static int dir_make(const char *path, mode_t mode)
{
	if (mkdir(path, mode) < 0)
		return errno == EEXIST ? 0 : -errno;
	return chmod(path, mode) < 0 ? -errno : 0;
}

int dn_pathname_make_dirs(const char *path, mode_t mode)
{
	struct dn_pathname copy = dn_pathname("%s", path);

	for (char *slash = copy.text; *slash && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';

		int status = dir_make(copy.text, 0755);

		if (status < 0)
			return status;
		*slash = '/';
	}
	return dir_make(path, mode);
}

int dn_pathname_remove_dir(const char *path)
{
	DIR *dir = opendir(path);

	if (!dir)
		return errno == ENOENT ? 0 : -errno;
	for (struct dirent *entry; (entry = readdir(dir));)
		unlinkat(dirfd(dir), entry->d_name, 0);
	closedir(dir);
	return rmdir(path) < 0 ? -errno : 0;
}
