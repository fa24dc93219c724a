/* One thread, which ten times a second looks at every pool, decides, publishes the loans and then
 * carries them out. It stores nothing: each pool starts with what it has reserved. */
#include "balance/balance.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "balance/tenant.h"
#include "common/cleanup.h"
#include "common/clock.h"
#include "common/log.h"
#include "engine/wait.h"

enum {
	TICK_MS = 100,
	/* While no pool may borrow. */
	SLOW_TICK_MS = 500,
	RENEW_MS = DN_LEASE_MS / 5,
};

/* No pool has such a name. */
#define LOCK_FILE ".balance"

struct balancer {
	struct dn_places places;
	size_t count;
	struct dn_tenant **tenants;
	struct dn_standing *standings; /* parallel to them */
	json_t *published;
	uint64_t published_ms;
	bool publishing_fails;
};

static bool tenant_is_known(const struct balancer *self, const char *name)
{
	for (size_t i = 0; i < self->count; i++)
		if (!strcmp(self->tenants[i]->name, name))
			return true;
	return false;
}

/* Without memory it is left for the next time. */
static void tenant_add(struct balancer *self, const char *name, uint64_t now_ms)
{
	// NOLINTNEXTLINE(bugprone-sizeof-expression): they are pointers
	void *tenants = reallocarray(self->tenants, self->count + 1, sizeof(*self->tenants));
	void *standings = reallocarray(self->standings, self->count + 1, sizeof(*self->standings));

	self->tenants = tenants ? tenants : self->tenants;
	self->standings = standings ? standings : self->standings;
	if (!tenants || !standings ||
	    !(self->tenants[self->count] = dn_tenant_create(&self->places, name)))
		return;
	self->standings[self->count++] = (struct dn_standing){.verdict = dn_verdict_first(now_ms)};
}

static void tenants_update(struct balancer *self, uint64_t now_ms)
{
	DIR *pools = opendir(dn_pathname("%s/pools", self->places.state.text).text);
	size_t kept = 0;

	for (const struct dirent *entry; pools && (entry = readdir(pools));)
		if (dn_name_valid(entry->d_name) && !tenant_is_known(self, entry->d_name))
			tenant_add(self, entry->d_name, now_ms);
	if (pools)
		closedir(pools);
	for (size_t i = 0; i < self->count; i++) {
		if (!dn_tenant_refresh(self->tenants[i])) {
			dn_tenant_destroy(self->tenants[i]);
			continue;
		}
		self->tenants[kept] = self->tenants[i];
		self->standings[kept++] = self->standings[i];
	}
	self->count = kept;
}

static bool loan_is_empty(const struct dn_loan *loan)
{
	return !CPU_COUNT(&loan->borrowed_cpus) && !CPU_COUNT(&loan->lent_cpus) &&
	       !loan->borrowed_bytes && !loan->lent_bytes;
}

static void verdicts_clear(struct balancer *self, uint64_t now_ms)
{
	for (size_t i = 0; i < self->count; i++)
		self->standings[i].verdict = dn_verdict_first(now_ms);
}

/* If the lease cannot be renewed there are no loans. */
static void loans_publish(struct balancer *self, uint64_t now_ms)
{
	json_auto_t *loans = json_object();

	for (size_t i = 0; i < self->count; i++)
		if (!loan_is_empty(&self->standings[i].verdict.loan))
			json_object_set_new(loans, self->tenants[i]->name,
					    dn_loan_to_json(&self->standings[i].verdict.loan));
	if (json_equal(loans, self->published) &&
	    (!json_object_size(loans) || now_ms - self->published_ms < RENEW_MS))
		return;

	int status = dn_loans_publish(&self->places, loans);

	if (status < 0 && !self->publishing_fails)
		dn_log("cannot record loans in %s: %s; none is made until that is mended",
		       self->places.runtime.text, strerror(-status));
	self->publishing_fails = status < 0;
	if (status < 0) {
		dn_loans_publish(&self->places, NULL);
		verdicts_clear(self, now_ms);
		json_object_clear(loans);
	}
	json_decref(self->published);
	self->published = json_incref(loans);
	self->published_ms = now_ms;
}

static uint64_t clock_ms(void)
{
	return dn_monotonic_ns() / DN_NS_PER_MS;
}

static void verdicts_apply(struct balancer *self, bool with_cache)
{
	uint64_t last_ms = self->published_ms;
	bool had_loans = json_object_size(self->published);

	loans_publish(self, clock_ms());

	/* We have been stopped or starved, and the supervisors have taken the cores back. */
	bool lapsed = had_loans && clock_ms() - last_ms >= DN_LEASE_MS;

	for (size_t i = 0; i < self->count; i++) {
		self->tenants[i]->cores_unsettled |= lapsed;
		dn_tenant_apply(self->tenants[i], &self->standings[i].verdict, with_cache,
				clock_ms());
	}
}

/* Returns whether any pool may borrow. */
static bool tick(struct balancer *self)
{
	uint64_t now_ms = clock_ms();
	bool with_cores = false, with_cache = false;

	tenants_update(self, now_ms);
	for (size_t i = 0; i < self->count; i++) {
		const struct dn_tenant *tenant = self->tenants[i];

		with_cores |= tenant->supervisor > 0 && tenant->pool.config.max_cpus;
		with_cache |= tenant->supervisor > 0 && dn_loan_bytes_max(&tenant->pool.config);
	}
	if (with_cores || with_cache) {
		for (size_t i = 0; i < self->count; i++)
			self->standings[i].seen =
				dn_tenant_observe(self->tenants[i], with_cache, now_ms);
		dn_policy_decide(self->standings, self->count, now_ms);
	} else {
		verdicts_clear(self, now_ms);
	}
	verdicts_apply(self, with_cache);
	return with_cores || with_cache;
}

static void balancer_close(struct balancer *self)
{
	verdicts_clear(self, clock_ms());
	verdicts_apply(self, false);
	for (size_t i = 0; i < self->count; i++)
		dn_tenant_destroy(self->tenants[i]);
	free(self->tenants);
	free(self->standings);
	json_decref(self->published);
}

static struct dn_pathname lock_path(const struct dn_places *places)
{
	return dn_pathname("%s/" LOCK_FILE, places->runtime.text);
}

/* Returns a descriptor that holds the lock, or -errno; -ESTALE if its last holder removed it. */
static int lock_take(const struct dn_places *places)
{
	int status = dn_pathname_make_dirs(places->runtime.text, 0755);

	if (status < 0)
		return status;

	dn_autoclose int lock = open(lock_path(places).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	struct stat info;

	if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0 || fstat(lock, &info) < 0)
		return -errno;
	return info.st_nlink ? dn_take_fd(&lock) : -ESTALE;
}

static int host_claim(const struct dn_places *places, struct dn_error *error)
{
	int lock = lock_take(places);

	if (lock == -ESTALE)
		lock = lock_take(places);
	if (lock == -EWOULDBLOCK)
		return dn_fail(error, -EBUSY,
			       "another `danaus balance` is already running for the pools in %s; "
			       "stop that one first",
			       places->runtime.text);
	if (lock < 0)
		return dn_fail(
			error, lock,
			"cannot take a lock in %s: %s; run this as the pools' owner, or set $%s",
			places->runtime.text, strerror(-lock), DN_RUNTIME_VARIABLE);
	return lock;
}

/* Without these counts, a pool whose core is lent could not be seen to wake. */
static int kernel_check(struct dn_error *error)
{
	if (access("/proc/self/schedstat", R_OK) < 0)
		return dn_fail(
			error, -ENOSYS,
			"cannot read /proc/self/schedstat: %m; balancing needs a kernel with "
			"CONFIG_SCHED_INFO");
	return 0;
}

int dn_balance_run(struct dn_error *error)
{
	struct balancer self = {0};
	int status = kernel_check(error) ?: dn_places_find(&self.places, error);
	dn_autoclose int lock = status < 0 ? status : host_claim(&self.places, error);

	if (lock < 0)
		return lock;
	/* A log that nobody reads any more must not end the loans in disorder. */
	signal(SIGPIPE, SIG_IGN);
	dn_log("balancing the pools in %s", self.places.state.text);
	while (dn_wait_readable(-1, tick(&self) ? TICK_MS : SLOW_TICK_MS) != -EINTR)
		continue;
	balancer_close(&self);
	unlink(lock_path(&self.places).text);
	dn_log("stopped balancing");
	return 0;
}
