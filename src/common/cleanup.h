/* Resources bound to a scope. The cleanup preserves errno. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

static inline void dn_close_at(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

static inline pthread_mutex_t *dn_guard_enter(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	return mutex;
}

static inline void dn_guard_leave(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

#define dn_autoclose __attribute__((cleanup(dn_close_at)))

/* Holds mutex until the end of the scope. One per scope. */
// NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration
#define DN_GUARD(mutex)                                                                            \
	__attribute__((cleanup(dn_guard_leave), unused)) pthread_mutex_t *dn_guard =               \
		dn_guard_enter(mutex)
// NOLINTEND(bugprone-macro-parentheses)

/* Hands a dn_autoclose descriptor over to the caller. */
static inline int dn_take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}
