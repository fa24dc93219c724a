#include "image/wire.h"

#include <errno.h>
#include <sys/socket.h>

static int failure(void)
{
	return errno == ECONNRESET ? -EPIPE : -errno;
}

int wire_send(int socket, const void *bytes, size_t size)
{
	for (size_t at = 0; at < size;) {
		ssize_t done = send(socket, (const char *)bytes + at, size - at, MSG_NOSIGNAL);

		if (done < 0 && errno != EINTR)
			return failure();
		at += done > 0 ? done : 0;
	}
	return 0;
}

int wire_receive(int socket, void *bytes, size_t size)
{
	for (size_t at = 0; at < size;) {
		ssize_t done = recv(socket, (char *)bytes + at, size - at, MSG_WAITALL);

		if (!done)
			return -EPIPE;
		if (done < 0 && errno != EINTR)
			return failure();
		at += done > 0 ? done : 0;
	}
	return 0;
}
