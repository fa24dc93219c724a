/* A call tries the cheapest way of waiting first, and falls through to the next:
 *
 * 1. If a poller runs on another core: post to its queue, and spin.
 * 2. Post to this core's station. If a worker lingers there, yield the core to it.
 * 3. Wake a worker, and yield.
 * 4. Sleep.
 *
 * Posting, waking and sleeping are enough for an answer; spinning and yielding only save time.
 */
#include "ring/client.h"

#include <errno.h>

#include "ring/wait.h"

/* A poller that has not taken a request by then is busy, or has lost its core. */
#define TAKE_PATIENCE_NS (5 * DN_MICROSECOND)
/* About what it costs to be woken from another core. */
#define ANSWER_PATIENCE_NS (50 * DN_MICROSECOND)

enum {
	YIELDS_MAX = 3,
	NAPS_PER_CHECK = 1000,
};

/* A hint, which a signal handler may change at any moment. */
static _Thread_local _Atomic uint32_t usual_buffer __attribute__((tls_model("initial-exec")));

/* A call in flight. */
struct flight {
	struct dn_ring_segment *segment;
	struct dn_buffer *buffer;
	uint32_t index;
	uint32_t serial;
	uint32_t session;
};

static uint32_t cpu_current(void)
{
	uint32_t cpu = 0;

#if defined(__x86_64__)
	/* Linux keeps the number in the limit of a segment descriptor, for the vDSO's getcpu. */
	const uint32_t selector = 15 * 8 + 3;
	bool valid;

	__asm__ volatile("lsl %2, %0" : "+r"(cpu), "=@ccz"(valid) : "r"(selector));
	if (dn_likely(valid))
		return cpu & 0xfff;
#endif
	dn_sys(SYS_getcpu, &cpu);
	return cpu;
}

static struct dn_route route_of(const struct dn_ring_segment *segment, uint32_t cpu)
{
	return atomic_load(&segment->routes[cpu % DN_CPUS_MAX]);
}

/* Pairs with the release in dn_ring_end(): the last owner has finished with the payload. */
static bool buffer_claim(const struct dn_ring_client *client, uint32_t index)
{
	_Atomic uint32_t *owner = &client->segment->buffers[index].owner;
	uint32_t none = 0;

	return !atomic_load_explicit(owner, memory_order_relaxed) &&
	       atomic_compare_exchange_strong(owner, &none, client->session);
}

/* The lowest, so that few payloads ever take memory. Waiters poll: a list of them would be one
 * more thing that a dying client could leave half changed. */
static int buffer_claim_lowest(const struct dn_ring_client *client)
{
	const struct timespec nap = {.tv_nsec = DN_MILLISECOND};

	for (unsigned naps = 1;; naps++) {
		for (int index = 0; index < DN_BUFFERS_MAX; index++)
			if (buffer_claim(client, index))
				return index;
		if (naps % NAPS_PER_CHECK == 0 && !client->pool_alive())
			return -ENOTCONN;
		dn_sys(SYS_nanosleep, &nap);
	}
}

static void call_prepare(const struct dn_ring_client *client, struct dn_ring_call *call,
			 uint32_t index)
{
	call->request = (struct dn_request){0};
	call->payload = client->segment->payloads[index];
	call->buffer = index;
	call->serial = 0;
}

int dn_ring_begin(const struct dn_ring_client *client, struct dn_ring_call *call)
{
	int index = atomic_load_explicit(&usual_buffer, memory_order_relaxed);

	if (dn_unlikely(!buffer_claim(client, index))) {
		index = buffer_claim_lowest(client);
		if (index < 0)
			return index;
		atomic_store_explicit(&usual_buffer, index, memory_order_relaxed);
	}
	call_prepare(client, call, index);
	return 0;
}

int dn_ring_try_begin(const struct dn_ring_client *client, struct dn_ring_call *call)
{
	for (uint32_t index = DN_BUFFERS_RESERVED; index < DN_BUFFERS_MAX; index++) {
		if (buffer_claim(client, index)) {
			call_prepare(client, call, index);
			return 0;
		}
	}
	return -EAGAIN;
}

void dn_ring_end(const struct dn_ring_client *client, struct dn_ring_call *call)
{
	uint32_t session = client->session;

	/* If the session has been reaped meanwhile, the buffer may be somebody else's. */
	atomic_compare_exchange_strong(&client->segment->buffers[call->buffer].owner, &session, 0);
}

/* Pairs with the store in dn_ring_reply(), which follows the reply and its payload. */
static bool flight_answered(const struct flight *flight)
{
	return atomic_load(&flight->buffer->answered) == flight->serial;
}

/* A process can outlive its session, whose buffers then pass to others. */
static bool flight_disowned(const struct flight *flight)
{
	return atomic_load(&flight->buffer->owner) != flight->session;
}

static bool flight_spin(const struct flight *flight, uint64_t patience_ns)
{
	uint64_t start = dn_rough_ns();

	do {
		for (int look = 0; look < 8; look++) {
			if (flight_answered(flight))
				return true;
			dn_spin_pause();
		}
	} while (dn_rough_ns() - start < patience_ns);
	return false;
}

static void poller_dismiss(struct dn_ring *ring, uint32_t poller)
{
	atomic_compare_exchange_strong(&ring->poller, &poller, 0);
}

/* Returns whether a poller took the request. */
static bool flight_offer(const struct flight *flight, uint32_t cpu)
{
	struct dn_ring *ring = &flight->segment->rings[route_of(flight->segment, cpu).group];
	uint32_t poller = atomic_load(&ring->poller);

	if (!poller)
		return false;
	if (poller == cpu + 1) {
		poller_dismiss(ring, poller);
		return false;
	}
	dn_queue_post(&ring->queue, flight->index);
	if (flight_spin(flight, TAKE_PATIENCE_NS))
		return true;
	if (dn_queue_remove(&ring->queue, flight->index))
		return false;
	/* A slow job: spare the others their wait for this poller. */
	if (!flight_spin(flight, ANSWER_PATIENCE_NS))
		poller_dismiss(ring, poller);
	return true;
}

/* Returns whether a worker has taken the request. A client that stays runnable needs no waking,
 * and so is not moved to an idle core, which takes ten times as long as the call. */
static bool flight_yield(const struct flight *flight, struct dn_station *station)
{
	for (int yields = 0; dn_queue_holds(&station->queue, flight->index); yields++)
		if (yields == YIELDS_MAX || !dn_station_yield(station))
			return false;
	return true;
}

static struct dn_station *flight_queue(const struct flight *flight, uint32_t cpu,
				       struct dn_route *route)
{
	/* Orders the serial before the route. A new service writes routes and then reads serials,
	 * so it finds every request that went by an old route. */
	atomic_thread_fence(memory_order_seq_cst);
	*route = route_of(flight->segment, cpu);

	struct dn_station *station = &flight->segment->rings[route->group].stations[route->station];

	dn_queue_post(&station->queue, flight->index);
	return station;
}

/* Returns whether the station has workers to hear it. */
static bool station_ring(struct dn_ring_segment *segment, struct dn_station *station)
{
	dn_bell_ring(&station->bell);
	if (atomic_load(&station->staffed))
		return true;
	dn_bell_ring(&segment->porter);
	return false;
}

static void flight_hand_over(const struct flight *flight, uint32_t cpu)
{
	struct dn_route route;
	struct dn_station *station = flight_queue(flight, cpu, &route);

	if (route.local && atomic_load_explicit(&station->lingering, memory_order_relaxed) &&
	    flight_yield(flight, station))
		return;
	if (station_ring(flight->segment, station) && route.local)
		flight_yield(flight, station);
}

static int flight_sleep(const struct flight *flight, bool (*pool_alive)(void))
{
	const struct timespec interval = {.tv_sec = 1};
	struct dn_buffer *buffer = flight->buffer;
	uint64_t checked = dn_rough_ns();
	uint32_t seen;

	/* We store sleeping and load answered; the service stores answered and loads sleeping. */
	atomic_store(&buffer->sleeping, DN_WAKE_ANSWERED);
	while ((seen = atomic_load(&buffer->answered)) != flight->serial &&
	       !flight_disowned(flight)) {
		/* Frequent signals would keep the timeout from ever expiring. */
		if (dn_futex_wait(&buffer->answered, seen, &interval) != -ETIMEDOUT &&
		    dn_rough_ns() - checked < 1000 * DN_MILLISECOND)
			continue;
		if (flight_answered(flight) || !pool_alive())
			break;
		/* The porter finds the request again, should anything have erased its posting. */
		dn_bell_ring(&flight->segment->porter);
		checked = dn_rough_ns();
	}
	if (flight_disowned(flight))
		return -ENOTCONN;
	atomic_store(&buffer->sleeping, 0);
	return flight_answered(flight) ? 0 : -ENOTCONN;
}

static struct flight flight_of(const struct dn_ring_client *client, const struct dn_ring_call *call)
{
	return (struct flight){client->segment, &client->segment->buffers[call->buffer],
			       call->buffer, call->serial, client->session};
}

static void flight_publish(struct flight *flight, const struct dn_request *request, uint32_t cpu)
{
	struct dn_buffer *buffer = flight->buffer;
	uint64_t serial = atomic_load_explicit(&buffer->serial, memory_order_relaxed) + 1;

	flight->serial = (uint32_t)serial;
	buffer->request = *request;
	atomic_store_explicit(&buffer->session, flight->session, memory_order_relaxed);
	atomic_store_explicit(&buffer->cpu, cpu, memory_order_relaxed);
	/* Pairs with the load in job_run(); without it a half-written request could be served. */
	atomic_store_explicit(&buffer->serial, serial, memory_order_release);
}

static int flight_land(const struct flight *flight, struct dn_reply *reply)
{
	const struct dn_buffer *buffer = flight->buffer;

	reply->result = buffer->reply.result;
	reply->handle = buffer->reply.handle;
	reply->info.id = buffer->reply.info.id;
	if (reply->info.id)
		reply->info = buffer->reply.info;
	return flight_disowned(flight) ? -ENOTCONN : 0;
}

int dn_ring_call(const struct dn_ring_client *client, struct dn_ring_call *call)
{
	struct flight flight = flight_of(client, call);
	uint32_t cpu = cpu_current();

	if (dn_unlikely(flight_disowned(&flight)))
		return -ENOTCONN;
	flight_publish(&flight, &call->request, cpu);
	if (!flight_offer(&flight, cpu))
		flight_hand_over(&flight, cpu);

	int error = flight_answered(&flight) ? 0 : flight_sleep(&flight, client->pool_alive);

	return error ? error : flight_land(&flight, &call->reply);
}

/* Never to the poller, which serves one request at a time. */
int dn_ring_post(const struct dn_ring_client *client, struct dn_ring_call *call, uint32_t chime)
{
	struct flight flight = flight_of(client, call);
	uint32_t cpu = cpu_current();
	struct dn_route route;

	if (flight_disowned(&flight))
		return -ENOTCONN;
	atomic_store(&flight.buffer->sleeping, DN_WAKE_CHIME + chime % DN_CHIMES_MAX);
	flight_publish(&flight, &call->request, cpu);
	call->serial = flight.serial;
	station_ring(flight.segment, flight_queue(&flight, cpu, &route));
	return 0;
}

int dn_ring_collect(const struct dn_ring_client *client, struct dn_ring_call *call)
{
	struct flight flight = flight_of(client, call);
	bool answered = flight_answered(&flight);

	if (flight_disowned(&flight))
		return -ENOTCONN;
	if (!answered)
		return -EAGAIN;
	atomic_store(&flight.buffer->sleeping, 0);
	return flight_land(&flight, &call->reply);
}

bool dn_ring_remind(const struct dn_ring_client *client)
{
	dn_bell_ring(&client->segment->porter);
	return client->pool_alive();
}
