/* The threads that have lately called through FUSE, and the processes that were refused the rings.
 *
 * One entry gives way to another, and two threads may race for it: it is only for people to read.
 */
#pragma once

#include <jansson.h>

#include "common/account.h"

void dn_callers_count(uint32_t thread, dn_account account);

/* status is the -errno of its greeting. */
void dn_callers_refuse(uint32_t pid, int status);

/* An array of objects with thread, account, requests, and refusal (an errno, or 0). */
json_t *dn_callers_describe(void);
