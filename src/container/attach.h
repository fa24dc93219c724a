/* Joining the command's own streams and signals to a process in a container. */
#pragma once

#include "container/runtime.h"

/* Everything is borrowed, except input. */
struct dn_attachment {
	int process;  /* a pidfd, to which signals are passed on */
	int terminal; /* its master, or -1 */
	int input;    /* where standard input goes, or -1; closed at its end */
	int outputs[DN_OUTPUTS];
	int finished; /* becomes readable once the process has ended */
	/* Our own output of that number is closed, and so should the process's be. */
	void (*output_lost)(void *context, int output);
	void *context;
};

/* Sets the first four. It takes over input, a pipe or -1, and uses the terminal in its place. */
void dn_attachment_fill(struct dn_attachment *attachment, const struct dn_launched *launched,
			int input);

/* Returns when it has finished, and its output has been passed on. Once in a command's life. */
void dn_attach(const struct dn_attachment *attachment);

/* The "consoleSize" of an OCI process; NULL if we have no terminal. */
json_t *dn_terminal_describe_size(void);
