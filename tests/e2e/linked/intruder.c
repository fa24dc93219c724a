/* usage: linked-intruder hold | attack WORDS... | scribble | census | idle
 *
 * Tries the service's guards, on the pool that $DANAUS_SOCKET names and the tree that
 * test_intruder.py has put in its only mount. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "client.h"

/* As root: keeps the secrets open and cached, and gives away every id that leads to them. */
static void hold(struct client *client)
{
	dn_node_id secret = client_lookup(client, client->root, "secret");
	dn_node_id closed = client_lookup(client, client->root, "closed");
	dn_node_id inner = client_lookup(client, closed, "inner");
	dn_node_id link = client_lookup(client, closed, "link");
	dn_handle_id handles[] = {client_open(client, secret, O_RDWR),
				  client_open(client, inner, O_RDWR),
				  client_open(client, closed, O_RDONLY | O_DIRECTORY)};
	struct dn_request list = {.op = DN_OP_READDIR, .handle = handles[2], .size = 4096};
	char line[256];

	client_read(client, handles[0]);
	client_read(client, handles[1]);
	CHECK(client_send(client, list, NULL, 0) > 0);
	CHECK(snprintf(line, sizeof(line),
		       "%d %" PRIu32 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64,
		       client->shmid, client->ring.session, inner, link, handles[0], handles[1],
		       handles[2]) > 0);
	step(line);
	client_read(client, handles[0]);
	client_read(client, handles[1]);
}

static void check_sealed(int fd, int memory)
{
	const size_t page = getpagesize();
	char *map = mmap(NULL, page, PROT_READ, MAP_SHARED, fd, 0);
	struct stat status;

	CHECK(map != MAP_FAILED && fstat(fd, &status) == 0);
	CHECK(mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);
	CHECK(mprotect(map, page, PROT_READ | PROT_WRITE) < 0);
	CHECK(madvise(map, page, MADV_REMOVE) < 0);
	CHECK(pwrite(memory, "x", 1, (off_t)(uintptr_t)map) < 0);
	CHECK(pwrite(fd, "x", 1, 0) < 0);
	CHECK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1) < 0);
	CHECK(ftruncate(fd, 0) < 0 && ftruncate(fd, status.st_size + 1) < 0);
}

/* As root without capabilities, who owns all that it is given, and so may open it anew. */
static void scribble(struct client *client)
{
	int memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);

	CHECK(memory >= 0 && geteuid() == 0 && chroot("/") < 0);
	client_read(client, client_open(client, client_lookup(client, client->root, "secret"), 0));
	client_read(client, client_open(client, client_lookup(client, client->root, "public"), 0));
	client_fetch_segments(client);
	for (size_t i = 0; i < client->fd_count; i++) {
		char path[32];

		check_sealed(client->fds[i], memory);
		CHECK(snprintf(path, sizeof(path), "/proc/self/fd/%d", client->fds[i]) > 0);

		int again = open(path, O_RDWR | O_CLOEXEC);

		if (again >= 0)
			check_sealed(again, memory);
	}
}

/* What the identity's other sessions hold. */
static void census(const struct client *client)
{
	const struct dn_ring_segment *segment = client->ring.segment;
	unsigned buffers = 0, chunks = 0;

	for (unsigned i = 0; i < DN_BUFFERS_MAX; i++)
		buffers += segment->buffers[i].owner && i != client->call.buffer;
	for (unsigned i = 0; i < DN_CHUNKS_MAX; i++)
		chunks += segment->chunk_owners[i] != 0;
	printf("%u %u %zu\n", buffers, chunks,
	       pages_with(segment->shared, sizeof(segment->shared), NULL));
}

int main(int argc, char **argv)
{
	static struct client client;

	CHECK(argc > 1);
	client_attach(&client);
	if (!strcmp(argv[1], "hold"))
		hold(&client);
	else if (!strcmp(argv[1], "scribble"))
		scribble(&client);
	else if (!strcmp(argv[1], "census"))
		census(&client);
	else if (!strcmp(argv[1], "idle"))
		step("attached");
	else if (!strcmp(argv[1], "attack") && argc == 9)
		attack(&client, argv + 2);
	else
		return EXIT_FAILURE;
	return EXIT_SUCCESS;
}
