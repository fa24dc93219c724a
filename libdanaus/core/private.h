/* The library's own descriptors. They are close-on-exec and sit at high numbers, and the program is
 * told that they are not open. Those that it closes unseen are noticed, and opened again. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

enum dn_private {
	DN_PRIVATE_SOCKET,
	DN_PRIVATE_PLACEHOLDER, /* light descriptors are duplicates of it */
	DN_PRIVATE_MOUNTINFO,
	DN_PRIVATE_COUNT
};

extern _Atomic int dn_private_numbers[DN_PRIVATE_COUNT]; /* each plus one */

/* Returns -1 if it is not open. Without the lock, the number may be out of date. */
static inline int dn_private_fd(enum dn_private which)
{
	return atomic_load(&dn_private_numbers[which]) - 1;
}

static inline bool dn_private_owns(int fd)
{
	bool owns = false;

	for (int which = 0; which < DN_PRIVATE_COUNT; which++)
		owns |= dn_private_fd(which) == fd;
	return owns && fd >= 0;
}

/* The lowest of them that is at least fd, or -1. */
int dn_private_next(unsigned fd);

/* The rest need the lock. */

/* As dn_private_fd(), after making sure that it is still the file that we opened. */
int dn_private_verify(enum dn_private which);

/* Takes fd over, in place of the one before. Returns its new number or -errno; passes on an fd that
 * is itself -errno. */
int dn_private_adopt(enum dn_private which, int fd);

void dn_private_close(enum dn_private which);

/* Frees the number fd, if it is one of ours, by moving elsewhere. */
void dn_private_vacate(int fd);
