#include "engine/watchdog.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "engine/handover.h"

#define LOOK_INTERVAL_NS DN_NS_PER_S

struct dn_watchdog_sample {
	uint32_t calls, backend_calls;
	bool lingers;	  /* in the same call as at the look before */
	unsigned strikes; /* looks at which nothing explained that */
};

int dn_watchdog_open(struct dn_watchdog *dog, unsigned timeout_s, struct dn_keeper *keeper)
{
	*dog = (struct dn_watchdog){.timeout_s = timeout_s,
				    .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
	if (dog->bell < 0)
		return -errno;
	dog->samples = calloc(DN_PULSE_THREADS, sizeof(*dog->samples));
	if (!dog->samples)
		return -ENOMEM;

	int status = dn_region_create(&dog->pulse, "danaus-pulse", sizeof(struct dn_pulse),
				      DN_REGION_KEPT);

	if (!status)
		status = dn_keeper_put(keeper, DN_KEPT_PULSE, dog->pulse.fd);
	return status < 0 ? status : dn_keeper_put(keeper, DN_KEPT_PULSE_BELL, dog->bell);
}

void dn_watchdog_close(struct dn_watchdog *dog)
{
	dn_region_close(&dog->pulse);
	dn_close_at(&dog->bell);
	free(dog->samples);
	*dog = (struct dn_watchdog){.bell = -1};
}

static void look_schedule(struct dn_watchdog *dog)
{
	if (dog->timeout_s && !dog->look_ns)
		dog->look_ns = dn_monotonic_ns() + LOOK_INTERVAL_NS;
}

void dn_watchdog_note_stop(struct dn_watchdog *dog, bool stopped)
{
	dog->stopped = stopped;
	dog->stopped_looks = 0;
	if (stopped) {
		dog->look_ns = 0;
		look_schedule(dog);
	}
}

int dn_watchdog_timeout_ms(const struct dn_watchdog *dog)
{
	uint64_t now_ns = dn_monotonic_ns();

	if (!dog->look_ns)
		return -1;
	return now_ns >= dog->look_ns ? 0 : (int)((dog->look_ns - now_ns) / DN_NS_PER_MS) + 1;
}

/* Returns whether the thread is using the backend, and a lingering call could be waiting for it.
 * None waits long for calls that come and go: those must not hide a deadlock beside them. */
static bool sample_take(struct dn_watchdog_sample *sample, const struct dn_pulse_thread *thread)
{
	uint32_t calls = thread->calls, backend_calls = thread->backend_calls;
	bool steady = calls == sample->calls;
	bool uses_backend = backend_calls % 2 || backend_calls != sample->backend_calls;

	sample->calls = calls;
	sample->backend_calls = backend_calls;
	sample->lingers = steady && calls % 2;
	if (!sample->lingers || uses_backend)
		sample->strikes = 0;
	return steady && uses_backend;
}

static bool calls_are_stuck(struct dn_watchdog *dog)
{
	struct dn_pulse *pulse = dog->pulse.base;
	bool explained = false, stuck = false;

	/* First: a call that the samples miss then rings. See dn_pulse_call_begin(). */
	pulse->watched = false;

	uint32_t count = dn_min(pulse->limit, DN_PULSE_THREADS);

	for (uint32_t i = 0; i < count; i++)
		explained |= sample_take(&dog->samples[i], &pulse->threads[i]);
	for (uint32_t i = 0; i < count; i++) {
		struct dn_watchdog_sample *sample = &dog->samples[i];

		if (sample->calls % 2)
			look_schedule(dog);
		if (sample->lingers && !explained)
			stuck |= ++sample->strikes >= dog->timeout_s;
	}
	return stuck;
}

const char *dn_watchdog_check(struct dn_watchdog *dog)
{
	eventfd_t rings;

	if (!eventfd_read(dog->bell, &rings))
		look_schedule(dog);
	if (dn_watchdog_timeout_ms(dog))
		return NULL;
	dog->look_ns = 0;
	if (!dog->stopped)
		return calls_are_stuck(dog) ? "has left a call unanswered without using its backend"
					    : NULL;
	look_schedule(dog);
	return ++dog->stopped_looks >= dog->timeout_s ? "has been stopped" : NULL;
}
