/* The chunks of which clients make shared buffers.
 *
 * A client claims and frees chunks by itself. Those of an ended session are seized, and each is
 * freed once no job uses it, since a read that outlived its client would otherwise land in the next
 * owner's buffer. A job counts itself and then reads the owner; a reaper writes the owner and then
 * reads the count. So either the job is refused, or the chunk waits for it.
 */
#include <sys/mman.h>

#include "common/cleanup.h"
#include "ring/server_private.h"

static void chunk_clear(struct dn_ring_server *server, uint32_t chunk)
{
	_Atomic uint32_t *owner = &server->segment->chunk_owners[chunk];
	DN_GUARD(&server->clearing);

	if (atomic_load(owner) != DN_OWNER_SERVICE || atomic_load(&server->chunk_jobs[chunk]))
		return;
	madvise(server->segment->shared + (size_t)chunk * DN_CHUNK_BYTES, DN_CHUNK_BYTES,
		MADV_REMOVE);
	atomic_store(owner, 0);
}

void dn_chunks_reap(struct dn_ring_server *server, uint32_t owner)
{
	for (uint32_t chunk = 0; chunk < DN_CHUNKS_MAX; chunk++) {
		_Atomic uint32_t *word = &server->segment->chunk_owners[chunk];
		uint32_t seen = atomic_load(word);

		if ((owner ? seen == owner : seen != 0) &&
		    atomic_compare_exchange_strong(word, &seen, DN_OWNER_SERVICE))
			chunk_clear(server, chunk);
	}
}

/* Returns whether the session owns them all. They are counted as in use either way. */
static bool chunks_enter(struct dn_ring_server *server, uint32_t first, uint32_t end,
			 uint32_t session)
{
	bool owned = session && session != DN_OWNER_SERVICE;

	for (uint32_t chunk = first; chunk < end; chunk++) {
		atomic_fetch_add(&server->chunk_jobs[chunk], 1);
		owned &= atomic_load(&server->segment->chunk_owners[chunk]) == session;
	}
	return owned;
}

static void chunks_leave(struct dn_ring_server *server, uint32_t first, uint32_t end)
{
	for (uint32_t chunk = first; chunk < end; chunk++)
		if (atomic_fetch_sub(&server->chunk_jobs[chunk], 1) == 1 &&
		    atomic_load(&server->segment->chunk_owners[chunk]) == DN_OWNER_SERVICE)
			chunk_clear(server, chunk);
}

void dn_chunks_serve(struct dn_ring_server *server, struct dn_ring_job *job)
{
	const struct dn_reply refusal = {.result = -EFAULT};
	const struct dn_request *request = &job->request;
	uint64_t at = request->shared - 1;
	uint64_t size = request->op == DN_OP_READ ? request->size : request->payload_size;

	if (!size || size > DN_PAYLOAD_BYTES || at + size > DN_SHARED_BYTES) {
		dn_ring_reply(job, &refusal);
		return;
	}

	uint32_t first = (uint32_t)(at / DN_CHUNK_BYTES);
	uint32_t end = (uint32_t)((at + size - 1) / DN_CHUNK_BYTES + 1);

	job->payload = server->segment->shared + at;
	if (chunks_enter(server, first, end, job->session))
		server->handler(server->context, job);
	else
		dn_ring_reply(job, &refusal);
	chunks_leave(server, first, end);
}
