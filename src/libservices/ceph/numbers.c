/* Inode numbers that are known before their files are made, so that the cache can put that off.
 *
 * Ceph numbers a file only as it makes it. So we draw a number of our own, and store it where that
 * costs no request and where every reply shows it: 31 bits as the device number, which the metadata
 * server keeps for a regular file too, and 29 as the nanoseconds of the birth time. The second part
 * travels with the file's caps. If it is lost, the token puts it back; without one, what Ceph had
 * there serves as well as any random number.
 *
 * A client's numbers are a sequence from a random start, with a long stride, so that they still
 * differ for programs that round them to floating point.
 */
#include <string.h>
#include <sys/random.h>

#include "libservices/ceph/internal.h"

#define DRAWN_BIT ((uint64_t)1 << 62)
#define DRAWN_MASK (((uint64_t)1 << 60) - 1)
#define STRIDE 0x9e3779b97f4a7c15U

#define RDEV_BITS 31
#define RDEV_DRAWN ((uint64_t)1 << RDEV_BITS)
/* It means nothing, and shows whether the server keeps it. */
#define RDEV_PROBE 1

uint64_t cfs_ino_draw(struct dn_layer *self, const char *name)
{
	struct cfs_layer *cfs = cfs_of(self);

	if (!cfs->draws || !strcmp(name, CFS_SNAPDIR))
		return 0;
	return DRAWN_BIT | ((cfs->drawn += STRIDE) & DRAWN_MASK);
}

uint32_t cfs_number_mark(const struct ceph_statx *info)
{
	return S_ISREG(info->stx_mode) && info->stx_rdev & RDEV_DRAWN ? info->stx_rdev : 0;
}

uint64_t cfs_number_of(const struct ceph_statx *info)
{
	if (!cfs_number_mark(info))
		return info->stx_ino;
	return DRAWN_BIT | (uint64_t)info->stx_btime.tv_nsec << RDEV_BITS |
	       info->stx_rdev % RDEV_DRAWN;
}

uint64_t cfs_number_rdev(struct cfs_layer *cfs, const struct dn_new_file *wanted)
{
	if (!S_ISREG(wanted->mode))
		return wanted->rdev;
	if (wanted->ino)
		return RDEV_DRAWN | wanted->ino % RDEV_DRAWN;
	return wanted->may_wait && !cfs->draws ? RDEV_PROBE : 0;
}

static int birth_set(struct cfs_layer *cfs, Inode *inode, struct ceph_statx *info, long nanoseconds)
{
	info->stx_btime.tv_nsec = nanoseconds;
	return cfs_result(cfs, ceph_ll_setattr(cfs->mount, inode,
					       &(struct ceph_statx){.stx_btime = info->stx_btime},
					       CEPH_SETATTR_BTIME, cfs->self));
}

static void draws_begin(struct cfs_layer *cfs)
{
	uint64_t start;

	DN_GUARD(&cfs->lock);

	if (cfs->draws || getrandom(&start, sizeof(start), 0) != sizeof(start))
		return;
	cfs->drawn = start;
	cfs->draws = true;
}

int cfs_number_complete(struct cfs_layer *cfs, Inode *inode, const struct dn_new_file *wanted,
			struct ceph_statx *info)
{
	if (wanted->ino)
		return birth_set(cfs, inode, info, (long)((wanted->ino & DRAWN_MASK) >> RDEV_BITS));
	if (S_ISREG(info->stx_mode) && info->stx_rdev == RDEV_PROBE)
		draws_begin(cfs);
	return 0;
}

int cfs_number_restore(struct cfs_layer *cfs, Inode *inode, const struct cfs_identity *id)
{
	struct ceph_statx info;
	int status =
		id->mark ? ceph_ll_getattr(cfs->mount, inode, &info, CFS_WANTED, 0, cfs->self) : 0;

	if (status || !id->mark || cfs_number_mark(&info) != id->mark || !info.stx_nlink ||
	    info.stx_btime.tv_sec != id->born.tv_sec || info.stx_btime.tv_nsec == id->born.tv_nsec)
		return status;
	return birth_set(cfs, inode, &info, id->born.tv_nsec);
}
