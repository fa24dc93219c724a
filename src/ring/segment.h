/* The System V segment that one identity's processes share with the service. Clients can write to
 * all of it, so the service copies what it reads there, and checks the copy. */
#pragma once

#include "ring/pages.h"
#include "ring/session.h"
#include "ring/sizes.h"

struct dn_ring_segment {
	uint64_t nonce; /* random: tells this segment from another with the same id */

	struct dn_session_page sessions[DN_SESSIONS_MAX];
	_Atomic uint8_t hints[DN_PAGE_HINTS];
	alignas(4096) char payloads[DN_BUFFERS_MAX][DN_PAYLOAD_BYTES];
};
