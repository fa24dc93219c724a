/* One of a container's outputs, in its monitor: it is logged, and copied to an attached command.
 * While that does not read, neither does the relay. Nothing blocks but dn_relay_finish(). */
#pragma once

#include <poll.h>

#include "container/log.h"

struct dn_relay {
	struct dn_output_log *log;
	int stream;
	int from, to; /* owned; -1 once closed */
	char *pending;
	size_t pending_bytes;
};

void dn_relay_start(struct dn_relay *relay, struct dn_output_log *log, int stream, int from,
		    int to);

/* What to wait for before the next step. */
struct pollfd dn_relay_wanted(const struct dn_relay *relay);
void dn_relay_step(struct dn_relay *relay);

/* Once the container has ended: logs all that it left; and waits until the command has it. */
void dn_relay_drain(struct dn_relay *relay);
void dn_relay_finish(struct dn_relay *relay);
