/* One thread at a time has an envoy's turn, and only that one uses its locker. The backend always
 * holds at least what the owners here do: only the turn's holder grants more than they have, and a
 * release sets the backend to whatever they have by then.
 */
#include "service/files/envoy.h"

#include <stdlib.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/pulse.h"
#include "common/thread.h"
#include "service/files/stragglers.h"

#define PAUSE_FIRST_NS DN_NS_PER_MS
#define PAUSE_MAX_NS (100 * DN_NS_PER_MS)
#define SETTLE_LIMIT_NS (2 * DN_NS_PER_S)

#define NO_RANGE ((struct dn_range){1, 0, F_UNLCK})

/* Guarded by the arbiter's lock. */
struct dn_envoy {
	struct dn_link link;
	struct dn_arbiter *arbiter;
	struct dn_claim like;
	struct dn_locker *locker;
	pthread_cond_t work, progress;
	unsigned users;
	bool turn_taken, has_thread, closing;
	struct dn_range secured; /* in the backend, for the grant that is being made */
	struct dn_range surplus; /* within this, the backend may hold more than the owners do */
	uint64_t errands, errands_done;
};

/* Calls the locker, without the arbiter's lock. */
#define ABROAD(envoy, operation, ...)                                                              \
	({                                                                                         \
		abroad_begin(envoy);                                                               \
		int outcome = (envoy)->locker->operation((envoy)->locker, ##__VA_ARGS__);          \
		abroad_end(envoy);                                                                 \
		outcome;                                                                           \
	})

static void abroad_begin(struct dn_envoy *envoy)
{
	pthread_mutex_unlock(&envoy->arbiter->lock);
	dn_pulse_backend_enter("lock");
}

static void abroad_end(struct dn_envoy *envoy)
{
	dn_pulse_backend_leave();
	pthread_mutex_lock(&envoy->arbiter->lock);
	envoy->arbiter->envoys_stalled = false;
}

/* Returns false once the time has come. */
static bool wait_until(struct dn_envoy *envoy, pthread_cond_t *event, uint64_t until_ns)
{
	return dn_cond_wait_until(event, &envoy->arbiter->lock, until_ns);
}

static void turn_take(struct dn_envoy *envoy)
{
	while (envoy->turn_taken)
		pthread_cond_wait(&envoy->progress, &envoy->arbiter->lock);
	envoy->turn_taken = true;
}

static void turn_end(struct dn_envoy *envoy)
{
	envoy->turn_taken = false;
	pthread_cond_broadcast(&envoy->progress);
}

static unsigned strength(uint32_t type)
{
	return type == F_UNLCK ? 0 : 1 + (type == F_WRLCK);
}

/* The owners' strongest lock at first, as far as that surely goes unchanged, but not past last. */
static struct dn_range piece_at(const struct dn_envoy *envoy, uint64_t first, uint64_t last)
{
	struct dn_range piece = {first, last, F_UNLCK};

	for (const struct dn_held *held = dn_claims_of(&envoy->arbiter->claims, &envoy->like.file);
	     held; held = held->next) {
		const struct dn_range *range = &held->claim->range;

		if (!dn_claims_meet(held->claim, &envoy->like) || range->last < first)
			continue;
		piece.last =
			dn_min(piece.last, range->first > first ? range->first - 1 : range->last);
		if (range->first <= first && strength(range->type) > strength(piece.type))
			piece.type = range->type;
	}
	return piece;
}

static bool owners_have(const struct dn_envoy *envoy, const struct dn_range *range)
{
	struct dn_range piece;

	for (uint64_t at = range->first; at <= range->last; at = piece.last + 1) {
		piece = piece_at(envoy, at, range->last);
		if (strength(piece.type) < strength(range->type))
			return false;
	}
	return true;
}

static bool has_claims(const struct dn_envoy *envoy)
{
	struct dn_range piece = piece_at(envoy, 0, DN_RANGE_END);

	return piece.type != F_UNLCK || piece.last != DN_RANGE_END;
}

static bool has_waiters(const struct dn_envoy *envoy)
{
	struct dn_claim wanted;

	return dn_arbiter_next_unhindered(envoy->arbiter, &envoy->like, 0, &wanted);
}

static void *envoy_run(void *argument);

/* If no thread can be had, the next poke tries again. */
static void poke(struct dn_envoy *envoy)
{
	if (!envoy->has_thread)
		envoy->has_thread = !dn_thread_start(NULL, "dn-envoy", NULL, envoy_run, envoy);
	pthread_cond_signal(&envoy->work);
}

static void errand_add(struct dn_envoy *envoy)
{
	envoy->errands++;
	poke(envoy);
}

static void surplus_add(struct dn_envoy *envoy, const struct dn_range *range)
{
	struct dn_range *surplus = &envoy->surplus;

	if (surplus->first > surplus->last)
		*surplus = *range;
	surplus->first = dn_min(surplus->first, range->first);
	surplus->last = dn_max(surplus->last, range->last);
	errand_add(envoy);
}

static void nap(struct dn_arbiter *arbiter, uint64_t pause_ns)
{
	pthread_mutex_unlock(&arbiter->lock);
	usleep(pause_ns / 1000);
	pthread_mutex_lock(&arbiter->lock);
}

static bool has_errands(const struct dn_envoy *envoy)
{
	return envoy->errands_done != envoy->errands;
}

/* With the turn. What was released passes to nobody, here or abroad, before them. */
static void stragglers_await(struct dn_envoy *envoy)
{
	for (uint64_t pause_ns = PAUSE_FIRST_NS;
	     has_errands(envoy) && dn_stragglers_remain(envoy->arbiter);
	     pause_ns = dn_min(2 * pause_ns, PAUSE_MAX_NS))
		nap(envoy->arbiter, pause_ns);
}

/* With the turn. What the backend fails to release goes when the locker is closed. */
static void errands_run(struct dn_envoy *envoy)
{
	struct dn_range surplus = envoy->surplus, piece;
	uint64_t errands = envoy->errands;
	bool heard = false;

	envoy->surplus = NO_RANGE;
	for (uint64_t at = surplus.first; at <= surplus.last; at = piece.last + 1) {
		stragglers_await(envoy);
		piece = piece_at(envoy, at, surplus.last);
		if (piece.type != F_WRLCK)
			heard |= !ABROAD(envoy, set, &piece, 0);
	}
	if (!heard)
		ABROAD(envoy, confirm);
	envoy->errands_done = errands;
	pthread_cond_broadcast(&envoy->progress);
}

/* With the turn. It weakens nothing, as the grant may yet be called off. */
static int strengthen(struct dn_envoy *envoy, const struct dn_claim *wanted)
{
	const struct dn_range *range = &wanted->range;
	struct dn_range piece;

	if (range->type == F_WRLCK)
		return ABROAD(envoy, set, range, wanted->pid);
	for (uint64_t at = range->first; at <= range->last; at = piece.last + 1) {
		piece = piece_at(envoy, at, range->last);
		if (piece.type == F_WRLCK)
			continue;
		piece.type = F_RDLCK;

		int status = ABROAD(envoy, set, &piece, wanted->pid);

		if (status && at != range->first)
			surplus_add(envoy, range);
		if (status)
			return status;
	}
	return 0;
}

/* The arbiter has had its chance to grant what was secured. */
static void offer_end(struct dn_envoy *envoy)
{
	if (!owners_have(envoy, &envoy->secured))
		surplus_add(envoy, &envoy->secured);
	envoy->secured = NO_RANGE;
}

static bool is_same_wish(const struct dn_claim *a, const void *wanted)
{
	const struct dn_claim *b = wanted;

	return dn_lock_files_equal(&a->file, &b->file) && dn_claims_meet(a, b) &&
	       a->range.first == b->range.first && a->range.last == b->range.last &&
	       a->range.type == b->range.type;
}

/* With the turn. */
static void waiters_try(struct dn_envoy *envoy)
{
	struct dn_claim wanted, refused = {.range = NO_RANGE};

	for (uint64_t place = 0;;) {
		stragglers_await(envoy);
		place = dn_arbiter_next_unhindered(envoy->arbiter, &envoy->like, place, &wanted);
		if (!place)
			return;

		int status = is_same_wish(&wanted, &refused) ? -EAGAIN : strengthen(envoy, &wanted);

		if (status == -EAGAIN) {
			refused = wanted;
		} else if (status) {
			dn_arbiter_dismiss(envoy->arbiter, is_same_wish, &wanted, -ENOLCK);
		} else {
			envoy->secured = wanted.range;
			dn_arbiter_review(envoy->arbiter, &wanted.file);
			offer_end(envoy);
		}
	}
}

static void envoy_free(struct dn_envoy *envoy)
{
	envoy->closing = true;
	abroad_begin(envoy);
	envoy->locker->close(envoy->locker);
	abroad_end(envoy);
	dn_table_remove(&envoy->arbiter->envoys, &envoy->link);
	pthread_cond_destroy(&envoy->work);
	pthread_cond_destroy(&envoy->progress);
	free(envoy);
}

/* Releasing comes first, so that other hosts get their chance between two owners here. */
static void *envoy_run(void *argument)
{
	struct dn_envoy *envoy = argument;
	DN_GUARD(&envoy->arbiter->lock);
	uint64_t pause_ns = PAUSE_FIRST_NS;

	while (!envoy->closing && (has_errands(envoy) || has_waiters(envoy))) {
		turn_take(envoy);
		if (has_errands(envoy))
			errands_run(envoy);
		waiters_try(envoy);
		turn_end(envoy);
		if (has_errands(envoy) || !has_waiters(envoy))
			continue;
		wait_until(envoy, &envoy->work, dn_monotonic_ns() + pause_ns);
		pause_ns = dn_min(2 * pause_ns, PAUSE_MAX_NS);
	}
	envoy->has_thread = false;
	if (envoy->closing || (!envoy->users && !has_claims(envoy)))
		envoy_free(envoy);
	return NULL;
}

static struct dn_envoy *envoy_of(struct dn_arbiter *arbiter, const struct dn_claim *like)
{
	for (struct dn_link *at = dn_table_find(&arbiter->envoys, dn_mix(like->file.ino)); at;
	     at = dn_table_find_next(at)) {
		struct dn_envoy *envoy = DN_CONTAINER(at, struct dn_envoy, link);

		if (!envoy->closing && dn_lock_files_equal(&envoy->like.file, &like->file) &&
		    dn_claims_meet(&envoy->like, like))
			return envoy;
	}
	return NULL;
}

struct dn_envoy *dn_envoy_find(struct dn_arbiter *arbiter, const struct dn_claim *like)
{
	struct dn_envoy *envoy = envoy_of(arbiter, like);

	if (envoy)
		envoy->users++;
	return envoy;
}

struct dn_envoy *dn_envoy_make(struct dn_arbiter *arbiter, const struct dn_claim *like,
			       struct dn_locker *locker)
{
	struct dn_envoy *envoy = dn_envoy_find(arbiter, like);

	if (envoy || !(envoy = malloc(sizeof(*envoy)))) {
		pthread_mutex_unlock(&arbiter->lock);
		locker->close(locker);
		pthread_mutex_lock(&arbiter->lock);
		return envoy;
	}
	*envoy = (struct dn_envoy){.arbiter = arbiter,
				   .like = *like,
				   .locker = locker,
				   .work = PTHREAD_COND_INITIALIZER,
				   .progress = PTHREAD_COND_INITIALIZER,
				   .users = 1,
				   .secured = NO_RANGE,
				   .surplus = NO_RANGE};
	arbiter->went_abroad = true;
	dn_table_insert(&arbiter->envoys, &envoy->link, dn_mix(like->file.ino));
	return envoy;
}

void dn_envoy_leave(struct dn_envoy *envoy)
{
	offer_end(envoy);
	if (!--envoy->users && !has_claims(envoy))
		poke(envoy);
}

static bool is_needed(const struct dn_envoy *envoy, const struct dn_claim *wanted)
{
	return !dn_claims_obstacle(&envoy->arbiter->claims, wanted) &&
	       !owners_have(envoy, &wanted->range);
}

int dn_envoy_secure(struct dn_envoy *envoy, const struct dn_claim *wanted)
{
	int status = -EAGAIN;

	if (!is_needed(envoy, wanted))
		return 0;
	turn_take(envoy);
	stragglers_await(envoy);
	if (is_needed(envoy, wanted) && !(status = strengthen(envoy, wanted)))
		envoy->secured = wanted->range;
	turn_end(envoy);
	return status == -EAGAIN ? 0 : status;
}

int dn_envoy_retake(struct dn_envoy *envoy, const struct dn_claim *held)
{
	turn_take(envoy);

	int status = strengthen(envoy, held);

	turn_end(envoy);
	return status;
}

int dn_envoy_test(struct dn_envoy *envoy, struct dn_range *range)
{
	turn_take(envoy);

	int status = ABROAD(envoy, test, range);

	turn_end(envoy);
	return status;
}

void dn_envoy_settle(struct dn_envoy *envoy, bool confirm)
{
	if (confirm && !has_errands(envoy))
		errand_add(envoy);

	uint64_t errands = envoy->errands, until_ns = dn_monotonic_ns() + SETTLE_LIMIT_NS;

	while (envoy->errands_done < errands && !envoy->arbiter->envoys_stalled) {
		if (!wait_until(envoy, &envoy->progress, until_ns))
			envoy->arbiter->envoys_stalled = true;
	}
}

static bool any_is_going(struct dn_arbiter *arbiter, uint64_t scope)
{
	for (struct dn_link *at = NULL; (at = dn_table_walk(&arbiter->envoys, at));) {
		struct dn_envoy *envoy = DN_CONTAINER(at, struct dn_envoy, link);

		if (envoy->like.file.scope == scope &&
		    (envoy->closing ||
		     (!envoy->users && !has_claims(envoy) && !has_waiters(envoy))))
			return true;
	}
	return false;
}

void dn_envoys_await(struct dn_arbiter *arbiter, uint64_t scope)
{
	while (any_is_going(arbiter, scope))
		nap(arbiter, PAUSE_FIRST_NS);
}

bool dn_envoys_permit(struct dn_arbiter *arbiter, const struct dn_claim *wanted)
{
	struct dn_envoy *envoy = envoy_of(arbiter, wanted);
	const struct dn_range *range = &wanted->range;

	if (!envoy || range->type == F_UNLCK || owners_have(envoy, range) ||
	    (envoy->secured.first <= range->first && range->last <= envoy->secured.last &&
	     strength(range->type) <= strength(envoy->secured.type)))
		return true;
	poke(envoy);
	return false;
}

void dn_envoys_release(struct dn_arbiter *arbiter, const struct dn_claim *claim)
{
	struct dn_envoy *envoy = envoy_of(arbiter, claim);

	if (envoy)
		surplus_add(envoy, &claim->range);
}

void dn_envoys_close(struct dn_arbiter *arbiter)
{
	for (struct dn_link *at = NULL; (at = dn_table_walk(&arbiter->envoys, at));) {
		struct dn_envoy *envoy = DN_CONTAINER(at, struct dn_envoy, link);

		if (!envoy->closing) {
			envoy->closing = true;
			poke(envoy);
		}
	}
	while (arbiter->envoys.count)
		nap(arbiter, PAUSE_FIRST_NS);
}
