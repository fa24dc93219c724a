#include "service/files/claims.h"

#include <errno.h>
#include <stdlib.h>
#include <utlist.h>

#include "common/util.h"

/* Exists while it has a claim. */
struct locked_file {
	struct dn_link link;
	struct dn_lock_file key;
	struct dn_held *held;
};

/* What setting a range does: besides the range itself, only the ranges at its two ends can leave a
 * piece. */
struct change {
	struct dn_claim added[3];
	unsigned added_count, removed_count;
};

bool dn_lock_files_equal(const struct dn_lock_file *a, const struct dn_lock_file *b)
{
	return a->ino == b->ino && a->scope == b->scope;
}

bool dn_lock_owners_equal(const struct dn_lock_owner *a, const struct dn_lock_owner *b)
{
	return a->id == b->id && a->origin == b->origin && a->kind == b->kind;
}

static uint64_t hash_of(const struct dn_lock_file *key)
{
	return dn_mix(key->ino ^ dn_mix(key->scope));
}

static struct locked_file *file_find(const struct dn_claims *claims, const struct dn_lock_file *key)
{
	for (struct dn_link *at = dn_table_find(&claims->files, hash_of(key)); at;
	     at = dn_table_find_next(at)) {
		struct locked_file *file = DN_CONTAINER(at, struct locked_file, link);

		if (dn_lock_files_equal(&file->key, key))
			return file;
	}
	return NULL;
}

static struct locked_file *file_obtain(struct dn_claims *claims, const struct dn_lock_file *key)
{
	struct locked_file *file = file_find(claims, key);

	if (!file && (file = calloc(1, sizeof(*file)))) {
		file->key = *key;
		dn_table_insert(&claims->files, &file->link, hash_of(key));
	}
	return file;
}

static void file_free(struct dn_link *link, void *context)
{
	(void)context;
	free(DN_CONTAINER(link, struct locked_file, link));
}

static void file_tidy(struct dn_claims *claims, struct locked_file *file)
{
	if (file->held)
		return;
	dn_table_remove(&claims->files, &file->link);
	free(file);
}

static struct dn_kept_claim *record_of(const struct dn_claims *claims, const struct dn_held *held)
{
	return &claims->kept->records[held - claims->held];
}

static void held_enter(struct dn_claims *claims, struct locked_file *file, uint32_t index,
		       bool closing)
{
	struct dn_held *held = &claims->held[index];

	held->claim = &claims->kept->records[index].claim;
	held->closing = closing;
	DL_APPEND(file->held, held);
	claims->count++;
}

static void held_free(struct dn_claims *claims, struct locked_file *file, struct dn_held *held)
{
	record_of(claims, held)->added = 0;
	held->claim = NULL;
	DL_DELETE(file->held, held);
	dn_slots_give(&claims->slots, held - claims->held);
	claims->count--;
}

/* Finishes a change that was committed, and takes back one that was not. */
static bool record_survives(struct dn_kept_claim *record, uint64_t committed)
{
	if (record->removed > committed)
		record->removed = 0;
	if (record->added > committed || record->removed)
		record->added = 0;
	return record->added;
}

int dn_claims_open(struct dn_claims *claims, struct dn_kept_claims *kept)
{
	*claims = (struct dn_claims){.kept = kept,
				     .held = calloc(DN_CLAIM_RECORDS, sizeof(struct dn_held))};
	if (!claims->held || dn_slots_init(&claims->slots, DN_CLAIM_RECORDS))
		return -ENOMEM;
	for (uint32_t i = 1; i < kept->limit; i++) {
		if (!record_survives(&kept->records[i], kept->committed))
			continue;

		struct locked_file *file = file_obtain(claims, &kept->records[i].claim.file);

		if (!file)
			return -ENOMEM;
		dn_slots_mark(&claims->slots, i);
		held_enter(claims, file, i, true);
	}
	return 0;
}

void dn_claims_close(struct dn_claims *claims)
{
	dn_table_clear(&claims->files, file_free, NULL);
	dn_slots_destroy(&claims->slots);
	free(claims->held);
}

struct dn_held *dn_claims_of(const struct dn_claims *claims, const struct dn_lock_file *file)
{
	const struct locked_file *found = file_find(claims, file);

	return found ? found->held : NULL;
}

static struct dn_held *lowest(const struct dn_claims *claims, const struct dn_claim *wanted,
			      bool (*match)(const struct dn_claim *, const struct dn_claim *))
{
	struct dn_held *found = NULL;

	for (struct dn_held *held = dn_claims_of(claims, &wanted->file); held; held = held->next) {
		if (match(wanted, held->claim) &&
		    (!found || held->claim->range.first < found->claim->range.first))
			found = held;
	}
	return found;
}

bool dn_claims_meet(const struct dn_claim *a, const struct dn_claim *b)
{
	return (a->owner.kind == DN_LOCK_FLOCK) == (b->owner.kind == DN_LOCK_FLOCK);
}

static bool obstructs(const struct dn_claim *a, const struct dn_claim *b)
{
	return dn_ranges_conflict(&a->range, &b->range) && dn_claims_meet(a, b) &&
	       !dn_lock_owners_equal(&a->owner, &b->owner);
}

static bool overlaps_own(const struct dn_claim *a, const struct dn_claim *b)
{
	return dn_ranges_overlap(&a->range, &b->range) &&
	       dn_lock_owners_equal(&a->owner, &b->owner);
}

struct dn_held *dn_claims_obstacle(const struct dn_claims *claims, const struct dn_claim *wanted)
{
	return lowest(claims, wanted, obstructs);
}

struct dn_held *dn_claims_own(const struct dn_claims *claims, const struct dn_claim *wanted)
{
	return lowest(claims, wanted, overlaps_own);
}

static bool displaces(const struct dn_claim *wanted, const struct dn_held *held)
{
	return dn_lock_owners_equal(&wanted->owner, &held->claim->owner) &&
	       dn_range_displaces(&wanted->range, &held->claim->range);
}

static struct change change_plan(const struct dn_claims *claims, const struct dn_claim *wanted)
{
	struct change change = {0};
	struct dn_claim grown = *wanted;

	for (struct dn_held *held = dn_claims_of(claims, &wanted->file); held; held = held->next) {
		struct dn_range left[2];

		if (!displaces(wanted, held))
			continue;
		change.removed_count++;
		for (unsigned count = dn_range_displace(&wanted->range, &held->claim->range, left,
							&grown.range);
		     count--; change.added_count++) {
			change.added[change.added_count] = *held->claim;
			change.added[change.added_count].range = left[count];
		}
	}
	if (wanted->range.type != F_UNLCK)
		change.added[change.added_count++] = grown;
	return change;
}

static void record_add(struct dn_claims *claims, struct locked_file *file,
		       const struct dn_claim *claim, uint64_t number)
{
	uint32_t index = dn_slots_take(&claims->slots);
	struct dn_kept_claim *record = &claims->kept->records[index];

	if (index >= claims->kept->limit)
		claims->kept->limit = index + 1;
	record->claim = *claim;
	record->removed = 0;
	record->added = number;
	held_enter(claims, file, index, false);
}

int dn_claims_set(struct dn_claims *claims, const struct dn_claim *wanted)
{
	const struct change change = change_plan(claims, wanted);
	uint64_t number = claims->kept->committed + 1;
	struct dn_held *held, *next;
	struct locked_file *file;

	if (!change.added_count && !change.removed_count)
		return 0;
	if (claims->count + change.added_count - change.removed_count > DN_CLAIMS_MAX ||
	    !(file = file_obtain(claims, &wanted->file)))
		return -ENOLCK;
	DL_FOREACH(file->held, held) {
		if (displaces(wanted, held))
			record_of(claims, held)->removed = number;
	}
	for (unsigned i = 0; i < change.added_count; i++)
		record_add(claims, file, &change.added[i], number);
	claims->kept->committed = number;
	DL_FOREACH_SAFE(file->held, held, next) {
		if (record_of(claims, held)->removed)
			held_free(claims, file, held);
	}
	file_tidy(claims, file);
	return 0;
}

void dn_claims_remove(struct dn_claims *claims, struct dn_held *held)
{
	struct locked_file *file = file_find(claims, &held->claim->file);

	held_free(claims, file, held);
	file_tidy(claims, file);
}
