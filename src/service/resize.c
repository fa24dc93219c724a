/* The service's half of `pool resize` and of loans; engine/resize.c and src/balance have the
 * others.
 *
 * What a connection has asked for ends with it: a size on trial gives way to the stored one, and a
 * loan is given back. A loan's connection also ends if it stays silent for a lease.
 */
#include "service/resize.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/cleanup.h"
#include "common/log.h"
#include "common/thread.h"
#include "engine/gauge.h"
#include "engine/handover.h"
#include "engine/loans.h"
#include "engine/memory.h"
#include "service/fs.h"

/* For busy programs to let go of the segments that have been freed. */
#define LINGERING_PATIENCE_MS 50

/* Held from reading a size until it is set, and never while write-back is awaited. It comes before
 * the service's lock. */
static pthread_mutex_t sizing = PTHREAD_MUTEX_INITIALIZER;

static bool has_cpuset(void)
{
	return !strcmp(getenv(DN_RESIZES_VARIABLE) ?: "", DN_RESIZES_CPUSET);
}

void dn_resize_prepare(void)
{
	if (has_cpuset())
		dn_threads_follow_cpuset();
}

void dn_resize_follow_cores(struct dn_service *service)
{
	dn_resize_prepare();
	dn_back_follow_cores(service->back);
}

struct dn_pool_config dn_resize_config(struct dn_service *service)
{
	DN_GUARD(&service->lock);

	return service->pool.config;
}

static void config_set(struct dn_service *service, const struct dn_pool_config *sizes)
{
	DN_GUARD(&service->lock);

	service->pool.config.memory_bytes = sizes->memory_bytes;
	service->pool.config.cache_bytes = sizes->cache_bytes;
	service->pool.config.max_cache_bytes = sizes->max_cache_bytes;
}

static void budgets_derive(struct dn_service *service, const struct dn_pool_config *config,
			   const struct dn_pool_config *old)
{
	dn_files_limit_memory(service->files, dn_memory_for_file_table(config));
	for (uint32_t number = 0; number < DN_FS_MAX; number++) {
		struct dn_fs *fs = dn_fs_get_running(service, number);

		if (!fs)
			continue;
		dn_cache_limit_memory(fs->cache, dn_memory_for_cache(config, &fs->config));

		unsigned dentries = dn_memory_for_dentries(config, &fs->config);

		if (fs->config.backend.ceph && dentries != dn_memory_for_dentries(old, &fs->config))
			dn_ceph_limit_dentries(fs->owner.config.bare, dentries);
		dn_fs_put(service, fs);
	}
}

/* With sizing, as is the next. */
static void loan_set(struct dn_service *service, uint64_t bytes)
{
	const struct dn_pool_config config = dn_resize_config(service);

	dn_arena_borrow(service->arena, dn_min(bytes, dn_loan_bytes_max(&config)));
}

static int size_set(struct dn_service *service, const struct dn_pool_config *config,
		    struct dn_error *error)
{
	const struct dn_pool_config old = dn_resize_config(service);
	struct dn_arena_stats stats;
	int status = dn_arena_resize(service->arena, config->cache_bytes, error);

	if (status < 0)
		return status;
	config_set(service, config);
	dn_arena_get_stats(service->arena, 0, &stats);
	loan_set(service, stats.borrowed_bytes);
	budgets_derive(service, config, &old);
	return 0;
}

static int size_try(struct dn_service *service, uint64_t memory_bytes, uint64_t cache_bytes,
		    struct dn_error *error)
{
	DN_GUARD(&sizing);
	struct dn_pool_config config = dn_resize_config(service);

	config.memory_bytes = memory_bytes;
	config.cache_bytes = cache_bytes;
	return size_set(service, &config, error);
}

static int size_load(struct dn_service *service, struct dn_error *error)
{
	DN_GUARD(&sizing);
	dn_pool_auto stored = DN_POOL_INIT;

	return dn_pool_open(&stored, service->pool.name, error)
		       ?: size_set(service, &stored.config, error);
}

/* Resident, and not of a file: the second figure less the third, in pages. */
static uint64_t heap_measure(void)
{
	dn_autoclose int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
	char text[128] = "", *rest;

	if (read(fd, text, sizeof(text) - 1) <= 0)
		return 0;

	uint64_t resident = strtoull(text + strcspn(text, " "), &rest, 10);

	return (resident - dn_min(resident, strtoull(rest, NULL, 10))) * (uint64_t)getpagesize();
}

static uint64_t common_fetched_bytes(struct dn_service *service)
{
	uint64_t bytes = 0;

	for (uint32_t number = 0; number < DN_FS_NUMBER_FIRST_ADDED; number++) {
		struct dn_fs *fs = dn_fs_get_running(service, number);
		struct dn_cache_stats stats;

		if (!fs)
			continue;
		dn_cache_get_stats(fs->cache, &stats);
		bytes += stats.fetched_bytes;
		dn_fs_put(service, fs);
	}
	return bytes;
}

static int gauge_answer(struct dn_control_call *call, unsigned patience_ms)
{
	struct dn_arena_stats stats;

	dn_arena_get_stats(call->service->arena, patience_ms, &stats);
	call->result = dn_gauge_to_json(&(struct dn_gauge){
		.held_bytes = (json_int_t)stats.held_bytes,
		.lingering_bytes = (json_int_t)stats.lingering_bytes,
		.heap_bytes = (json_int_t)heap_measure(),
		.fetched_bytes = (json_int_t)common_fetched_bytes(call->service),
		.is_full = stats.is_full,
	});
	return 0;
}

/* An earlier supervisor would start the next service by the settings that it first read. */
int dn_request_gauge(struct dn_control_call *call)
{
	return getenv(DN_RESIZES_VARIABLE) ? gauge_answer(call, 0) : dn_control_malformed(call);
}

int dn_request_resize(struct dn_control_call *call)
{
	struct dn_service *service = call->service;
	json_int_t memory_bytes = 0, cache_bytes = 0;
	struct dn_arena_stats before, after;

	if (json_unpack(call->request, "{s?I, s?I}", "memory_bytes", &memory_bytes, "cache_bytes",
			&cache_bytes) < 0 ||
	    memory_bytes < 0 || cache_bytes < 0)
		return dn_control_malformed(call);
	call->connection->tries_size = cache_bytes;
	dn_resize_follow_cores(service);
	dn_arena_get_stats(service->arena, 0, &before);

	int status = cache_bytes ? size_try(service, (uint64_t)memory_bytes, (uint64_t)cache_bytes,
					    &call->error)
				 : size_load(service, &call->error);

	if (status < 0 || (status = dn_arena_shed(service->arena, &call->error)) < 0)
		return status;
	malloc_trim(0);
	dn_arena_get_stats(service->arena, 0, &after);
	return gauge_answer(call, after.size_bytes < before.size_bytes ? LINGERING_PATIENCE_MS : 0);
}

static int loan_change(struct dn_service *service, uint64_t bytes, struct dn_error *error)
{
	pthread_mutex_lock(&sizing);
	loan_set(service, bytes);
	pthread_mutex_unlock(&sizing);
	return dn_arena_shed(service->arena, error);
}

int dn_request_loan(struct dn_control_call *call)
{
	const struct timeval lease = {DN_LEASE_MS / 1000, (suseconds_t)DN_LEASE_MS % 1000 * 1000};
	json_int_t borrow_bytes, keep_bytes = -1;

	if (json_unpack(call->request, "{sI, s?I}", "borrow_bytes", &borrow_bytes, "keep_bytes",
			&keep_bytes) < 0 ||
	    borrow_bytes < 0)
		return dn_control_malformed(call);
	if (setsockopt(call->connection->socket, SOL_SOCKET, SO_RCVTIMEO, &lease, sizeof(lease)) <
	    0)
		return dn_fail(&call->error, -errno, "cannot time a loan: %m");
	if (keep_bytes >= 0)
		dn_arena_trim(call->service->arena, (uint64_t)keep_bytes);

	int status = loan_change(call->service, (uint64_t)borrow_bytes, &call->error);

	call->connection->borrows = borrow_bytes || status;
	return status ?: gauge_answer(call, 0);
}

void dn_resize_abandon(struct dn_connection *connection)
{
	struct dn_error error;

	if (connection->tries_size && size_load(connection->service, &error) < 0)
		dn_log("cannot return to the pool's stored size: %s", error.text);
	if (!connection->borrows || !loan_change(connection->service, 0, &error))
		return;
	dn_log("cannot give back all of the borrowed cache yet: %s", error.text);
	do
		sleep(1);
	while (dn_arena_shed(connection->service->arena, &error) < 0);
}
