/* Every access is relaxed: these are statistics, and order nothing. */
#include "service/insight/tally.h"

#include <errno.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "service/insight/latency.h"

enum {
	SHARDS = 16, /* further cores share these */
	ERRORS = DN_LATENCY_BUCKETS,
	BYTES,
	TIME_NS,
	FIGURES,
};

struct row {
	alignas(DN_CACHE_LINE) _Atomic uint64_t figures[FIGURES];
};

DN_ASSERT_OWN_LINES(struct row);

/* Only the rows that are used take memory. */
static struct tallies {
	struct row rows[SHARDS][DN_ACCOUNTS][DN_VIA_CACHE][DN_ACTS];
	_Atomic uint64_t ended[DN_ACCOUNTS][2]; /* as struct dn_hits */
	_Atomic bool used[DN_ACCOUNTS][SHARDS];
} * tallies;

static const char *act_name(enum dn_act act)
{
	static const char *const names[DN_ACTS] = {
		"other",  "lookup", "getattr", "setattr",   "readlink", "readdir", "open", "create",
		"close",  "read",   "write",   "fallocate", "fsync",	"statfs",  "make", "link",
		"unlink", "rmdir",  "rename",  "getxattr",  "setxattr", "lock"};

	return names[act];
}

const char *dn_via_name(enum dn_via via)
{
	static const char *const names[] = {"ring", "fuse", "cache"};

	return names[via];
}

int dn_tally_start(void)
{
	void *memory = mmap(NULL, sizeof(*tallies), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		return -errno;
	madvise(memory, sizeof(*tallies), MADV_NOHUGEPAGE);
	tallies = memory;
	return 0;
}

static uint64_t peek(const _Atomic uint64_t *figure)
{
	return atomic_load_explicit(figure, memory_order_relaxed);
}

static void add(_Atomic uint64_t *figure, uint64_t amount)
{
	atomic_fetch_add_explicit(figure, amount, memory_order_relaxed);
}

static void shard_use(dn_account account, unsigned shard)
{
	if (!atomic_load_explicit(&tallies->used[account][shard], memory_order_relaxed))
		tallies->used[account][shard] = true;
}

/* What a program finds missing is an answer, and no failure of ours. */
static bool is_error(int64_t result)
{
	return result < 0 && result > -ERFKILL && result != -ENOENT && result != -ENODATA;
}

void dn_tally_request(dn_account account, enum dn_via via, enum dn_act act, int64_t result,
		      uint64_t took_ns)
{
	if (!tallies)
		return;

	unsigned shard = (unsigned)sched_getcpu() % SHARDS;
	_Atomic uint64_t *figures = tallies->rows[shard][account][via][act].figures;

	shard_use(account, shard);
	add(&figures[dn_latency_bucket(took_ns)], 1);
	add(&figures[TIME_NS], took_ns);
	if (is_error(result))
		add(&figures[ERRORS], 1);
	if (result > 0 && (act == DN_ACT_READ || act == DN_ACT_WRITE))
		add(&figures[BYTES], result);
}

void dn_tally_hits(dn_account account, struct dn_hits hits)
{
	if (!tallies)
		return;
	add(&tallies->ended[account][0], hits.reads);
	add(&tallies->ended[account][1], hits.metadata);
}

static void figures_move(_Atomic uint64_t *from, _Atomic uint64_t *to, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (peek(&from[i]))
			add(&to[i], atomic_exchange(&from[i], 0));
}

void dn_tally_close(dn_account account)
{
	if (!tallies)
		return;
	figures_move(tallies->ended[account], tallies->ended[DN_ACCOUNT_POOL], 2);
	shard_use(DN_ACCOUNT_POOL, 0);
	for (unsigned shard = 0; shard < SHARDS; shard++) {
		for (unsigned i = 0; tallies->used[account][shard] && i < DN_VIA_CACHE * DN_ACTS;
		     i++)
			figures_move(
				tallies->rows[shard][account][i / DN_ACTS][i % DN_ACTS].figures,
				tallies->rows[0][DN_ACCOUNT_POOL][i / DN_ACTS][i % DN_ACTS].figures,
				FIGURES);
	}
}

/* Returns NULL if there has been no such request. The buckets end with the last that has any. */
static json_t *row_describe(dn_account account, enum dn_via via, enum dn_act act)
{
	json_int_t sums[FIGURES] = {0}, count = 0;
	unsigned end = DN_LATENCY_BUCKETS;

	for (unsigned shard = 0; shard < SHARDS; shard++)
		for (unsigned i = 0; tallies->used[account][shard] && i < FIGURES; i++)
			sums[i] += (json_int_t)peek(
				&tallies->rows[shard][account][via][act].figures[i]);
	while (end && !sums[end - 1])
		end--;
	if (!end)
		return NULL;

	json_t *buckets = json_array();

	for (unsigned i = 0; i < end; count += sums[i++])
		json_array_append_new(buckets, json_integer(sums[i]));
	return json_pack("{sI, sI, sI, sI, so}", "count", count, "errors", sums[ERRORS], "bytes",
			 sums[BYTES], "time_ns", sums[TIME_NS], "buckets", buckets);
}

static json_t *rows_describe(dn_account account, enum dn_via via)
{
	json_t *rows = json_object();

	for (enum dn_act act = 0; act < DN_ACTS; act++)
		json_object_set_new(rows, act_name(act), row_describe(account, via, act));
	return rows;
}

json_t *dn_tally_describe(dn_account account, struct dn_hits live)
{
	live.reads += peek(&tallies->ended[account][0]);
	live.metadata += peek(&tallies->ended[account][1]);
	return json_pack("{s{sI, sI}, s{so, so}}", "hits", "read", (json_int_t)live.reads,
			 "metadata", (json_int_t)live.metadata, "requests", "ring",
			 rows_describe(account, DN_VIA_RING), "fuse",
			 rows_describe(account, DN_VIA_FUSE));
}
