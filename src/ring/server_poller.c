/* Polling: one worker of a group spins on its core, so that clients on the others need no system
 * call. It burns a core, so it runs only while quick jobs come in quick succession and nobody else
 * wants that core.
 *
 * A poller may stop at any moment without telling anyone: a client whose request is not taken
 * withdraws it, and hands it over on its own core.
 */
#include "ring/server_private.h"

/* A hand-over costs a few microseconds, which matters only beside jobs and pauses this short. */
#define QUICK_NS (25 * DN_MICROSECOND)
#define IDLE_NS (100 * DN_MICROSECOND)
/* How often the poller offers its core to others, and the absence that shows that one took it. */
#define OFFER_INTERVAL_NS (100 * DN_MICROSECOND)
#define ABSENCE_NS (200 * DN_MICROSECOND)
/* A core whose own clients called this recently is not spare. */
#define IN_USE_NS (500 * DN_MICROSECOND)
#define BACK_OFF_MAX_NS (100 * DN_MILLISECOND)

enum {
	STREAK_TO_POLL = 16,
	BACK_OFF_FACTOR = 8, /* times the absence */
};

static uint64_t hint_get(const _Atomic uint64_t *hint)
{
	return atomic_load_explicit(hint, memory_order_relaxed);
}

static bool core_seems_spare(const struct dn_crew *crew, uint64_t now)
{
	return now >= hint_get(&crew->no_poll_until_ns) &&
	       now >= hint_get(&crew->last_job_ns) + IN_USE_NS;
}

static void poller_invite(struct dn_crew *crew, uint32_t client_cpu, uint64_t now)
{
	struct dn_group *group = crew->group;

	for (unsigned member = 0; member < group->count && !group->polled; member++) {
		struct dn_crew *host = &group->crews[member];

		/* Our own core will do if the client is outside the pool. */
		if (host->cpu == client_cpu || host->closed ||
		    !(host == crew ? now >= hint_get(&host->no_poll_until_ns)
				   : core_seems_spare(host, now)))
			continue;
		if (!atomic_exchange(&group->polled, true)) {
			host->invited = true;
			dn_crew_alert(host);
		}
	}
}

bool dn_poller_consider(struct dn_crew *crew, uint32_t client_cpu, uint64_t began_ns)
{
	uint64_t now = dn_rough_ns();
	uint64_t pause_ns = began_ns - hint_get(&crew->last_job_ns);
	bool quick = now - began_ns < QUICK_NS;
	unsigned streak = 0;

	if (quick && pause_ns < QUICK_NS)
		streak = atomic_load_explicit(&crew->streak, memory_order_relaxed) + 1;
	atomic_store_explicit(&crew->streak, streak % STREAK_TO_POLL, memory_order_relaxed);
	atomic_store_explicit(&crew->last_job_ns, now, memory_order_relaxed);
	if (streak == STREAK_TO_POLL)
		poller_invite(crew, client_cpu, now);
	return quick && pause_ns < IN_USE_NS;
}

/* Returns false, and keeps pollers off this core for a while, if another thread has had it. */
static bool core_kept(struct dn_crew *crew, uint64_t since_ns, uint64_t now)
{
	if (now - since_ns < ABSENCE_NS)
		return true;
	atomic_store_explicit(&crew->no_poll_until_ns,
			      now + dn_min((now - since_ns) * BACK_OFF_FACTOR, BACK_OFF_MAX_NS),
			      memory_order_relaxed);
	return false;
}

static bool core_offer(struct dn_crew *crew)
{
	uint64_t before = dn_rough_ns();

	sched_yield();
	return core_kept(crew, before, dn_rough_ns());
}

static void poller_loop(struct dn_crew *crew)
{
	struct dn_ring_server *server = crew->server;
	struct dn_ring *ring = crew->group->ring;
	_Atomic uint32_t cursor = 0;
	uint64_t now = dn_rough_ns(), last_job = now, last_offer = now;

	while (atomic_load(&ring->poller) == crew->cpu + 1 && !server->stopping && !crew->closed) {
		uint64_t before = now;
		int index = dn_queue_take(&ring->queue, &cursor);

		if (index < 0 || !dn_buffer_serve(server, index)) {
			now = dn_rough_ns();
			if (!core_kept(crew, before, now) || now - last_job > IDLE_NS)
				return;
			continue;
		}
		dn_buffer_wake(server, index);
		now = last_job = dn_rough_ns();
		/* Just after a reply, when the client is least likely to miss us. */
		if (now - last_offer > OFFER_INTERVAL_NS) {
			if (!core_offer(crew))
				return;
			now = last_job = last_offer = dn_rough_ns();
		}
	}
}

void dn_poller_run(struct dn_crew *crew)
{
	struct dn_group *group = crew->group;

	if (core_offer(crew)) {
		atomic_store(&group->ring->poller, crew->cpu + 1);
		poller_loop(crew);
		atomic_store(&group->ring->poller, 0);
	}
	group->polled = false;
}
