/* A ring server's life, and its segment's.
 *
 * The segment is marked for removal as soon as it is made. Linux still lets it be attached by its
 * id, and frees it with the last attachment, so no crash leaves one behind.
 */
#include <errno.h>
#include <numa.h>
#include <numaif.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/shm.h>
#include <unistd.h>

#include "common/heap.h"
#include "ring/server_private.h"

#define GROUPS_BYTES (DN_GROUPS_MAX * sizeof(struct dn_group))

static int segment_attach(int shmid, struct dn_ring_segment **segment)
{
	void *base = shmat(shmid, NULL, 0);

	if ((intptr_t)base == -1)
		return -errno;
	*segment = base;
	/* A core dump would allocate every payload in order to read it. */
	madvise((*segment)->payloads, sizeof((*segment)->payloads), MADV_DONTDUMP);
	madvise((*segment)->shared, sizeof((*segment)->shared), MADV_DONTDUMP);
	return 0;
}

static int segment_give(int shmid, uid_t uid)
{
	struct shmid_ds status;

	if (shmctl(shmid, IPC_STAT, &status) < 0)
		return -errno;
	status.shm_perm.uid = uid;
	return shmctl(shmid, IPC_SET, &status) < 0 ? -errno : 0;
}

/* Only a preference: a node that is full, or closed to the pool, must not make a fault fail. */
static void ring_place(struct dn_ring *ring, int node)
{
	if (node < 0 || numa_available() < 0 || numa_max_node() < 1)
		return;

	struct bitmask *nodes = numa_bitmask_setbit(numa_allocate_nodemask(), node);

	mbind(ring, sizeof(*ring), MPOL_PREFERRED, nodes->maskp, nodes->size + 1, 0);
	numa_free_nodemask(nodes);
}

/* Makes the crews that the topology has gained. */
static void group_extend(struct dn_ring_server *server, unsigned index, const cpu_set_t *allowed)
{
	const struct dn_core_group *cores = &server->topology.groups[index];
	struct dn_group *group = &server->groups[index];

	if (!group->count) {
		group->ring = &server->segment->rings[index];
		ring_place(group->ring, cores->node);
	}
	for (unsigned member = group->count; member < cores->count; member++) {
		struct dn_crew *crew = &group->crews[member];

		crew->server = server;
		crew->group = group;
		crew->station = &group->ring->stations[member];
		crew->cpu = cores->cpus[member];
		pthread_cond_init(&crew->recall, NULL);
	}
	for (unsigned member = 0; member < cores->count; member++)
		group->crews[member].closed = !CPU_ISSET(cores->cpus[member], allowed);
	group->count = cores->count;
}

/* A crew is ready before any route leads to it. */
static void cores_adopt(struct dn_ring_server *server, const cpu_set_t *allowed)
{
	dn_topology_follow(&server->topology, DN_SYSFS_CPUS, allowed);
	for (unsigned group = 0; group < server->topology.count; group++)
		group_extend(server, group, allowed);
	server->group_count = server->topology.count;
	for (unsigned cpu = 0; cpu < DN_CPUS_MAX; cpu++)
		atomic_store(&server->routes[cpu], server->topology.routes[cpu]);
}

/* The process's, since the calling thread may be pinned to one. */
static int cores_read(cpu_set_t *allowed)
{
	return sched_getaffinity(getpid(), sizeof(*allowed), allowed) < 0 ? -errno : 0;
}

static int server_new(struct dn_ring_segment *segment, struct dn_ring_address address,
		      struct dn_ring_server **result)
{
	cpu_set_t allowed;
	int error = cores_read(&allowed);

	if (error)
		return error;

	struct dn_ring_server *server = dn_lines_allocate(sizeof(*server));

	if (!server)
		return -ENOMEM;
	server->groups = mmap(NULL, GROUPS_BYTES, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (server->groups == MAP_FAILED) {
		free(server);
		return -ENOMEM;
	}
	server->segment = segment;
	server->address = address;
	pthread_mutex_init(&server->lock, NULL);
	pthread_mutex_init(&server->clearing, NULL);
	pthread_cond_init(&server->all_gone, NULL);
	cores_adopt(server, &allowed);
	*result = server;
	return 0;
}

void dn_ring_server_follow_cores(struct dn_ring_server *server)
{
	cpu_set_t allowed;

	if (cores_read(&allowed))
		return;
	cores_adopt(server, &allowed);
	dn_crews_reroute(server);
}

int dn_ring_server_create(uid_t uid, struct dn_ring_server **server)
{
	struct dn_ring_address address = {0};
	struct dn_ring_segment *segment = NULL;

	if (getrandom(&address.nonce, sizeof(address.nonce), 0) < 0)
		return -errno;
	address.shmid = shmget(IPC_PRIVATE, sizeof(*segment), SHM_NORESERVE | 0600);
	if (address.shmid < 0)
		return -errno;

	int error = segment_attach(address.shmid, &segment);

	shmctl(address.shmid, IPC_RMID, NULL);
	if (!segment)
		return error;
	segment->nonce = address.nonce;
	segment->version = DN_PROTOCOL_VERSION;
	error = segment_give(address.shmid, uid);
	if (!error)
		error = server_new(segment, address, server);
	if (error)
		shmdt(segment);
	return error;
}

int dn_ring_server_adopt(const struct dn_ring_address *address, struct dn_ring_server **server)
{
	struct dn_ring_segment *segment = NULL;
	struct shmid_ds status;
	int error = segment_attach(address->shmid, &segment);

	/* The id may have passed to somebody else's segment. */
	if (!segment)
		return error == -ENOMEM ? error : -ENOENT;
	if (shmctl(address->shmid, IPC_STAT, &status) < 0 || status.shm_segsz != sizeof(*segment) ||
	    segment->nonce != address->nonce)
		error = -ENOENT;
	else
		error = server_new(segment, *address, server);
	if (error)
		shmdt(segment);
	return error;
}

int dn_ring_server_start(struct dn_ring_server *server, dn_ring_handler *handler, void *context)
{
	server->handler = handler;
	server->context = context;
	dn_buffers_recover(server);
	return dn_crews_start(server);
}

void dn_ring_server_destroy(struct dn_ring_server *server)
{
	if (!server)
		return;
	dn_crews_stop(server);
	for (unsigned group = 0; group < server->topology.count; group++)
		for (unsigned member = 0; member < server->groups[group].count; member++)
			pthread_cond_destroy(&server->groups[group].crews[member].recall);
	pthread_cond_destroy(&server->all_gone);
	pthread_mutex_destroy(&server->lock);
	pthread_mutex_destroy(&server->clearing);
	shmdt(server->segment);
	munmap(server->groups, GROUPS_BYTES);
	free(server);
}

struct dn_ring_address dn_ring_server_address(const struct dn_ring_server *server)
{
	return server->address;
}

struct dn_ring_segment *dn_ring_server_segment(const struct dn_ring_server *server)
{
	return server->segment;
}

unsigned dn_ring_server_threads(const struct dn_ring_server *server)
{
	return server->threads;
}
