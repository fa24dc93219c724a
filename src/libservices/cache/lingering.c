/* A thread waits for the closing of the clients' descriptions, for as long as any segment lingers.
 */
#include "libservices/cache/lingering.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/thread.h"

enum {
	/* The kernel reports a closing before it drops the lock, so we look again, ever later. */
	RECHECK_FIRST_MS = 2,
	RECHECK_LAST_MS = 1024,
};

struct lingerer {
	struct lingerer *next;
	struct dn_region region;
	uint64_t domain;
	int watch;
};

struct fd_path {
	char text[32];
};

static struct fd_path path_of(const struct dn_region *region)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", region->fd);
	return path;
}

static void handout_open(struct handout *handout, const struct dn_region *region)
{
	handout->fd = open(path_of(region).text, O_RDWR | O_CLOEXEC);
	handout->is_open = handout->fd >= 0;
	if (handout->is_open)
		flock(handout->fd, LOCK_SH | LOCK_NB);
}

int cache_handout_copy(struct handout *handout, const struct dn_region *region)
{
	if (!handout->is_open)
		handout_open(handout, region);
	return handout->is_open ? fcntl(handout->fd, F_DUPFD_CLOEXEC, 0) : -1;
}

void cache_handout_close(struct handout *handout)
{
	if (handout->is_open)
		close(handout->fd);
	handout->is_open = false;
}

static bool is_mapped(const struct dn_region *region)
{
	if (flock(region->fd, LOCK_EX | LOCK_NB) < 0)
		return errno == EWOULDBLOCK;
	flock(region->fd, LOCK_UN);
	return false;
}

bool cache_handout_is_mapped(struct handout *handout, const struct dn_region *region)
{
	cache_handout_close(handout);
	if (!is_mapped(region))
		return false;
	handout_open(handout, region);
	return true;
}

/* With the lock, as are the next three. Removing the watch wakes the thread. */
static struct dn_region lingerer_remove(struct lingering *lingering, struct lingerer *lingerer)
{
	struct dn_region region = lingerer->region;

	inotify_rm_watch(lingering->closings, lingerer->watch);
	lingering->bytes -= region.size;
	LL_DELETE(lingering->list, lingerer);
	free(lingerer);
	return region;
}

static void unmapped_free(struct lingering *lingering)
{
	struct lingerer *lingerer, *next;

	LL_FOREACH_SAFE(lingering->list, lingerer, next) {
		if (is_mapped(&lingerer->region))
			continue;

		struct dn_region region = lingerer_remove(lingering, lingerer);

		dn_region_close(&region);
	}
	pthread_cond_broadcast(&lingering->changed);
}

/* Returns how long to wait the next time. Lets go of the lock meanwhile. */
static int closing_await(struct lingering *lingering, int timeout_ms)
{
	struct pollfd closings = {.fd = lingering->closings, .events = POLLIN};
	char events[4096];

	pthread_mutex_unlock(&lingering->lock);

	bool heard = poll(&closings, 1, timeout_ms) && read(closings.fd, events, sizeof(events));

	pthread_mutex_lock(&lingering->lock);
	if (heard)
		return RECHECK_FIRST_MS;
	return timeout_ms < RECHECK_LAST_MS ? 8 * timeout_ms : -1;
}

static void *closings_watch(void *argument)
{
	struct lingering *lingering = argument;

	pthread_mutex_lock(&lingering->lock);
	for (int timeout_ms = RECHECK_FIRST_MS; lingering->list; unmapped_free(lingering))
		timeout_ms = closing_await(lingering, timeout_ms);

	int closings = dn_take_fd(&lingering->closings);

	pthread_cond_broadcast(&lingering->changed);
	pthread_mutex_unlock(&lingering->lock);
	/* After the lock has gone, as it takes the kernel a while. */
	dn_close_at(&closings);
	return NULL;
}

static bool watcher_start(struct lingering *lingering)
{
	if (lingering->closings >= 0)
		return true;
	lingering->closings = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	if (lingering->closings >= 0 &&
	    dn_thread_start(NULL, "dn-lingering", NULL, closings_watch, lingering) < 0)
		dn_close_at(&lingering->closings);
	return lingering->closings >= 0;
}

static bool lingerer_list(struct lingering *lingering, const struct dn_region *region,
			  uint64_t domain)
{
	DN_GUARD(&lingering->lock);
	struct lingerer *lingerer = watcher_start(lingering) ? malloc(sizeof(*lingerer)) : NULL;

	if (!lingerer)
		return false;
	*lingerer = (struct lingerer){
		.region = *region,
		.domain = domain,
		.watch = inotify_add_watch(lingering->closings, path_of(region).text, IN_CLOSE),
	};
	if (lingerer->watch < 0) {
		free(lingerer);
		return false;
	}
	LL_PREPEND(lingering->list, lingerer);
	lingering->bytes += region->size;
	/* The last client may have let go before the watch began. This closing is heard. */
	int nudge = open(path_of(region).text, O_RDONLY | O_CLOEXEC);

	dn_close_at(&nudge);
	return true;
}

/* One that cannot be watched is closed: its memory still returns when the clients let go. */
void cache_lingering_add(struct lingering *lingering, struct dn_region *region, uint64_t domain)
{
	if (is_mapped(region) && lingerer_list(lingering, region, domain))
		*region = (struct dn_region){.fd = -1};
	else
		dn_region_close(region);
}

bool cache_lingering_reuse(struct lingering *lingering, struct dn_region *region, uint64_t domain)
{
	DN_GUARD(&lingering->lock);
	struct lingerer *lingerer;

	LL_SEARCH_SCALAR(lingering->list, lingerer, domain, domain);
	if (!lingerer)
		return false;
	*region = lingerer_remove(lingering, lingerer);
	return true;
}

uint64_t cache_lingering_measure(struct lingering *lingering, unsigned patience_ms)
{
	uint64_t end_ns = dn_monotonic_ns() + patience_ms * DN_NS_PER_MS;
	DN_GUARD(&lingering->lock);

	while (patience_ms && lingering->list &&
	       dn_cond_wait_until(&lingering->changed, &lingering->lock, end_ns))
		continue;
	return lingering->bytes;
}

void cache_lingering_init(struct lingering *lingering)
{
	*lingering = (struct lingering){.closings = -1};
	pthread_mutex_init(&lingering->lock, NULL);
	pthread_cond_init(&lingering->changed, NULL);
}

void cache_lingering_destroy(struct lingering *lingering)
{
	DN_GUARD(&lingering->lock);

	while (lingering->list) {
		struct dn_region region = lingerer_remove(lingering, lingering->list);

		dn_region_close(&region);
	}
	while (lingering->closings >= 0)
		pthread_cond_wait(&lingering->changed, &lingering->lock);
}
