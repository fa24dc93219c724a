/* Paths, names and listings. */
#include <stdlib.h>

#include "calls.h"

static const char *const spellings[] = {
	"",	    ".",	"p",	    "p/",	   "p//d//",	  "p/.",       "p/d/..",
	"p/d/../f", "p/./f",	"p/f",	    "p/f/",	   "p/f/.",	  "p/f/..",    "p/f/x",
	"p/no",	    "p/no/",	"p/no/.",   "p/no/..",	   "p/no/x",	  "p/to-f",    "p/to-f/",
	"p/to-d",   "p/to-d/",	"p/to-d/.", "p/to-d/../f", "p/broken",	  "p/broken/", "p/loop",
	"p/loop/",  "p/loop/x", "p/whole",  "p/slashed",   "p/f-slashed", "p/chain0",  "p/chain1",
};

static void lay_out(void)
{
	char name[32], target[32];

	F(mkdir)("p", 0755);
	F(mkdir)("p/d", 0755);
	put("p/f", "text");
	put("apart", "");
	F(symlink)("f", "p/to-f");
	F(symlink)("d", "p/to-d");
	F(symlink)("no", "p/broken");
	F(symlink)("loop", "p/loop");
	F(symlink)(absolute("p/to-f"), "p/whole");
	F(symlink)("d/", "p/slashed");
	F(symlink)("f/", "p/f-slashed");
	/* From chain1 there are 40 links, the most that may be followed. */
	for (int i = 0; i <= 40; i++) {
		snprintf(name, sizeof(name), "p/chain%d", i);
		snprintf(target, sizeof(target), i < 40 ? "chain%d" : "f", i + 1);
		F(symlink)(target, name);
	}
}

static void try_open(const char *path, int flags)
{
	int fd = F(open)(path, flags, 0644);

	printf("  flags %o", flags);
	if (show("", fd) >= 0)
		F(close)(fd);
}

static void try_spelling(const char *path)
{
	struct stat status;
	char target[2];

	printf("'%s'\n", path);
	if (SHOW(stat, path, &status) == 0)
		printf("type %o\n", status.st_mode & S_IFMT);
	if (SHOW(lstat, path, &status) == 0)
		printf("type %o\n", status.st_mode & S_IFMT);
	SHOW(stat, absolute(path), &status);
	SHOW(access, path, F_OK);
	SHOW(readlink, path, target, sizeof(target));
	try_open(path, O_RDONLY);
	try_open(path, O_RDONLY | O_NOFOLLOW);
	try_open(path, O_RDONLY | O_DIRECTORY);
	try_open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	try_open(path, O_WRONLY);
}

/* Each change is undone, if it was made. */
static void try_changes_at(const char *path)
{
	printf("'%s'\n", path);
	try_open(path, O_WRONLY | O_CREAT | O_EXCL);
	F(unlink)("p/no");
	try_open(path, O_WRONLY | O_CREAT);
	F(unlink)("p/no");
	if (SHOW(mkdir, path, 0755) == 0)
		SHOW(rmdir, path);
	if (SHOW(symlink, "x", path) == 0)
		SHOW(unlink, path);
	if (SHOW(link, "p/f", path) == 0)
		SHOW(unlink, path);
	if (SHOW(mkfifo, path, 0600) == 0)
		SHOW(unlink, path);
	if (SHOW(rename, path, "moved") == 0)
		SHOW(rename, "moved", path);
	if (path[0] && strchr("/.", path[strlen(path) - 1])) {
		SHOW(unlink, path);
		SHOW(rename, "apart", path);
	}
}

static void try_lengths(void)
{
	char path[PATH_MAX + 1] = "";
	struct stat status;

	memset(path, 'n', NAME_MAX);
	SHOW(mkdir, path, 0755);
	SHOW(stat, path, &status);
	SHOW(rmdir, path);
	path[NAME_MAX] = 'n';
	SHOW(mkdir, path, 0755);
	SHOW(stat, path, &status);
	memset(path, '/', PATH_MAX - 1);
	path[0] = 'p';
	SHOW(stat, path, &status);
	SHOW(symlink, path, "long");
	SHOW(stat, "long/f", &status);
	path[PATH_MAX - 1] = '/';
	SHOW(stat, path, &status);
	SHOW(symlink, path, "longer");
	SHOW(symlink, "", "empty");
}

static void try_directories(void)
{
	struct stat status;
	char path[PATH_MAX];
	int dir = F(open)("p", O_RDONLY | O_DIRECTORY), file = F(open)("p/f", O_RDONLY);

	SHOW(fstatat, dir, "d/../f", &status, 0);
	SHOW(fstatat, dir, "", &status, 0);
	SHOW(fstatat, dir, "", &status, AT_EMPTY_PATH);
	SHOW(fstatat, file, "x", &status, 0);
	SHOW(fstatat, file, absolute("p"), &status, 0);
	SHOW(fstatat, 99, "x", &status, 0);
	SHOW(fstatat, dir, "f", &status, 1);
	SHOW(fchdir, file);
	SHOW(fchdir, dir);
	SHOW(close, dir);
	SHOW(close, file);
	SHOW(chdir, "to-d");
	SHOW(rename, "../../p", "../../q");
	printf("%d\n", F(getcwd)(path, sizeof(path)) && !strcmp(path, absolute("q/d")));
	show("getcwd", F(getcwd)(path, 2) ? 0 : -1);
	show_stat("../f");
	SHOW(chdir, "../..");
	SHOW(rename, "q", "p");
	SHOW(chdir, "p/f");
}

void try_paths(void)
{
	lay_out();
	/* The second time, from the cache. */
	for (size_t i = 0; i < 2 * sizeof(spellings) / sizeof(*spellings); i++)
		try_spelling(spellings[i / 2]);
	for (size_t i = 0; i < sizeof(spellings) / sizeof(*spellings); i++)
		try_changes_at(spellings[i]);
	try_lengths();
	try_directories();
}

void try_names(void)
{
	F(mkdir)("n", 0777);
	F(mkdir)("n/full", 01777);
	F(mkdir)("n/empty", 06700);
	put("n/full/f", "1");
	put("n/a", "22");
	put("n/b", "333");
	show_stat("n/full");
	show_stat("n/empty");
	SHOW(rmdir, "n/full");
	SHOW(rmdir, "n/a");
	SHOW(rmdir, "n/empty/.");
	SHOW(rmdir, "n/empty/..");
	SHOW(unlink, "n/empty");
	SHOW(unlinkat, AT_FDCWD, "n/a", 1);
	SHOW(rename, "n/a", "n/empty");
	SHOW(rename, "n/empty", "n/a");
	SHOW(rename, "n/empty", "n/full");
	SHOW(rename, "n", "n/full/inside");
	SHOW(rename, "n/full/", "n/empty/");
	SHOW(link, "n/empty", "n/c");
	SHOW(link, "n/a", "n/b");
	SHOW(link, "n/a", "n/c");
	SHOW(rename, "n/a", "n/c");
	show_stat("n/a");
	SHOW(rename, "n/b", "n/c");
	show_stat("n/a");
	show_stat("n/b");
	show_stat("n/c");
	SHOW(linkat, AT_FDCWD, "p/to-f", AT_FDCWD, "n/followed", AT_SYMLINK_FOLLOW);
	SHOW(linkat, AT_FDCWD, "p/to-f", AT_FDCWD, "n/unfollowed", 0);
	show_stat("n/followed");
	show_stat("n/unfollowed");
	SHOW(mknod, "n/plain", 0666, 0);
	SHOW(mknod, "n/socket", S_IFSOCK | 0666, 0);
	SHOW(mknod, "n/dir", S_IFDIR | 0666, 0);
	show_stat("n/plain");
	show_stat("n/socket");
	umask(077);
	put("n/private", "");
	umask(022);
	show_stat("n/private");
}

enum {
	MANY = 700
};

/* Returns the sum of the numbers in the names. */
static long list_rest(stream *dir, int *count)
{
	long sum = 0;

	*count = 0;
	for (struct dirent *entry; (entry = F(readdir)(dir)); ++*count)
		if (entry->d_type == DT_REG)
			sum += strtol(entry->d_name, NULL, 10);
	return sum;
}

void try_listings(void)
{
	char name[64];
	int count, again;

	F(mkdir)("l", 0755);
	put("l/0", "");
	for (int i = 1; i < MANY; i++) {
		snprintf(name, sizeof(name), "l/%d-with-a-name-that-takes-room", i);
		F(link)("l/0", name);
	}

	stream *dir = F(opendir)("l");

	for (int round = 0; dir && round < 2; round++) {
		F(rewinddir)(dir);
		printf("sum %ld", list_rest(dir, &count));
		printf(" of %d\n", count);
	}
	if (!dir)
		return;
	F(rewinddir)(dir);
	for (int i = 0; i < MANY / 2 && F(readdir)(dir);)
		i++;

	long middle = F(telldir)(dir), sum = list_rest(dir, &count);

	F(seekdir)(dir, middle);
	printf("the same rest: %d\n", list_rest(dir, &again) == sum && again == count);
	F(rewinddir)(dir);
	for (struct dirent *entry; (entry = F(readdir)(dir));)
		F(unlinkat)(F(dirfd)(dir), entry->d_name, 0);
	SHOW(rmdir, "l");
	F(rewinddir)(dir);
	show("readdir", F(readdir)(dir) != NULL);
	SHOW(mkdirat, F(dirfd)(dir), "x", 0755);
	SHOW(closedir, dir);
	show("opendir", F(opendir)("p/f") ? 0 : -1);
}
