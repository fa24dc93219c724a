#include "common/region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/util.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE_BYTES (2 * DN_MIB)

static int map_aligned(struct dn_region *region, int *fd, size_t size, int protection)
{
	size_t span = dn_round_up(size, (uint64_t)getpagesize());
	char *room = mmap(NULL, span + HUGE_PAGE_BYTES, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (room == MAP_FAILED)
		return -errno;

	size_t lead = -(uintptr_t)room % HUGE_PAGE_BYTES;

	if (mmap(room + lead, span, protection, MAP_SHARED | MAP_FIXED, *fd, 0) == MAP_FAILED) {
		int status = -errno;

		munmap(room, span + HUGE_PAGE_BYTES);
		return status;
	}
	if (lead)
		munmap(room, lead);
	munmap(room + lead + span, HUGE_PAGE_BYTES - lead);
	*region = (struct dn_region){room + lead, size, dn_take_fd(fd)};
	return 0;
}

int dn_region_create(struct dn_region *region, const char *name, size_t size,
		     enum dn_region_kind kind)
{
	/* A client that shrank the region would kill us with SIGBUS. */
	int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
	dn_autoclose int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0 || ftruncate(fd, (off_t)size) < 0)
		return -errno;

	int status = map_aligned(region, &fd, size, PROT_READ | PROT_WRITE);

	if (status < 0)
		return status;
	if (kind == DN_REGION_PUBLISHED)
		seals |= F_SEAL_FUTURE_WRITE;
	if (fcntl(region->fd, F_ADD_SEALS, seals) < 0) {
		status = -errno;
		dn_region_close(region);
	}
	return status;
}

/* The kernel collapses no range that is wholly a hole. */
int dn_region_collapse(const struct dn_region *region)
{
	for (size_t at = 0; at < region->size; at += HUGE_PAGE_BYTES)
		((volatile char *)region->base)[at] = 0;
	return madvise(region->base, region->size, MADV_COLLAPSE) < 0 ? -errno : 0;
}

int dn_region_open(struct dn_region *region, int fd, enum dn_region_kind kind)
{
	dn_autoclose int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	struct stat info;

	if (copy < 0 || fstat(copy, &info) < 0)
		return -errno;
	return map_aligned(region, &copy, (size_t)info.st_size,
			   kind == DN_REGION_KEPT ? PROT_READ | PROT_WRITE : PROT_READ);
}

void dn_region_close(struct dn_region *region)
{
	if (!region->base)
		return;
	munmap(region->base, region->size);
	close(region->fd);
	*region = (struct dn_region){.fd = -1};
}
