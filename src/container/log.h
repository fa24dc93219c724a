/* A container's output, in its state directory: two files of bounded size, of frames that each
 * carry a version, a stream and some bytes. Only the monitor writes. */
#pragma once

#include "container/container.h"

enum {
	DN_LOG_FRAME_BYTES = 1 << 15
};

struct dn_output_log {
	const struct dn_container *container;
	int fd; /* or -1 */
	off_t size;
};

/* Output that cannot be logged is left out, so neither of these fails. */
void dn_output_log_open(struct dn_output_log *log, const struct dn_container *container);
void dn_output_log_add(struct dn_output_log *log, int stream, const void *data, size_t size);

/* Copies the log to standard output and error; with follow, until the container has ended. */
int dn_output_log_print(const struct dn_container *container, bool follow, struct dn_error *error);
