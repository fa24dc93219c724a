/* Why a client left something to the kernel. It counts these in its session page. */
#pragma once

enum dn_reason {
	DN_REASON_KERNEL_COPY, /* the service answered DN_HAND_OVER */
	DN_REASON_DENIED,      /* the kernel has the last word on a denial */
	DN_REASON_UNUSUAL,     /* a flag, a kind of file or an error that only the kernel knows */
	DN_REASON_LEFT_MOUNT,  /* a link, ".." or another mount took the path out of the pool */
	DN_REASON_RESTRICTED,  /* the process makes calls that the library cannot see */
	DN_REASON_NO_SERVICE,  /* the session or the node has gone */
	DN_REASON_MADE_REAL,   /* a light descriptor was opened through FUSE after all */
	DN_REASON_ANNOUNCED, /* a real one was mapped or passed on, and its writes left the ring */
	DN_REASON_COUNT
};

static inline const char *dn_reason_name(enum dn_reason reason)
{
	static const char names[DN_REASON_COUNT][12] = {
		[DN_REASON_KERNEL_COPY] = "kernel_copy", [DN_REASON_DENIED] = "denied",
		[DN_REASON_UNUSUAL] = "unusual",	 [DN_REASON_LEFT_MOUNT] = "left_mount",
		[DN_REASON_RESTRICTED] = "restricted",	 [DN_REASON_NO_SERVICE] = "no_service",
		[DN_REASON_MADE_REAL] = "made_real",	 [DN_REASON_ANNOUNCED] = "announced",
	};

	return names[reason];
}
