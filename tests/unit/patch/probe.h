/* What the test preload library, probe.c, offers to the programs that it is loaded into. */
#pragma once

#include <stdbool.h>

#include "preload/hook.h"

/* The descriptor of the socket to the plan server. */
#define PROBE_SOCKET_VARIABLE "PROBE_SOCKET"
/* If set, the program itself installs the hook. Otherwise all but futex and getppid are wanted. */
#define PROBE_LATE_VARIABLE "PROBE_LATE"
/* If set, the process exits in its constructor, with 1 if it has foreign system calls. */
#define PROBE_FOREIGN_VARIABLE "PROBE_FOREIGN"

enum {
	PROBE_NOT_INSTALLED = 99, /* an exit status */
	PROBE_IGNORED_FD = 11,	  /* the one that is not ours, for DN_WANT_IF_OURS */
};

struct probe {
	int (*install)(void);
	bool (*foreign_syscalls)(void);
	bool (*objects_changed)(void);
	const char *(*getenv)(const char *name);
	int (*clock_gettime)(clockid_t clock, struct timespec *time);
	uint8_t *wanted;

	/* The program may set these, to stand in for the dispatcher. */
	enum dn_verdict (*volatile dispatch)(struct dn_syscall *call);
	long (*volatile after)(const struct dn_syscall *call, long result);

	_Atomic unsigned calls[DN_SYSCALLS_MAX];
	_Atomic unsigned returns[DN_SYSCALLS_MAX];
};
