/* The OCI runtime: runc, or a program with its command line.
 *
 * It starts a process and leaves. The caller becomes that process's parent, and holds the other
 * ends of its streams: the process never gets a descriptor that anybody else uses.
 */
#pragma once

#include "container/container.h"

/* What starting gives if the program to run is not there, or cannot be run. */
#define DN_PROGRAM_MISSING (-ENOPKG)
#define DN_PROGRAM_UNFIT (-ENOEXEC)

enum {
	DN_OUTPUTS = 2 /* standard output and error */
};

/* Descriptors that the caller owns, or -1. */
struct dn_launched {
	pid_t pid;
	int process;  /* a pidfd */
	int terminal; /* the master, if it has one; then outputs[0] is a duplicate */
	int outputs[DN_OUTPUTS];
};

#define DN_LAUNCHED_INIT                                                                           \
	{                                                                                          \
		.process = -1, .terminal = -1, .outputs = { -1, -1 }                               \
	}
void dn_launched_close(struct dn_launched *launched);

/* Finds wanted, a name or a path; or if that is NULL, runc or else crun. */
int dn_runtime_find(const char *wanted, struct dn_pathname *program, struct dn_error *error);

/* Start the bundle's process, or another (an OCI "process") beside it. Without a terminal it reads
 * input, which is borrowed: a pipe, or -1 for nothing. An interrupt gives -EINTR. */
int dn_runtime_run(const struct dn_container *container, bool terminal, int input,
		   struct dn_launched *launched, struct dn_error *error);
int dn_runtime_exec(const struct dn_container *container, const json_t *process, int input,
		    struct dn_launched *launched, struct dn_error *error);

/* For a container that the runtime has not made as we asked, and that only it can find. */
void dn_runtime_delete(const struct dn_container *container);

/* Closes an output that nobody wants. A terminal has other users, so the process gets SIGHUP. */
void dn_launched_hang_up(struct dn_launched *launched, int output);

/* Waits for the process. Returns its exit status, or 128 plus the signal that ended it. */
int dn_launched_reap(const struct dn_launched *launched);
