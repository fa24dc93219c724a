#include "container/relay.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"

/* More than a pipe holds. Its other end may have been passed to a process that lives on. */
#define DRAIN_BYTES_MAX (2 << 20)

void dn_relay_start(struct dn_relay *relay, struct dn_output_log *log, int stream, int from, int to)
{
	*relay = (struct dn_relay){.log = log, .stream = stream, .from = from, .to = to};
	fcntl(from, F_SETFL, O_NONBLOCK);
	fcntl(to, F_SETFL, O_NONBLOCK);
}

struct pollfd dn_relay_wanted(const struct dn_relay *relay)
{
	if (relay->pending_bytes)
		return (struct pollfd){.fd = relay->to, .events = POLLOUT};
	return (struct pollfd){.fd = relay->from, .events = POLLIN};
}

static void pending_send(struct dn_relay *relay)
{
	ssize_t sent =
		relay->pending_bytes ? write(relay->to, relay->pending, relay->pending_bytes) : 0;

	if (sent < 0 && errno != EAGAIN) {
		dn_close_at(&relay->to);
		relay->pending_bytes = 0;
	} else if (sent > 0) {
		relay->pending_bytes -= sent;
		memmove(relay->pending, relay->pending + sent, relay->pending_bytes);
	}
}

static void pending_add(struct dn_relay *relay, const char *data, size_t size)
{
	char *grown = relay->to < 0 ? NULL : realloc(relay->pending, relay->pending_bytes + size);

	if (!grown)
		return;
	memcpy(grown + relay->pending_bytes, data, size);
	relay->pending = grown;
	relay->pending_bytes += size;
}

static size_t output_take(struct dn_relay *relay)
{
	char data[DN_LOG_FRAME_BYTES];
	ssize_t size = read(relay->from, data, sizeof(data));

	if (size <= 0) {
		/* A terminal ends with EIO. */
		if (!size || errno != EAGAIN)
			dn_close_at(&relay->from);
		return 0;
	}
	dn_output_log_add(relay->log, relay->stream, data, size);
	pending_add(relay, data, size);
	return size;
}

void dn_relay_step(struct dn_relay *relay)
{
	if (!relay->pending_bytes)
		output_take(relay);
	pending_send(relay);
}

void dn_relay_drain(struct dn_relay *relay)
{
	for (size_t total = 0, size; total < DRAIN_BYTES_MAX && (size = output_take(relay));)
		total += size;
	pending_send(relay);
}

void dn_relay_finish(struct dn_relay *relay)
{
	while (relay->pending_bytes) {
		poll(&(struct pollfd){.fd = relay->to, .events = POLLOUT}, 1, -1);
		pending_send(relay);
	}
	free(relay->pending);
	relay->pending = NULL;
	dn_close_at(&relay->from);
	dn_close_at(&relay->to);
}
