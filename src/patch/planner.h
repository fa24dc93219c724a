/* The service's part in patching a C library: it finds the system calls, once per build. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "ring/attach.h"

struct dn_planner;

/* Returns NULL without memory. */
struct dn_planner *dn_planner_create(void);
void dn_planner_destroy(struct dn_planner *planner);

/* Answers DN_ATTACH_PLAN, on any thread. image is the descriptor that came with the request, or -1;
 * it stays the caller's, and nothing about it is trusted. Plans are kept per user, so that none can
 * plant one for another. Returns a sealed memfd that the caller owns, or -errno. */
int dn_planner_get(struct dn_planner *planner, uid_t uid, const uint8_t key[DN_PLAN_KEY_BYTES],
		   int image);
