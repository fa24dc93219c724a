/* Making, renaming and removing, by calls that would each fail if they took effect twice. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "load.h"

enum {
	SLOTS = 5,
	FILE_BYTES = 5000,
};

static void content_check(int fd, unsigned worker, uint64_t step)
{
	char bytes[FILE_BYTES + 1];

	CHECK(pread(fd, bytes, sizeof(bytes), 0) == FILE_BYTES);
	CHECK(bytes_match(bytes, FILE_BYTES, chance(worker, step, 6)));
}

static void slot_fill(int dir, unsigned worker, uint64_t step)
{
	struct name draft = name_of("draft", worker, step),
		    slot = name_of("slot", worker, step % SLOTS);
	int replaced = step < SLOTS ? -1 : openat(dir, slot.text, O_RDONLY);
	int fd = openat(dir, draft.text, O_WRONLY | O_CREAT | O_EXCL, 0644);
	char bytes[FILE_BYTES];

	bytes_make(bytes, sizeof(bytes), chance(worker, step, 6));
	CHECK(write(fd, bytes, sizeof(bytes)) == sizeof(bytes));
	if (step % 4 == 0)
		CHECK(!fsetxattr(fd, "user.x", "x", 1, XATTR_CREATE) &&
		      !fremovexattr(fd, "user.x"));
	CHECK(!close(fd) && !renameat(dir, draft.text, dir, slot.text));
	if (step < SLOTS)
		return;
	content_check(replaced, worker, step - SLOTS);
	CHECK(!close(replaced));
}

static void scaffold_play(int dir, unsigned worker, uint64_t step)
{
	struct name slot = name_of("slot", worker, step % SLOTS);

	CHECK(!mkdirat(dir, "made", 0755) && !linkat(dir, slot.text, dir, "made/hard", 0));
	CHECK(!renameat(dir, "made", dir, "moved") && !symlinkat("hard", dir, "moved/soft"));

	int fd = openat(dir, "moved/soft", O_RDONLY);

	content_check(fd, worker, step);
	CHECK(!close(fd) && !unlinkat(dir, "moved/soft", 0) && !unlinkat(dir, "moved/hard", 0));
	CHECK(!unlinkat(dir, "moved", AT_REMOVEDIR));
}

/* A file that has had no name since the first step, and is never closed. */
static void nameless_use(int dir, unsigned worker, uint64_t step)
{
	static int fd;
	char bytes[FILE_BYTES];

	if (!step) {
		fd = openat(dir, "nameless", O_RDWR | O_CREAT | O_EXCL, 0644);
		CHECK(!unlinkat(dir, "nameless", 0));
	} else {
		content_check(fd, worker, step - 1);
	}
	bytes_make(bytes, sizeof(bytes), chance(worker, step, 6));
	CHECK(pwrite(fd, bytes, sizeof(bytes), 0) == sizeof(bytes));
}

static void names_step(unsigned worker, uint64_t step)
{
	static int dir;

	if (!step) {
		CHECK(!mkdir(name_of("names", worker, 0).text, 0755));
		dir = open(name_of("names", worker, 0).text, O_RDONLY | O_DIRECTORY);
	}
	nameless_use(dir, worker, step);
	slot_fill(dir, worker, step);
	if (step % 3 == 0)
		scaffold_play(dir, worker, step);
}

static void names_check(const uint64_t steps[WORKERS_MAX])
{
	for (unsigned worker = 0; worker < WORKERS_MAX && steps[worker]; worker++) {
		DIR *dir = opendir(name_of("names", worker, 0).text);
		uint64_t slots = dn_min(steps[worker], SLOTS), entries = 0;

		CHECK(dir);
		while (readdir(dir))
			entries++;
		CHECK(entries == 2 + slots);
		for (uint64_t step = steps[worker] - slots; step < steps[worker]; step++) {
			int fd = openat(dirfd(dir), name_of("slot", worker, step % SLOTS).text,
					O_RDONLY);
			struct stat info;

			content_check(fd, worker, step);
			CHECK(!fstat(fd, &info) && info.st_nlink == 1 && !close(fd));
		}
		closedir(dir);
	}
}

const struct activity names = {"names", names_step, names_check};
