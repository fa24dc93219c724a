#include "service/files/intents.h"

#include <sched.h>
#include <string.h>

#include "common/account.h"
#include "common/cleanup.h"
#include "common/clock.h"
#include "service/files/nodes.h"
#include "service/files/stragglers.h"

/* Unanswered requests all come again as the service starts. An intent still unclaimed after this
 * long belongs to one that had been answered. */
#define REPLAY_WINDOW_NS (600 * DN_NS_PER_S)

static uint64_t origin_of(const struct dn_call *call)
{
	return call->identity ? call->identity->slot : dn_origin_of_mount(call->mount);
}

static void intent_free(struct dn_files *files, struct dn_intent *intent)
{
	intent->state = DN_INTENT_FREE;
	files->intent_taken[intent - files->kept->intents] = false;
}

static struct dn_intent *left_take(struct dn_files *files, uint32_t index)
{
	struct dn_intent *intent = files->left[index];

	files->left[index] = files->left[--files->left_count];
	return intent;
}

static uint32_t left_find_oldest(const struct dn_files *files)
{
	uint32_t oldest = 0;

	for (uint32_t i = 1; i < files->left_count; i++) {
		if (files->left[i]->age > files->left[oldest]->age)
			oldest = i;
	}
	return oldest;
}

void dn_intents_leave(struct dn_files *files)
{
	DN_GUARD(&files->replay_lock);

	for (uint32_t i = 0; i < files->kept->intent_limit; i++) {
		struct dn_intent *intent = &files->kept->intents[i];

		if (intent->state != DN_INTENT_DONE)
			continue;
		intent->age++;
		files->intent_taken[i] = true;
		files->left[files->left_count++] = intent;
	}
	files->replay_deadline_ns = dn_monotonic_ns() + REPLAY_WINDOW_NS;
	/* If no service outlives the window, those of answered requests would fill the log. */
	while (files->left_count > DN_INTENTS_MAX / 2) {
		uint32_t oldest = left_find_oldest(files);

		if (files->left[oldest]->age == 1)
			break;
		intent_free(files, left_take(files, oldest));
	}
}

struct dn_intent *dn_intent_replay(struct dn_call *call)
{
	struct dn_files *files = call->files;

	if (!files->left_count)
		return NULL;

	DN_GUARD(&files->replay_lock);
	bool expired = dn_monotonic_ns() > files->replay_deadline_ns;

	for (uint32_t i = files->left_count; i--;) {
		if (files->left[i]->origin == origin_of(call) &&
		    files->left[i]->request == call->request &&
		    !memcmp(&files->left[i]->asked, &call->asked, sizeof(call->asked)))
			return call->intent = left_take(files, i);
		if (expired)
			intent_free(files, left_take(files, i));
	}
	return NULL;
}

void dn_intents_discard(struct dn_files *files, uint64_t origin)
{
	DN_GUARD(&files->replay_lock);

	for (uint32_t i = files->left_count; i--;) {
		if (files->left[i]->origin == origin)
			intent_free(files, left_take(files, i));
	}
}

/* Holders have their locks already, so one that is waited for always finishes. */
static struct dn_intent *intent_claim(struct dn_files *files)
{
	uint32_t first = (uint32_t)sched_getcpu() * DN_CACHE_LINE;

	for (;; sched_yield()) {
		for (uint32_t step = 0; step < DN_INTENTS_MAX; step++) {
			uint32_t i = (first + step) % DN_INTENTS_MAX;
			uint32_t limit = files->kept->intent_limit;

			if (files->intent_taken[i] ||
			    atomic_exchange(&files->intent_taken[i], true))
				continue;
			while (limit <= i && !atomic_compare_exchange_weak(
						     &files->kept->intent_limit, &limit, i + 1))
				;
			return &files->kept->intents[i];
		}
	}
}

struct dn_intent *dn_intent_prepare(struct dn_call *call, enum dn_intent_kind kind)
{
	if (!call->intent)
		call->intent = intent_claim(call->files);
	call->intent->state = DN_INTENT_FREE;
	memset(&call->intent->dir, 0,
	       offsetof(struct dn_intent, name) - offsetof(struct dn_intent, dir));
	call->intent->kind = kind;
	call->intent->origin = origin_of(call);
	call->intent->request = call->request;
	call->intent->asked = call->asked;
	return call->intent;
}

void dn_intent_sample(struct dn_intent *intent, const void *bytes)
{
	size_t size = dn_min(intent->size, sizeof(intent->name));

	memcpy(intent->name, bytes, size);
	memcpy(intent->to_name, (const char *)bytes + intent->size - size, size);
}

void dn_intent_begin(struct dn_intent *intent)
{
	intent->state = DN_INTENT_BEGUN;
}

int dn_intent_end(struct dn_intent *intent, int status)
{
	intent->state = status < 0 ? DN_INTENT_FREE : DN_INTENT_DONE;
	return status;
}

void dn_call_finish(struct dn_call *call)
{
	if (call->intent)
		intent_free(call->files, call->intent);
	call->intent = NULL;
	if (call->enlisted)
		dn_stragglers_discharge(call);
	dn_account_switch(DN_ACCOUNT_POOL);
	dn_nodes_trim(call->files);
}
