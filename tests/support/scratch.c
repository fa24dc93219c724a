#include "support/scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

#include "common/util.h"
#include "libservices/dir/dir.h"
#include "support/test.h"

struct scratch {
	struct scratch *next;
	pid_t maker;
	char path[PATH_MAX];
};

static struct scratch *scratches;

static void tree_remove(int parent, const char *name)
{
	if (!unlinkat(parent, name, 0))
		return;
	fchmodat(parent, name, S_IRWXU, AT_SYMLINK_NOFOLLOW);

	int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);

	if (!stream)
		return;
	for (const struct dirent *entry; (entry = readdir(stream));) {
		const char *rest = entry->d_name + (entry->d_name[0] == '.');

		if (*rest && !(rest > entry->d_name && rest[0] == '.' && !rest[1]))
			tree_remove(fd, entry->d_name);
	}
	closedir(stream);
	unlinkat(parent, name, AT_REMOVEDIR);
}

/* A forked child leaves its parent's alone. */
__attribute__((destructor)) static void leftovers_remove(void)
{
	for (const struct scratch *scratch = scratches; scratch; scratch = scratch->next) {
		if (scratch->maker == getpid())
			tree_remove(AT_FDCWD, scratch->path);
	}
}

char *scratch_create(void)
{
	struct scratch *scratch = malloc(sizeof(*scratch));
	const char *top = getenv("TMPDIR");

	assert_non_null(scratch);
	scratch->maker = getpid();
	snprintf(scratch->path, sizeof(scratch->path), "%s/danaus-test-XXXXXX", top ? top : "/tmp");
	assert_non_null(mkdtemp(scratch->path));
	LL_PREPEND(scratches, scratch);
	return scratch->path;
}

void scratch_remove(char *path)
{
	struct scratch *scratch = DN_CONTAINER(path, struct scratch, path);

	tree_remove(AT_FDCWD, path);
	LL_DELETE(scratches, scratch);
	free(scratch);
}

struct dn_layer *scratch_layer(const char *path)
{
	struct dn_layer *layer = NULL;
	struct dn_error error;

	if (dn_dir_create(&(struct dn_dir_config){.path = path}, &layer, &error) < 0)
		fail_msg("%s", error.text);
	return layer;
}
