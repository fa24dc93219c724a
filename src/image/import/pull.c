/* docker://, by way of skopeo and an OCI layout in a temporary directory.
 *
 * The directory goes as soon as its files are open. It is locked until then, so that the next pull
 * can tell one that a killed command has left.
 */
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "engine/child.h"
#include "image/import/import.h"

#define DIR_PREFIX "danaus-pull-"
#define LAYOUT "layout"

enum {
	EXIT_NOT_FOUND = 127
};

static int file_remove(const char *path, const struct stat *about, int kind, struct FTW *place)
{
	(void)about, (void)kind, (void)place;
	remove(path);
	return 0;
}

static void tree_remove(const char *path)
{
	nftw(path, file_remove, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

/* One without a layout may be so new that it is not locked yet. */
static void leftovers_remove(void)
{
	glob_t found;

	if (glob(dn_pathname("%s/" DIR_PREFIX "??????", spool_directory()).text, 0, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		dn_autoclose int dir =
			open(found.gl_pathv[i], O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		struct stat about;

		if (dir >= 0 && !fstat(dir, &about) && about.st_uid == geteuid() &&
		    !faccessat(dir, LAYOUT, F_OK, 0) && !flock(dir, LOCK_EX | LOCK_NB))
			tree_remove(found.gl_pathv[i]);
	}
	globfree(&found);
}

/* skopeo draws its own progress, on standard output. */
static _Noreturn void skopeo_become(const char *reference, bool insecure, int dir, int complaints)
{
	const int fds[] = {-1, isatty(STDERR_FILENO) ? STDERR_FILENO : -1, complaints, dir};

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (!dn_child_prepare(fds, DN_COUNT(fds)))
		execlp("skopeo", "skopeo", "copy", "--remove-signatures",
		       insecure ? "--src-tls-verify=false" : "--quiet=false", reference,
		       "oci:/proc/self/fd/3/" LAYOUT ":image", NULL);
	_exit(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_FAILURE);
}

static int skopeo_failed(const char *reference, int complaints, struct dn_error *error)
{
	off_t size = lseek(complaints, 0, SEEK_END);
	char text[700];
	ssize_t got = pread(complaints, text, sizeof(text) - 1,
			    size - (off_t)dn_min(size, sizeof(text) - 1));

	while (got > 0 && text[got - 1] == '\n')
		got--;
	text[got > 0 ? got : 0] = '\0';

	const char *line = strrchr(text, '\n') ?: text, *message = strstr(line, "msg=");

	return dn_fail(error, -EIO, "skopeo cannot pull %.200s: %s", reference,
		       message ? message + strlen("msg=") : line + (*line == '\n'));
}

static int skopeo_run(const char *reference, bool insecure, int dir, struct dn_error *error)
{
	dn_autoclose int complaints = memfd_create("skopeo", MFD_CLOEXEC);
	pid_t child = complaints < 0 ? -1 : fork();
	int ending;

	if (!child)
		skopeo_become(reference, insecure, dir, complaints);
	if (child < 0 || waitpid(child, &ending, 0) < 0)
		return dn_fail(error, -errno, "cannot run skopeo: %m");
	if (WIFEXITED(ending) && WEXITSTATUS(ending) == EXIT_NOT_FOUND)
		return dn_fail(error, -ENOENT,
			       "docker:// needs skopeo; install it, or import an archive");
	return ending ? skopeo_failed(reference, complaints, error) : 0;
}

int pull_open(const char *reference, bool insecure, struct image *image, struct dn_error *error)
{
	struct dn_pathname path = dn_pathname("%s/" DIR_PREFIX "XXXXXX", spool_directory());
	struct bundle bundle = {0};

	leftovers_remove();

	dn_autoclose int dir = mkdtemp(path.text) ? open(path.text, O_DIRECTORY | O_CLOEXEC) : -1;

	if (dir < 0 || flock(dir, LOCK_EX) < 0 || mkdirat(dir, LAYOUT, 0700) < 0)
		return dn_fail(error, -errno, "cannot make a directory in %s: %m; set TMPDIR",
			       spool_directory());

	dn_autoclose int layout = openat(dir, LAYOUT, O_DIRECTORY | O_CLOEXEC);
	int status = skopeo_run(reference, insecure, dir, error);

	bundle.whole.fd = layout;
	snprintf(bundle.whole.label, sizeof(bundle.whole.label), "%s", reference);
	if (!status)
		status = manifest_read(&bundle, &(struct choice){NULL, "image"}, image, error);
	tree_remove(path.text);
	return status > 0 ? dn_fail(error, -EIO, "skopeo wrote no image for %s", reference)
			  : status;
}
