/* Accounting for what is left to the kernel. */
#pragma once

#include "ring/reasons.h"

#define DN_LOG_VARIABLE "DANAUS_LOG"

/* log is a file's absolute path, "1" or "stderr" for standard error, or NULL. */
void dn_explain_to(const char *log);

/* Counts the reason, and writes a line about it if that was asked for. The subject is a path, or
 * else the descriptor fd, or else nothing. */
void dn_explain(enum dn_reason reason, const char *subject, int fd);
