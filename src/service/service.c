#include "service/service.h"

#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/region.h"
#include "engine/formats.h"
#include "engine/handover.h"
#include "engine/memory.h"
#include "ring/attach.h"
#include "service/accounts.h"
#include "service/fs.h"
#include "service/instance.h"

static int keeper_take_over(struct dn_service *service)
{
	uint32_t epoch;
	int status;

	service->keeper = dn_keeper_create(DN_FD_KEEPER);
	if (!service->keeper)
		return -ENOMEM;
	do
		status = dn_keeper_receive(service->keeper, DN_FD_KEEPER);
	while (status > 0);
	if (status < 0)
		return status;
	if (pread(dn_keeper_get(service->keeper, DN_KEPT_BEACON), &epoch, sizeof(epoch),
		  offsetof(struct dn_beacon, epoch)) != sizeof(epoch))
		return -EPROTO;
	service->restarts = epoch - DN_FIRST_EPOCH;
	return 0;
}

static int pulse_start(struct dn_service *service, struct dn_error *error)
{
	static struct dn_region pulse;
	int status = dn_region_open(&pulse, dn_keeper_get(service->keeper, DN_KEPT_PULSE),
				    DN_REGION_KEPT);

	/* A supervisor of an earlier version keeps none. */
	if (status == -EBADF)
		return 0;
	if (status < 0)
		return dn_fail(error, status, "cannot map the pulse: %s", strerror(-status));
	dn_pulse_start(pulse.base, dn_keeper_get(service->keeper, DN_KEPT_PULSE_BELL));
	return 0;
}

/* An upgrade may have put this program in the place of the one that died. */
static int formats_adopt(const struct dn_pool *pool, struct dn_error *error)
{
	int differing = dn_formats_compare(pool, NULL);

	if (differing > 0)
		return dn_fail(error, -EMEDIUMTYPE,
			       "this build has another %s than the pool's last service",
			       dn_formats_name(differing));
	return differing == -ENOENT ? 0 : dn_formats_record(pool, 0, error);
}

int dn_service_init(struct dn_service *service, const char *pool, struct dn_error *error)
{
	int status = keeper_take_over(service);

	pthread_mutex_init(&service->lock, NULL);
	pthread_cond_init(&service->changed, NULL);
	dn_error_set(&service->waiting_for, "its backend");
	if (status < 0)
		return dn_fail(error, status, "cannot take over from the supervisor: %s",
			       strerror(-status));
	status = dn_pool_open(&service->pool, pool, error);
	if (!status)
		status = formats_adopt(&service->pool, error);
	if (!status)
		status = pulse_start(service, error);
	if (!status)
		status = dn_accounts_start(service, error);
	if (!status)
		status = dn_instances_load(service, error);
	return status < 0 ? status : dn_fs_load_all(service, error);
}

static int back_start(struct dn_service *service, struct dn_error *error)
{
	const struct dn_back_config config = {
		.files = service->files,
		.cache = service->cache,
		.keeper = service->keeper,
		.listener = dn_keeper_get(service->keeper, DN_KEPT_ATTACH),
		.beacon = dn_keeper_get(service->keeper, DN_KEPT_BEACON),
		.pins_threads = service->pool.config.pin_threads,
	};

	return dn_back_start(&config, &service->back, error);
}

int dn_service_start(struct dn_service *service, struct dn_error *error)
{
	int status = dn_fs_start_all(service, error);

	if (!status)
		status = dn_files_open(service->keeper, &service->files, error);
	if (status < 0)
		return status;
	dn_files_passthrough_enable(service->files, dn_cache_lender(service->cache),
				    service->pool.config.passthrough_bytes);
	dn_files_limit_memory(service->files, dn_memory_for_file_table(&service->pool.config));
	dn_instances_resume(service);
	status = back_start(service, error);
	if (status < 0)
		return status;
	dn_instances_resume_fuse(service);

	DN_GUARD(&service->lock);

	service->ready = true;
	pthread_cond_broadcast(&service->changed);
	return 0;
}

bool dn_service_wait(struct dn_service *service, uint64_t deadline_ns)
{
	return dn_cond_wait_until(&service->changed, &service->lock, deadline_ns);
}

int dn_service_await(struct dn_service *service, unsigned timeout_ms, struct dn_error *error)
{
	uint64_t deadline_ns = dn_monotonic_ns() + timeout_ms * DN_NS_PER_MS;
	DN_GUARD(&service->lock);

	while (!service->ready)
		if (!dn_service_wait(service, deadline_ns))
			return dn_fail(
				error, -EAGAIN,
				"pool '%s' is waiting for %s; try again when `danaus status` "
				"shows it running, or give it up with `danaus pool destroy "
				"--force`",
				service->pool.name, service->waiting_for.text);
	return 0;
}

void dn_service_stop(struct dn_service *service)
{
	if (dn_instances_sync(service))
		return;
	/* Never unlocked: no request may begin on what is about to be freed. */
	pthread_mutex_lock(&service->lock);
	if (dn_fs_any_in_use(service))
		return;
	dn_back_stop(service->back);
	dn_files_close(service->files);
	dn_fs_stop_all(service);
}
