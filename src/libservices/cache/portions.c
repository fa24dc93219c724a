/* Each mount's portion of the cache: of its frames, and of what may be dirty.
 *
 * A frame is charged to the account that took it. Frames of an account that is within its portion
 * are sheltered from other accounts' evictions. Nothing is set aside: a portion matters only when
 * the cache is full, and what one account does not hold enlarges the others'.
 */
#include "common/cleanup.h"
#include "common/portion.h"
#include "libservices/cache/state.h"

enum {
	/* A writer may have this many times what is still free under the dirty limit. */
	DIRT_PER_FREE = 3,
	/* A writer with less than the limit over this does not count as a rival. */
	DIRT_RIVAL_DIVISOR = 64,
};

/* Relaxed, for tallies that steer a choice: one that is a moment old is as good. */
#define PEEK(word) atomic_load_explicit(word, memory_order_relaxed)

void dn_arena_admit(struct dn_arena *arena, dn_account account)
{
	DN_GUARD(&arena->lock);

	if (!atomic_exchange(&arena->admitted[account], true))
		arena->fetched_bytes_of[account] = 0;
	arena->accounts_end = dn_max(arena->accounts_end, account + 1U);
}

static void segment_disown(struct dn_arena *arena, uint32_t slot, dn_account account)
{
	for (uint32_t frame = slot << arena->slot_shift; frame >> arena->slot_shift == slot;
	     frame++) {
		if (arena->owners[frame] != OWNER_FREE && arena->payers[frame] == account)
			cache_frame_recharge(arena, frame, DN_ACCOUNT_POOL);
	}
}

void dn_arena_dismiss(struct dn_arena *arena, dn_account account)
{
	for (uint32_t slot = 0; slot < arena->index->segment_slots; slot++) {
		DN_GUARD(&arena->lock);
		const struct pool *owner = arena->segments[slot].owner;

		arena->admitted[account] = false;
		if (owner && owner->share->frames_of[account])
			segment_disown(arena, slot, account);
	}
}

struct dn_cache_usage dn_arena_usage(struct dn_arena *arena, dn_account account)
{
	DN_GUARD(&arena->lock);
	uint64_t frames = arena->common.frames_of[account], dirty = 0;

	for (const struct pool *pool = arena->pools; pool; pool = pool->next) {
		frames += pool->own_share.frames_of[account];
		dirty += pool->dirty_pages_of[account];
	}
	return (struct dn_cache_usage){frames * DN_PAGE_BYTES, dirty * DN_PAGE_BYTES,
				       arena->fetched_bytes_of[account]};
}

dn_account cache_payer(const struct dn_arena *arena)
{
	dn_account account = dn_account_current();

	return PEEK(&arena->admitted[account]) ? account : DN_ACCOUNT_POOL;
}

void cache_frame_recharge(struct dn_arena *arena, uint32_t frame, dn_account account)
{
	struct share *share = arena->segments[frame >> arena->slot_shift].owner->share;

	/* A page may move to a segment that its payer's dismissal has already been through. */
	if (!arena->admitted[account])
		account = DN_ACCOUNT_POOL;
	share->frames_of[arena->payers[frame]]--;
	share->frames_of[account]++;
	arena->payers[frame] = account;
}

dn_account cache_file_user(const struct dn_arena *arena, const struct file *file, unsigned index)
{
	dn_account account = PEEK(&file->users[index]);

	return PEEK(&arena->admitted[account]) ? account : DN_ACCOUNT_POOL;
}

void cache_file_note_user(const struct dn_arena *arena, struct file *file)
{
	dn_account account = dn_account_current();
	unsigned place = account % FILE_USERS;

	if (!account)
		return;
	for (unsigned i = FILE_USERS; i--;) {
		if (PEEK(&file->users[i]) == account)
			return;
		if (!cache_file_user(arena, file, i))
			place = i;
	}
	atomic_store_explicit(&file->users[place], account, memory_order_relaxed);
}

static double portion_of(const struct portions *portions, dn_account account)
{
	return portions->level * dn_account_weight(account);
}

static uint32_t dirty_frames_of(const struct pool *of, dn_account account)
{
	uint32_t count = 0;

	for (const struct pool *pool = of->arena->pools; pool; pool = pool->next)
		count += pool->share == of->share ? PEEK(&pool->dirty_pages_of[account]) : 0;
	return count;
}

/* The clean frames that others hold beyond their portions. */
static double excess_of_others(const struct pool *pool, const struct portions *portions)
{
	double total = 0;

	for (dn_account account = 1; account < pool->arena->accounts_end; account++) {
		uint32_t held = pool->share->frames_of[account];

		if (account == portions->asker || held <= portion_of(portions, account))
			continue;

		uint64_t kept = dn_max((uint64_t)portion_of(portions, account),
				       dirty_frames_of(pool, account));

		total += held - (double)dn_min(held, kept);
	}
	return total;
}

struct portions cache_portions(const struct pool *pool)
{
	struct portions portions = {.share = pool->share, .asker = cache_payer(pool->arena)};
	struct dn_demand demands[DN_ACCOUNTS];
	size_t count = 0;

	demands[count++] = (struct dn_demand){UINT32_MAX, dn_account_weight(portions.asker)};
	for (dn_account account = 1; account < pool->arena->accounts_end; account++) {
		if (pool->share->frames_of[account] && account != portions.asker)
			demands[count++] = (struct dn_demand){pool->share->frames_of[account],
							      dn_account_weight(account)};
	}
	portions.level = dn_portion_level(demands, count, pool->frame_count);
	/* For less than this, the hand would go a long way for each frame. */
	portions.asker_grows = excess_of_others(pool, &portions) >=
			       (double)dn_max(pool->frame_count / 32, segment_frames(pool));
	return portions;
}

bool cache_portion_shelters(const struct portions *portions, dn_account account)
{
	if (account == DN_ACCOUNT_POOL)
		return false;
	if (account == portions->asker)
		return portions->asker_grows;
	return portions->share->frames_of[account] <= portion_of(portions, account);
}

/* An heir may have wanted none of those pages, so they must leave it room for what it does want. */
dn_account cache_portion_heir(const struct dn_arena *arena, const struct portions *portions,
			      const struct file *file)
{
	for (unsigned i = 0; i < FILE_USERS; i++) {
		dn_account user = cache_file_user(arena, file, i);

		if (user && cache_portion_shelters(portions, user) &&
		    portions->share->frames_of[user] < portion_of(portions, user) * 3 / 4)
			return user;
	}
	return DN_ACCOUNT_POOL;
}

bool cache_payer_has_dirt(const struct pool *pool)
{
	return PEEK(&pool->dirty_pages_of[dn_account_current()]);
}

/* The bound is a multiple of what is free, so some always is, however many writers there are; and
 * writers that all press against it hold amounts in the ratio of their weights. */
bool cache_dirt_allowed(const struct dn_cache *cache, const _Atomic uint32_t *held_by,
			dn_account account, uint64_t total, uint64_t limit)
{
	uint64_t held = PEEK(&held_by[account]), weight = dn_account_weight(account), top = weight;

	if (total <= limit / 4 || !held || !account || PEEK(&cache->exclusive_branches) < 2)
		return true;
	for (dn_account rival = 1, end = PEEK(&cache->pool.arena->accounts_end); rival < end;
	     rival++) {
		if (PEEK(&held_by[rival]) > limit / DIRT_RIVAL_DIVISOR)
			top = dn_max(top, dn_account_weight(rival));
	}
	return held * top < DIRT_PER_FREE * weight * (limit - dn_min(total, limit));
}
