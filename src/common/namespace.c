/* Joining a mount namespace, even one's own, leads to its root, whatever chroot(2) had chosen. A
 * runtime that joins a container's would so arrive among the host's files. And the root of a chroot
 * need not be a mount, as pivot_root(2) and a change of propagation require. */
#include "common/namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/cleanup.h"

static struct dn_namespace_home home_open(void)
{
	return (struct dn_namespace_home){.root = open("/", O_PATH | O_CLOEXEC),
					  .mounts =
						  open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC)};
}

static bool is_root(int dir)
{
	struct statx its, root;

	return !statx(dir, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &its) &&
	       !statx(AT_FDCWD, "/", 0, STATX_INO | STATX_MNT_ID, &root) &&
	       its.stx_ino == root.stx_ino && its.stx_mnt_id == root.stx_mnt_id;
}

/* Leaves nothing in the namespace but what is below dir. */
static int root_replace(int dir)
{
	dn_autoclose int tree = open_tree(
		dir, "", AT_EMPTY_PATH | AT_RECURSIVE | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (tree < 0 ||
	    move_mount(tree, "", dir, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0 ||
	    fchdir(tree) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
	    umount2(".", MNT_DETACH) < 0)
		return -errno;
	return 0;
}

static int propagation_end(void)
{
	return mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL);
}

static int settle(void)
{
	struct dn_namespace_home here = home_open();
	dn_autoclose int mounts = here.mounts, root = here.root;

	/* From both roots: ours may have been mounted over, or be no mount at all. */
	if (mounts < 0 || root < 0 || (propagation_end() < 0 && errno != EINVAL) ||
	    setns(mounts, CLONE_NEWNS) < 0 || propagation_end() < 0)
		return -errno;
	return is_root(root) ? 0 : root_replace(root);
}

int dn_namespace_enter(struct dn_namespace_home *home)
{
	char path[PATH_MAX];
	const char *working = getcwd(path, sizeof(path));

	if (home)
		*home = home_open();
	if ((home && (home->mounts < 0 || home->root < 0)) || unshare(CLONE_NEWNS) < 0)
		return -errno;

	int status = settle();

	if (!status && (!working || chdir(working) < 0) && chdir("/") < 0)
		return -errno;
	return status;
}

int dn_namespace_leave(const struct dn_namespace_home *home)
{
	dn_autoclose int mounts = home->mounts, root = home->root;

	if (setns(mounts, CLONE_NEWNS) < 0 || fchdir(root) < 0 || chroot(".") < 0)
		return -errno;
	return 0;
}
