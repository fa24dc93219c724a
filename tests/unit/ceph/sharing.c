/* Leases and envoys under many threads, between two clients of one tree. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "cluster.h"
#include "common/cleanup.h"
#include "libservices/cache/cache.h"
#include "service/files/envoy.h"

enum {
	THREADS = 4,
	WRITES = 30,
	LOCKINGS = 25,
};

static void other_connect(const struct tenant *tenant, struct tenant *other)
{
	*other = *tenant;
	other->config.session = NULL;
	tenant_connect(other);
}

struct reading {
	struct dn_layer *branch;
	struct dn_node *file;
	_Atomic uint32_t written; /* the last number whose write has returned */
	_Atomic unsigned stale;
};

static void *read_on(void *argument)
{
	struct reading *reading = argument;

	for (uint32_t least, found; (least = reading->written) < WRITES; usleep(200)) {
		ssize_t size = DN_CALL(reading->branch, read, reading->file, &found, sizeof(found),
				       0, DN_AUDIENCE_PRIVATE);

		reading->stale += size != sizeof(found) || found < least;
	}
	return NULL;
}

/* Unless it is asked for the size, a client keeps its caps for seconds after it has closed. */
static void lease_await(struct reading *reading)
{
	for (struct dn_source source = {0}; !source.key; usleep(1000)) {
		attr_of(reading->branch, reading->file);
		DN_CALL(reading->branch, locate, reading->file, 0, &source);
	}
}

static void readers_see_each_write_of_either_client(void **state)
{
	struct tenant *tenant = *state, other;
	const struct dn_cache_config config = {.budget_bytes = DN_CACHE_MIN_BYTES,
					       .keeper = dn_keeper_create(-1)};
	struct reading reading = {0};
	pthread_t threads[THREADS];
	struct dn_cache *cache;
	struct dn_error error;

	put_bytes(tenant->layer, "/file", &(uint32_t){0}, sizeof(uint32_t));
	other_connect(tenant, &other);
	assert_ok(dn_cache_create(tenant->layer, &config, &cache, &error));
	assert_ok(dn_cache_branch_open(cache, "/", DN_SHARED, false, &reading.branch, &error));
	reading.file = node_at(reading.branch, "/file");
	for (int i = 0; i < THREADS; i++)
		assert_ok(pthread_create(&threads[i], NULL, read_on, &reading));

	for (uint32_t number = 1; number <= WRITES; reading.written = number++) {
		lease_await(&reading);
		assert_int_equal(write_path(number % 2 ? other.layer : reading.branch, "/file",
					    &number, sizeof(number), 0),
				 sizeof(number));
	}

	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(reading.stale, 0);
	DN_CALL(reading.branch, put, reading.file);
	DN_CALL(reading.branch, destroy);
	dn_cache_destroy(cache);
	dn_keeper_destroy(config.keeper);
	tenant_disconnect(&other);
}

struct host {
	struct dn_layer *layer;
	struct dn_node *file;
	struct dn_kept_claims *kept;
	struct dn_arbiter arbiter;
};

struct contender {
	struct host *host;
	struct dn_claim claim;
	sem_t granted;
	_Atomic unsigned *inside;
	unsigned failures;
};

static void wait_finish(const struct dn_lock_wait *wait, int status)
{
	struct contender *contender = wait->context;

	contender->failures += status != 0;
	sem_post(&contender->granted);
}

static int lock_ask(struct contender *contender, uint32_t type)
{
	const struct dn_lock_wait wait = {.finish = wait_finish, .context = contender};
	struct host *host = contender->host;
	struct dn_locker *locker;
	int status = DN_CALL(host->layer, locker_open, host->file,
			     contender->claim.owner.kind == DN_LOCK_FLOCK, "/file", &locker);

	if (status)
		return status;

	DN_GUARD(&host->arbiter.lock);
	struct dn_envoy *envoy = dn_envoy_make(&host->arbiter, &contender->claim, locker);

	contender->claim.range.type = type;
	status = dn_envoy_secure(envoy, &contender->claim)
			 ?: dn_arbiter_request(&host->arbiter, &contender->claim, &wait);
	dn_envoy_leave(envoy);
	return status;
}

static void *contend(void *argument)
{
	struct contender *contender = argument;

	for (int i = 0; i < LOCKINGS; i++) {
		int status = lock_ask(contender, F_WRLCK);

		if (status == DN_LOCK_QUEUED)
			status = sem_wait(&contender->granted);
		contender->failures += status || ++*contender->inside != 1;
		usleep(500);
		--*contender->inside;
		contender->failures += lock_ask(contender, F_UNLCK) != 0;
	}
	return NULL;
}

static void contest_run(struct host hosts[2], uint32_t kind)
{
	struct contender contenders[THREADS];
	pthread_t threads[THREADS];
	_Atomic unsigned inside = 0;

	for (unsigned i = 0; i < THREADS; i++) {
		struct dn_range range = {.first = i, .last = THREADS + i};

		if (kind == DN_LOCK_FLOCK)
			range = (struct dn_range){.last = DN_RANGE_END};
		contenders[i] = (struct contender){
			.host = &hosts[i % 2],
			.claim = {.owner = {.id = i, .kind = kind}, .range = range},
			.inside = &inside};
		sem_init(&contenders[i].granted, 0, 0);
		assert_ok(pthread_create(&threads[i], NULL, contend, &contenders[i]));
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	for (int i = 0; i < THREADS; i++)
		assert_int_equal(contenders[i].failures, 0);
}

static void one_owner_at_a_time_has_a_lock_among_two_hosts(void **state)
{
	struct tenant *tenant = *state, other;

	put_file(tenant->layer, "/file", "");
	other_connect(tenant, &other);

	struct host hosts[2] = {{.layer = tenant->layer}, {.layer = other.layer}};

	for (struct host *host = hosts; host < hosts + 2; host++) {
		host->file = node_at(host->layer, "/file");
		host->kept = calloc(1, sizeof(*host->kept));
		assert_non_null(host->kept);
		assert_ok(dn_arbiter_open(&host->arbiter, host->kept));
	}

	contest_run(hosts, DN_LOCK_OFD);
	contest_run(hosts, DN_LOCK_FLOCK);

	for (struct host *host = hosts; host < hosts + 2; host++) {
		dn_arbiter_close(&host->arbiter);
		DN_CALL(host->layer, put, host->file);
		free(host->kept);
	}
	tenant_disconnect(&other);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(readers_see_each_write_of_either_client,
						tenant_setup, tenant_teardown),
		cmocka_unit_test_setup_teardown(one_owner_at_a_time_has_a_lock_among_two_hosts,
						tenant_setup, tenant_teardown),
	};

	return cluster_leave(cmocka_run_group_tests(tests, NULL, NULL));
}
