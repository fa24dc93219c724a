/* The sizes that the service and its clients agree on. Changing one changes the protocol. */
#pragma once

/* The tests build a library of another. */
#ifndef DN_PROTOCOL_VERSION
#define DN_PROTOCOL_VERSION 2
#endif

enum {
	DN_IDENTITIES_MAX = 64, /* attached at once, per pool; the rest stay on FUSE */
	DN_SESSIONS_MAX = 2048, /* processes attached at once, per identity; likewise */
	DN_BUFFERS_MAX = 512,	/* calls in flight, per identity; the rest wait */
	DN_LOCK_BELLS = 1024,	/* that waiters for locks share, per identity */
	DN_PAYLOAD_BYTES = 1 << 20,
	DN_CHUNK_BYTES = 1 << 18, /* shared buffers are made of whole chunks */
	DN_CHUNKS_MAX = 2048,	  /* per identity */
	DN_MOUNTS_MAX = 1024,
};
