#include "service.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/socket.h>

#include "common/cleanup.h"
#include "common/message.h"
#include "common/region.h"
#include "libservices/union/union.h"
#include "service/back/peer.h"
#include "service/files/kernel.h"
#include "support/layers.h"
#include "support/scratch.h"

#define NEVER_MS 3600000

static const struct dn_credentials credentials[CLIENTS] = {
	{.capabilities = UINT64_MAX},
	{.uid = 1000, .gid = 1000},
};

static int attrs_drop(struct dn_kernel *kernel, dn_node_id node)
{
	(void)kernel, (void)node;
	return 0;
}

static struct dn_kernel kernel = {.drop_attrs = attrs_drop};

const uint8_t *secret(void)
{
	static uint8_t *bytes;

	return bytes ? bytes : (bytes = pattern_create(SECRET_BYTES, 1));
}

static void tree_fill(struct dn_layer *disk)
{
	static const char bytes[2 * DN_BLOCK_BYTES + 100] = "a file of several blocks";
	static const char *const open_to_all[] = {"/tree", "/tree/dir", "/tree/file"};

	put_bytes(disk, "/tree/file", bytes, sizeof(bytes));
	put_file(disk, "/tree/dir/inner", "inner");
	put_bytes(disk, "/tree/secret", secret(), SECRET_BYTES);
	put_symlink(disk, "/tree/link", "file");
	assert_ok(setattr_path(disk, "/tree/secret", &(struct dn_attr){.mode = 0600}, DN_SET_MODE));
	for (size_t i = 0; i < DN_COUNT(open_to_all); i++)
		assert_ok(setattr_path(disk, open_to_all[i], &(struct dn_attr){.mode = 0777},
				       DN_SET_MODE));
}

static int layers_open(struct service *service)
{
	static const char *const names[] = {"/tree"};
	struct dn_cache *cache = service->config.cache;

	if (service->shape != SHAPE_UNION)
		return dn_cache_branch_open(
			cache, "/tree", service->shape == SHAPE_SHARED ? DN_SHARED : DN_EXCLUSIVE,
			false, &service->top, NULL);
	assert_ok(dn_cache_branch_open(cache, "/tree", DN_IMMUTABLE, false, &service->lower, NULL));
	assert_ok(dn_cache_branch_open(cache, "/upper", DN_EXCLUSIVE, true, &service->upper, NULL));
	return dn_union_create(
		&(struct dn_union_config){service->upper, &service->lower, names, 1, false},
		&service->top, NULL);
}

/* In the order of dn_service_start(). */
static bool service_start(struct service *service, bool resume)
{
	const struct dn_cache_config cache = {.budget_bytes = DN_CACHE_MIN_BYTES,
					      .writeback_age_ms = NEVER_MS,
					      .keeper = service->keeper};
	struct dn_back_config *config = &service->config;

	*config = (struct dn_back_config){.keeper = service->keeper};
	service->members = (struct dn_members){.config = config};
	if (dn_cache_create(service->disk, &cache, &config->cache, NULL) ||
	    dn_files_open(service->keeper, &config->files, NULL) || layers_open(service))
		return false;

	const struct dn_mount_spec spec = {.layer = service->top,
					   .flags = service->fuse ? 0 : DN_MOUNT_NO_FUSE,
					   .path = "/mnt",
					   .resume = resume};

	dn_sessions_set_mount_lister(config->files, dn_process_list_mounts);
	service->mounted = !dn_files_mount_add(config->files, 0, &spec);
	if (dn_members_adopt(&service->members))
		return false;
	dn_files_recover(config->files);
	service->recovered = true;
	if (service->mounted && service->fuse)
		dn_kernel_connect(config->files, 0, &kernel);
	return !dn_members_start(&service->members);
}

static void layer_close(struct dn_layer **layer)
{
	if (*layer)
		DN_CALL(*layer, destroy);
	*layer = NULL;
}

static void service_stop(struct service *service)
{
	dn_members_stop(&service->members);
	dn_files_close(service->config.files);
	layer_close(&service->top);
	layer_close(&service->upper);
	layer_close(&service->lower);
	if (service->config.cache)
		dn_cache_destroy(service->config.cache);
	dn_keeper_destroy(service->keeper);
	service->mounted = service->recovered = false;
}

static void client_attach(struct service *service, unsigned who)
{
	struct dn_call admission = {.files = service->config.files, .uid = credentials[who].uid};
	struct dn_member *member;

	assert_ok(dn_members_join(&service->members, &credentials[who], &member));
	assert_ok(dn_session_start(member->identity, &(struct dn_process){0},
				   &service->sessions[who]));
	member->sessions++;
	dn_kernel_admit(&admission);
	service->segments[who] = shmat(dn_ring_server_address(member->ring).shmid, NULL, 0);
	service->segments[who]->chunk_owners[0] = service->sessions[who];
}

struct service *service_create(struct input *input)
{
	struct service *service = calloc(1, sizeof(*service));
	uint8_t choice = input_byte(input);
	struct dn_kernel_mount described;

	assert_non_null(service);
	service->shape = choice % SHAPES;
	service->fuse = choice / SHAPES % 2;
	service->path = scratch_create();
	service->disk = scratch_layer(service->path);
	service->keeper = dn_keeper_create(-1);
	tree_fill(service->disk);
	assert_true(service_start(service, false) && service->mounted);
	for (unsigned who = 0; who < CLIENTS; who++)
		client_attach(service, who);
	dn_kernel_describe(service->config.files, 0, &described);
	service->ids[0] = 0;
	service->ids[1] = described.root;
	service->id_count = 2;
	return service;
}

void service_destroy(struct service *service)
{
	struct dn_files *files = service->config.files;
	struct dn_files_stats stats;

	if (service->mounted && service->recovered) {
		dn_files_mount_close(files, 0, true);
		dn_files_mount_remove(files, 0);
		dn_files_get_stats(files, &stats);
		assert_int_equal(stats.nodes + stats.handles, 0);
	}
	service_stop(service);
	for (unsigned who = 0; who < CLIENTS; who++)
		shmdt(service->segments[who]);
	DN_CALL(service->disk, destroy);
	scratch_remove(service->path);
	free(service);
}

void service_kept_visit(struct service *service, void (*visit)(void *, const char *name, int fd),
			void *context)
{
	int ends[2];

	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	assert_ok(dn_keeper_hand_over(service->keeper, ends[0]));
	for (size_t count = 1; count;) {
		char name[DN_KEEPER_NAME_MAX + 1];
		dn_autoclose int fd = -1;

		assert_true(dn_message_receive(ends[1], name, sizeof(name), &fd, &count) > 0);
		if (count)
			visit(context, name, fd);
	}
	close(ends[0]);
	close(ends[1]);
}

static void region_copy(void *keeper, const char *name, int fd)
{
	/* A segment of the cache, which stopping leaves as it is. */
	if (isdigit(name[strlen(name) - 1])) {
		assert_ok(dn_keeper_put(keeper, name, fd));
		return;
	}

	dn_autoclose int copy = memfd_create(name, MFD_CLOEXEC);
	char page[DN_PAGE_BYTES];

	assert_ok(ftruncate(copy, lseek(fd, 0, SEEK_END)));
	for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at += DN_PAGE_BYTES) {
		ssize_t size = pread(fd, page, sizeof(page), at);

		assert_true(size > 0);
		assert_int_equal(pwrite(copy, page, size, at), size);
	}
	assert_ok(dn_keeper_put(keeper, name, copy));
}

void service_die(struct service *service)
{
	struct dn_keeper *heir = dn_keeper_create(-1);

	service_kept_visit(service, region_copy, heir);
	service_stop(service);
	service->keeper = heir;
}

bool service_restart(struct service *service)
{
	return service_start(service, true);
}
