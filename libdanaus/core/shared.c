/* A fork may copy these books while another thread changes them. So a buffer enters them before it
 * is mapped, and leaves after it is unmapped. */
#include "core/shared.h"

#include <string.h>

#include "core/kernel.h"
#include "core/own.h"
#include "core/session.h"

enum {
	/* For a smaller piece of a vector, a request of its own costs more than a copy. */
	PIECE_BYTES_MIN = 64 << 10,
};

static char *_Atomic window; /* DN_SHARED_BYTES, from the first buffer on */
/* At a buffer's first chunk, how many it has. Guarded by the lock. */
static uint16_t lengths[DN_CHUNKS_MAX];
/* The session under which each chunk of the window is shared, or 0. */
static _Atomic uint32_t sharers[DN_CHUNKS_MAX];

static char *window_at(uint32_t chunk)
{
	return window + (size_t)chunk * DN_CHUNK_BYTES;
}

bool dn_shared_holds(const void *buffer)
{
	return window && (uintptr_t)buffer - (uintptr_t)window < DN_SHARED_BYTES;
}

static bool is_ours(uint32_t chunk)
{
	uint32_t session = sharers[chunk];

	return session && dn_session_is_attached() && session == dn_session.client.session &&
	       session == dn_session.client.segment->chunk_owners[chunk];
}

uint32_t dn_shared_locate(const void *start, size_t size)
{
	if (!dn_shared_holds(start))
		return 0;

	size_t at = (const char *)start - window;

	if (!size || size > DN_SHARED_BYTES - at)
		return 0;
	for (size_t chunk = at / DN_CHUNK_BYTES; chunk * DN_CHUNK_BYTES < at + size; chunk++)
		if (!is_ours((uint32_t)chunk))
			return 0;
	return (uint32_t)at + 1;
}

uint32_t dn_shared_step(const struct iovec *parts, size_t at, size_t *size, bool may_shorten)
{
	if (dn_likely(!window))
		return 0;
	for (; at >= parts->iov_len; parts++)
		at -= parts->iov_len;

	const char *start = (const char *)parts->iov_base + at;
	size_t length = parts->iov_len - at;

	while (length < *size && (++parts)->iov_base == start + length)
		length += parts->iov_len;
	if (length < *size && (!may_shorten || length < PIECE_BYTES_MIN))
		return 0;
	length = dn_min(length, *size);

	uint32_t shared = dn_shared_locate(start, length);

	if (shared)
		*size = length;
	return shared;
}

static void disown(uint32_t first, uint32_t count)
{
	for (uint32_t chunk = first; chunk < first + count; chunk++) {
		uint32_t session = dn_session.client.session;

		atomic_compare_exchange_strong(&dn_session.client.segment->chunk_owners[chunk],
					       &session, 0);
	}
}

/* Claims the first run that is free both in the segment and in the window. Returns it, or -1. */
static int claim(uint32_t count)
{
	_Atomic uint32_t *owners = dn_session.client.segment->chunk_owners;
	uint32_t run = 0;

	for (uint32_t chunk = 0; chunk < DN_CHUNKS_MAX;) {
		uint32_t none = 0;

		if (lengths[chunk] || !atomic_compare_exchange_strong(&owners[chunk], &none,
								      dn_session.client.session)) {
			disown(chunk - run, run);
			run = 0;
			chunk += (uint32_t)dn_max(lengths[chunk], 1);
			continue;
		}
		chunk++;
		if (++run == count)
			return (int)(chunk - run);
	}
	disown(DN_CHUNKS_MAX - run, run);
	return -1;
}

static void set_sharer(uint32_t first, uint32_t session)
{
	for (uint32_t chunk = first; chunk < first + lengths[first]; chunk++)
		sharers[chunk] = session;
}

void *dn_shared_alloc(size_t size)
{
	if (size > DN_SHARED_BYTES)
		return NULL;
	if (!window)
		window = dn_kernel_zeros(NULL, DN_SHARED_BYTES, PROT_NONE);

	size_t bytes = dn_round_up(size, DN_CHUNK_BYTES);
	int first = window ? claim((uint32_t)(bytes / DN_CHUNK_BYTES)) : -1;

	if (first < 0)
		return NULL;
	/* The service keeps a session for the chunks that it had when its connection ended. */
	if (!dn_session_is_connected()) {
		disown(first, (uint32_t)(bytes / DN_CHUNK_BYTES));
		return NULL;
	}
	dn_own.claimed_chunks = true;
	lengths[first] = (uint16_t)(bytes / DN_CHUNK_BYTES);
	set_sharer(first, dn_session.client.session);
	/* With an old size of 0, this maps the same pages again. */
	if (dn_sys(SYS_mremap, dn_session.client.segment->shared + (size_t)first * DN_CHUNK_BYTES,
		   0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, window_at(first)) >= 0)
		return window_at(first);
	dn_shared_free(window_at(first));
	return NULL;
}

/* Gives a buffer's chunks back, once the window no longer maps them. */
static void release(uint32_t first)
{
	struct dn_ring_segment *segment = dn_session.client.segment;
	uint32_t session = sharers[first];
	size_t bytes = (size_t)lengths[first] * DN_CHUNK_BYTES;

	if (!dn_own.claimed_chunks || !session || session != dn_session.client.session ||
	    session != segment->chunk_owners[first])
		return;

	char *chunks = segment->shared + (size_t)first * DN_CHUNK_BYTES;

	/* It is refused for memory that the program has locked. */
	if (dn_sys(SYS_madvise, chunks, bytes, MADV_REMOVE) < 0)
		memset(chunks, 0, bytes);
	disown(first, lengths[first]);
}

void dn_shared_free(void *buffer)
{
	uint32_t first = (uint32_t)(((char *)buffer - window) / DN_CHUNK_BYTES);

	if (!lengths[first])
		return;
	dn_kernel_zeros(window_at(first), (size_t)lengths[first] * DN_CHUNK_BYTES, PROT_NONE);
	release(first);
	set_sharer(first, 0);
	lengths[first] = 0;
}

static void make_private(char *buffer, size_t bytes, bool keep_contents)
{
	const int protection = PROT_READ | PROT_WRITE;
	char *copy = keep_contents ? dn_kernel_zeros(NULL, bytes, protection) : NULL;

	if (copy)
		memcpy(copy, buffer, bytes);
	if (!copy ||
	    dn_sys(SYS_mremap, copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) < 0)
		dn_kernel_zeros(buffer, bytes, protection);
	dn_sys(SYS_madvise, buffer, bytes, MADV_WIPEONFORK);
}

void dn_shared_withdraw(bool keep_contents)
{
	for (uint32_t first = 0; window && first < DN_CHUNKS_MAX; first++) {
		if (!lengths[first] || !sharers[first])
			continue;
		make_private(window_at(first), (size_t)lengths[first] * DN_CHUNK_BYTES,
			     keep_contents);
		release(first);
		set_sharer(first, 0);
	}
}
