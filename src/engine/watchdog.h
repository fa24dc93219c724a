/* The supervisor's judgement of whether a living service is hung.
 *
 * It is hung if it stays stopped, or if a call stays unanswered while nothing that the call could
 * be waiting for uses the backend. Looks are counted rather than time, so that a pause of the whole
 * host condemns nobody. While no call is in progress there is no timer.
 */
#pragma once

#include "common/keeper.h"
#include "common/pulse.h"
#include "common/region.h"

struct dn_watchdog {
	unsigned timeout_s; /* 0 for never */
	struct dn_region pulse;
	int bell;	  /* readable when a look is wanted */
	uint64_t look_ns; /* when the next is due, or 0 */
	bool stopped;
	unsigned stopped_looks;
	struct dn_watchdog_sample *samples; /* by thread, at the last look */
};

/* For one service, to which the keeper will pass the pulse. Close it even after a failure. */
int dn_watchdog_open(struct dn_watchdog *dog, unsigned timeout_s, struct dn_keeper *keeper);
void dn_watchdog_close(struct dn_watchdog *dog);

/* The service has been stopped by a signal, or continued. */
void dn_watchdog_note_stop(struct dn_watchdog *dog, bool stopped);

/* How long to sleep at most, as poll() takes it. */
int dn_watchdog_timeout_ms(const struct dn_watchdog *dog);

/* To be called after every sleep. Returns how the service is hung, or NULL. */
const char *dn_watchdog_check(struct dn_watchdog *dog);
