/* usage: unruly-client scribble SEED | halt | die COUNT
 *
 * A client that breaks the ring's rules, on the pool that $DANAUS_SOCKET names and in its only
 * mount. test_unruly.py watches the service meanwhile.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

#include "e2e/linked/client.h"
#include "ring/lock.h"
#include "ring/wait.h"

enum {
	ROUNDS = 150,
	STROKES = 200,
	BUFFERS_USED = 12,
};

static uint64_t dice;

static uint64_t roll(void)
{
	dice++;
	return dn_mix(dn_mix(dice) ^ dice);
}

static void bytes_spoil(void *start, size_t size, unsigned strokes)
{
	while (strokes--)
		((volatile uint8_t *)start)[roll() % size] = roll() % 3 ? (uint8_t)roll() : 0;
}

static struct dn_ring *ring_here(struct dn_ring_segment *segment, struct dn_station **station)
{
	struct dn_route route = segment->routes[sched_getcpu() % DN_CPUS_MAX];

	*station = &segment->rings[route.group].stations[route.station];
	return &segment->rings[route.group];
}

/* One that would do something, if it were left alone. */
static void request_forge(struct client *client, uint32_t index, dn_handle_id handle)
{
	struct dn_buffer *buffer = &client->ring.segment->buffers[index];

	buffer->request = (struct dn_request){.op = roll() % (DN_OP_COUNT + 1),
					      .node = client->root,
					      .handle = handle,
					      .payload_size = roll() % 64,
					      .offset = roll() % DN_PAYLOAD_BYTES,
					      .size = roll() % DN_PAYLOAD_BYTES};
	buffer->session = client->ring.session;
	buffer->serial++;
}

/* It writes while the service reads: requests change after they are posted. */
static void scribble(struct client *client)
{
	struct dn_ring_segment *segment = client->ring.segment;
	dn_handle_id handle =
		client_open(client, client_lookup(client, client->root, "junk"), O_RDWR);
	struct dn_station *station;
	struct dn_ring *ring = ring_here(segment, &station);

	for (unsigned round = 0; round < ROUNDS; round++) {
		for (uint32_t index = 0; index < BUFFERS_USED; index++) {
			request_forge(client, index, handle);
			dn_queue_post(&station->queue, index);
		}
		dn_bell_ring(&station->bell);
		dn_bell_ring(&segment->porter);
		bytes_spoil(segment->buffers, BUFFERS_USED * sizeof(struct dn_buffer), STROKES);
		bytes_spoil(segment->payloads[roll() % BUFFERS_USED], 64, STROKES);
		bytes_spoil(ring, sizeof(*ring), STROKES);
		bytes_spoil(segment, offsetof(struct dn_ring_segment, rings), STROKES);
		bytes_spoil(&segment->sessions[dn_session_slot(client->ring.session)],
			    sizeof(struct dn_session_page), STROKES);
		bytes_spoil(segment->lock_bells,
			    offsetof(struct dn_ring_segment, payloads) -
				    offsetof(struct dn_ring_segment, lock_bells),
			    STROKES);
		usleep(500);
	}
	/* Last, whatever a buffer or a chunk may seem to belong to. */
	for (uint32_t index = 0; index < DN_BUFFERS_MAX; index++)
		segment->buffers[index].owner = (uint32_t)roll() | 1U << 31;
}

/* Stops with a request at each of the stages that a call goes through, and then finishes them. */
static void halt(struct client *client)
{
	struct dn_ring_segment *segment = client->ring.segment;
	struct dn_station *station;
	struct dn_ring *ring = ring_here(segment, &station);
	struct dn_ring_call calls[6];

	for (unsigned stage = 0; stage < DN_COUNT(calls); stage++) {
		CHECK(dn_ring_begin(&client->ring, &calls[stage]) == 0);

		uint32_t index = calls[stage].buffer;
		struct dn_buffer *buffer = &segment->buffers[index];

		buffer->request = (struct dn_request){.op = DN_OP_GETATTR, .node = client->root};
		buffer->session = client->ring.session;
		if (stage >= 1)
			buffer->serial++;
		if (stage >= 2)
			dn_queue_post(stage == 2 ? &ring->queue : &station->queue, index);
		if (stage >= 4)
			station->bell++;
		if (stage >= 5)
			buffer->sleeping = DN_WAKE_ANSWERED;
	}
	dprintf(STDOUT_FILENO, "stopping\n");
	CHECK(raise(SIGSTOP) == 0);
	segment->buffers[calls[0].buffer].serial++;
	for (unsigned stage = 0; stage < DN_COUNT(calls); stage++) {
		const struct dn_buffer *buffer = &segment->buffers[calls[stage].buffer];

		for (; dn_buffer_pending(buffer); usleep(1000))
			dn_ring_remind(&client->ring);
		CHECK(buffer->reply.result == 0 && buffer->reply.info.id == client->root);
	}
}

/* Takes some of all that a session can hold, and calls until it is killed. */
static void work(int ready)
{
	static const struct dn_file_lock lock = {{0, 99, F_WRLCK}, DN_LOCK_OFD, 0};
	static struct client client;
	char name[32];

	client_attach(&client);
	CHECK(write(ready, "", 1) == 1 && snprintf(name, sizeof(name), "own-%d", getpid()) > 0);

	uint32_t chunk = getpid() % DN_CHUNKS_MAX, none = 0;
	dn_node_id junk = client_lookup(&client, client.root, "junk");
	struct dn_request create = {
		.op = DN_OP_CREATE, .node = client.root, .flags = O_RDWR, .mode = 0600};

	atomic_compare_exchange_strong(&client.ring.segment->chunk_owners[chunk], &none,
				       client.ring.session);
	for (;;) {
		struct dn_request request = {.handle = client_open(&client, junk, O_RDWR)};

		request.op = DN_OP_LOCK;
		client_send(&client, request, &lock, sizeof(lock));
		request.op = DN_OP_READ;
		request.size = DN_CHUNK_BYTES;
		request.shared = chunk * DN_CHUNK_BYTES + 1;
		client_send(&client, request, NULL, 0);
		client_send(&client, create, "own", sizeof("own"));
		request =
			(struct dn_request){.op = DN_OP_WRITE, .handle = client.call.reply.handle};
		client_send(&client, request, name, sizeof(name));
		request = (struct dn_request){.op = DN_OP_UNLINK, .node = client.root};
		client_send(&client, request, "own", sizeof("own"));
	}
}

/* One in eight is killed while it attaches. */
static void die(unsigned count)
{
	while (count--) {
		int ready[2], status;
		char byte;

		CHECK(pipe(ready) == 0);

		pid_t child = fork();

		if (!child)
			work(ready[1]);
		close(ready[1]);
		CHECK(child > 0 && (count % 8 == 0 || read(ready[0], &byte, 1) == 1));
		usleep(roll() % 2000);
		CHECK(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
		CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
		close(ready[0]);
	}
}

int main(int argc, char **argv)
{
	static struct client client;

	CHECK(argc > 1);
	dice = argc > 2 ? strtoull(argv[2], NULL, 10) << 32 : 0;
	if (!strcmp(argv[1], "die")) {
		die(dice >> 32);
		return EXIT_SUCCESS;
	}
	client_attach(&client);
	(strcmp(argv[1], "halt") ? scribble : halt)(&client);
	return EXIT_SUCCESS;
}
