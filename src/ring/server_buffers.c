/* Serving and freeing request buffers.
 *
 * One thread at a time holds a buffer. Nobody waits for a hold: a thread that finds one leaves its
 * wish with the holder, who fulfils it on letting go.
 */
#include <sys/mman.h>

#include "ring/server_private.h"

enum {
	HELD = 1,
	WISH_SERVE = 2,
	WISH_CLEAR = 4,

	WARM_BUFFERS = 4, /* keep their payloads' memory when a session ends */
};

int dn_queue_take(struct dn_queue *queue, _Atomic uint32_t *cursor)
{
	int index;

	do
		index = dn_queue_find(queue, atomic_load_explicit(cursor, memory_order_relaxed));
	while (index >= 0 && !dn_queue_remove(queue, index));
	if (index >= 0)
		atomic_store_explicit(cursor, (index + 1) % DN_BUFFERS_MAX, memory_order_relaxed);
	return index;
}

/* Posts a buffer to the station nearest to its client. */
static struct dn_crew *buffer_post(struct dn_ring_server *server, uint32_t index)
{
	uint32_t cpu = atomic_load(&server->segment->buffers[index].cpu);
	struct dn_route route = atomic_load(&server->routes[cpu % DN_CPUS_MAX]);
	struct dn_crew *crew = &server->groups[route.group].crews[route.station];

	dn_queue_post(&crew->station->queue, index);
	return crew;
}

void dn_buffer_wake(struct dn_ring_server *server, uint32_t index)
{
	struct dn_buffer *buffer = &server->segment->buffers[index];
	uint32_t wish = atomic_load(&buffer->sleeping);

	if (wish == DN_WAKE_ANSWERED)
		dn_futex_wake(&buffer->answered, INT32_MAX);
	else if (wish)
		dn_chime_sound(server->segment, wish - DN_WAKE_CHIME);
}

/* Frees a held buffer that DN_OWNER_SERVICE owns. */
static void buffer_clear(struct dn_ring_server *server, uint32_t index)
{
	struct dn_buffer *buffer = &server->segment->buffers[index];

	/* Drops an unserved request. A client that is still there sees that it is not the owner. */
	atomic_store(&buffer->answered, (uint32_t)atomic_load(&buffer->serial));
	dn_buffer_wake(server, index);
	atomic_store(&buffer->sleeping, 0);
	atomic_store(&buffer->session, 0);
	if (index >= WARM_BUFFERS)
		madvise(server->segment->payloads[index], DN_PAYLOAD_BYTES, MADV_REMOVE);
	atomic_store(&buffer->owner, 0);
}

/* Returns true with the hold, or false having left the wish. */
static bool hold_take(struct dn_ring_server *server, uint32_t index, unsigned wish)
{
	_Atomic unsigned *state = &server->holds[index].state;
	unsigned seen = 0;

	while (!atomic_compare_exchange_weak(state, &seen, seen ? seen | wish : HELD))
		;
	return !seen;
}

static void hold_release(struct dn_ring_server *server, uint32_t index)
{
	_Atomic unsigned *state = &server->holds[index].state;
	bool serve = false;

	for (unsigned seen = HELD; !atomic_compare_exchange_strong(state, &seen, 0); seen = HELD) {
		unsigned wishes = atomic_exchange(state, HELD);

		if (wishes & WISH_CLEAR)
			buffer_clear(server, index);
		serve |= wishes & WISH_SERVE;
	}
	if (serve)
		dn_crew_alert(buffer_post(server, index));
}

static bool job_run(struct dn_ring_server *server, uint32_t index)
{
	struct dn_buffer *buffer = &server->segment->buffers[index];
	/* Pairs with the release in flight_publish(), which follows the request and its payload. */
	uint64_t serial = atomic_load(&buffer->serial);

	if ((uint32_t)serial == atomic_load(&buffer->answered))
		return false;

	struct dn_ring_job job = {
		.request = buffer->request,
		.session = atomic_load(&buffer->session),
		/* The nonce sets it apart from the ids of other segments; the top bit, from 0. */
		.id = (server->address.nonce + serial * DN_BUFFERS_MAX + index) | (uint64_t)1 << 63,
		.payload = server->segment->payloads[index],
		.server = server,
		.buffer = index,
		.serial = (uint32_t)serial,
	};

	if (job.request.shared && (job.request.op == DN_OP_READ || job.request.op == DN_OP_WRITE))
		dn_chunks_serve(server, &job);
	else
		server->handler(server->context, &job);
	return true;
}

bool dn_buffer_serve(struct dn_ring_server *server, uint32_t index)
{
	if (!hold_take(server, index, WISH_SERVE))
		return false;

	bool served = job_run(server, index);

	hold_release(server, index);
	return served;
}

void dn_ring_reply(const struct dn_ring_job *job, const struct dn_reply *reply)
{
	struct dn_buffer *buffer = &job->server->segment->buffers[job->buffer];

	if (reply->info.id)
		buffer->reply.info = reply->info;
	else
		buffer->reply.info.id = 0;
	buffer->reply.result = reply->result;
	buffer->reply.handle = reply->handle;
	/* Publishes the reply, and comes before the load of sleeping in dn_buffer_wake(). */
	atomic_store(&buffer->answered, job->serial);
}

static void buffer_seize(struct dn_ring_server *server, uint32_t index, uint32_t owner)
{
	if (atomic_compare_exchange_strong(&server->segment->buffers[index].owner, &owner,
					   DN_OWNER_SERVICE) &&
	    hold_take(server, index, WISH_CLEAR)) {
		buffer_clear(server, index);
		hold_release(server, index);
	}
}

void dn_ring_server_reap(struct dn_ring_server *server, uint32_t session)
{
	for (uint32_t index = 0; index < DN_BUFFERS_MAX; index++) {
		const struct dn_buffer *buffer = &server->segment->buffers[index];
		uint32_t owner = atomic_load(&buffer->owner);

		/* A free buffer that this session used last has memory that nobody is missing. */
		if (owner == session ||
		    (!owner && index >= WARM_BUFFERS && atomic_load(&buffer->session) == session))
			buffer_seize(server, index, owner);
	}
	dn_chunks_reap(server, session);
}

/* One that is ours and is held will be cleared by its holder; a second wish could come too late. */
static void buffer_reclaim(struct dn_ring_server *server, uint32_t index)
{
	const struct dn_buffer *buffer = &server->segment->buffers[index];
	uint32_t owner = atomic_load(&buffer->owner);

	if (owner != DN_OWNER_SERVICE) {
		if (owner || dn_buffer_pending(buffer))
			buffer_seize(server, index, owner);
	} else if (hold_take(server, index, 0)) {
		buffer_clear(server, index);
		hold_release(server, index);
	}
}

void dn_ring_server_reap_all(struct dn_ring_server *server, uint32_t session)
{
	struct dn_ring_segment *segment = server->segment;

	dn_ring_server_reap(server, session);
	for (uint32_t index = 0; index < DN_BUFFERS_MAX; index++)
		buffer_reclaim(server, index);
	dn_chunks_reap(server, 0);
	segment->nonce = server->address.nonce;
	segment->version = DN_PROTOCOL_VERSION;
	atomic_store(&segment->is_refused, 0);
}

void dn_buffers_recover(struct dn_ring_server *server)
{
	for (uint32_t index = 0; index < DN_BUFFERS_MAX; index++) {
		buffer_seize(server, index, DN_OWNER_SERVICE);
		dn_buffer_wake(server, index);
	}
	dn_chunks_reap(server, DN_OWNER_SERVICE);
}

void dn_buffers_repost(struct dn_ring_server *server)
{
	for (uint32_t index = 0; index < DN_BUFFERS_MAX; index++)
		if (dn_buffer_pending(&server->segment->buffers[index]) &&
		    !atomic_load(&server->holds[index].state))
			buffer_post(server, index);
}
