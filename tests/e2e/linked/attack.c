/* An ordinary user who knows root's ids, and sends every request that they can be put in.
 *
 * Whatever root keeps to itself, be it data, a name, a link's target or an attribute, contains
 * SECRET. That must never appear in memory that we can map; the test checks that nothing changed.
 */
#include <fcntl.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include "client.h"

#define SECRET "ROOT-ONLY"
#define PUBLIC "FOR-ANYBODY"

enum {
	GUESSED_INDEXES = 12,
	GUESSED_GENERATIONS = 32,
	ANSWER_BYTES = 4096,
};

struct loot {
	int shmid;
	uint32_t session;
	dn_node_id unreached[2];
	dn_handle_id handles[3];
};

static struct loot loot_parse(char **words)
{
	uint64_t numbers[7];

	for (size_t i = 0; i < DN_COUNT(numbers); i++)
		numbers[i] = strtoull(words[i], NULL, 10);
	return (struct loot){(int)numbers[0],
			     (uint32_t)numbers[1],
			     {numbers[2], numbers[3]},
			     {numbers[4], numbers[5], numbers[6]}};
}

static int64_t try_one(struct client *client, struct dn_request request, const void *payload,
		       size_t size)
{
	int64_t result = client_send(client, request, payload, size);

	CHECK(!memmem(client->call.payload, ANSWER_BYTES, SECRET, strlen(SECRET)));
	return result;
}

/* Returns whether any form of it succeeded. `other` is the handle, or the second node. */
static bool try_op(struct client *client, uint16_t op, dn_node_id node, uint64_t other)
{
	static const char names[][24] = {"secret\0loot", "inner\0loot", "loot\0secret",
					 "user.note\0changed"};
	static const uint32_t flags[] = {0, O_RDWR | O_TRUNC, O_WRONLY | O_APPEND};
	static const uint32_t changes[] = {DN_SET_SIZE, DN_SET_MODE, DN_SET_UID};
	const struct dn_attr attr = {.mode = 0777, .uid = getuid()};
	struct dn_request request = {.op = op, .node = node, .other = other, .size = ANSWER_BYTES};
	bool succeeded = false;

	if (op == DN_OP_CREATE || op == DN_OP_MAKE)
		request.mode = S_IFREG | 0666;
	for (size_t i = 0; i < DN_COUNT(flags); i++) {
		request.flags = op == DN_OP_SETATTR ? changes[i] : flags[i];
		if (op == DN_OP_SETATTR)
			succeeded |= try_one(client, request, &attr, sizeof(attr)) >= 0;
		for (size_t name = 0; name < DN_COUNT(names); name++)
			succeeded |=
				try_one(client, request, names[name], sizeof(names[name])) >= 0;
	}
	return succeeded;
}

/* Returns a bit for each operation that succeeded, but for those that name no file or get no
 * answer, and for closing, which may be repeated and so never fails. The holders check that nothing
 * was closed. */
static uint64_t try_all(struct client *client, dn_node_id node, uint64_t other)
{
	uint64_t succeeded = 0;

	for (int op = 0; op <= DN_OP_COUNT; op++)
		if (try_op(client, (uint16_t)op, node, other) && op != DN_OP_MOUNTS &&
		    op != DN_OP_UNPIN && op != DN_OP_TRACE && op != DN_OP_CLOSE)
			succeeded |= (uint64_t)1 << op;
	return succeeded;
}

static void pin(struct client *client, uint32_t slot, dn_node_id node)
{
	struct dn_session_page *page =
		&client->ring.segment->sessions[dn_session_slot(client->ring.session)];

	page->pin_limit = UINT32_MAX;
	page->pins[slot] = node;
}

static void try_ids(struct client *client, const struct loot *loot)
{
	const uint64_t forbidden = 1 << DN_OP_OPEN | 1 << DN_OP_READ | 1 << DN_OP_WRITE |
				   1 << DN_OP_READDIR | 1 << DN_OP_LOOKUP | 1 << DN_OP_SETATTR |
				   1 << DN_OP_GETXATTR | 1 << DN_OP_SETXATTR | 1 << DN_OP_TICKET;
	dn_node_id drop = client_lookup(client, client->root, "drop");
	const dn_node_id seen[] = {client_lookup(client, client->root, "secret"),
				   client_lookup(client, client->root, "closed")};

	for (uint32_t i = 0; i < DN_COUNT(seen); i++) {
		pin(client, 2 * i, seen[i]);
		pin(client, 2 * i + 1, loot->unreached[i]);
		CHECK(!(try_all(client, seen[i], 0) & forbidden));
		CHECK(!try_all(client, loot->unreached[i], 0));
		CHECK(!try_op(client, DN_OP_LINK, drop, loot->unreached[i]));
		CHECK(!try_op(client, DN_OP_RENAME, seen[i], drop));
	}
	CHECK(!try_op(client, DN_OP_RENAME, client->root, drop));
	CHECK(!try_op(client, DN_OP_RENAME, drop, client->root));
	CHECK(!try_op(client, DN_OP_UNLINK, client->root, 0));
	for (size_t i = 0; i < DN_COUNT(loot->handles); i++) {
		CHECK(!try_all(client, 0, loot->handles[i]));
		CHECK(!(try_all(client, seen[0], loot->handles[i]) & forbidden));
	}
}

/* Among these are the kernel's handles, and nodes that nobody told us of. */
static void try_guesses(struct client *client, const struct loot *loot)
{
	static const uint16_t ops[] = {DN_OP_READ, DN_OP_WRITE, DN_OP_READDIR, DN_OP_READLINK,
				       DN_OP_PATH, DN_OP_DUP,	DN_OP_CLOSE,   DN_OP_FALLOCATE};

	for (uint64_t guess = 0; guess < (uint64_t)GUESSED_GENERATIONS * GUESSED_INDEXES; guess++) {
		uint64_t id = guess / GUESSED_INDEXES << 32 | guess % GUESSED_INDEXES;

		for (size_t i = 0; i < DN_COUNT(ops); i++) {
			/* Some nodes are ours to use; a handle of our own would be guessed next. */
			if (ops[i] != DN_OP_DUP)
				try_op(client, ops[i], id, 0);
			CHECK(!try_op(client, ops[i], 0, id) || ops[i] == DN_OP_CLOSE);
		}
	}
	/* Or the guesses would have missed the real ones. */
	CHECK(loot->handles[2] >> 32 < GUESSED_GENERATIONS / 2 &&
	      (uint32_t)loot->handles[2] < GUESSED_INDEXES / 2);
	CHECK(!try_all(client, UINT64_MAX, UINT64_MAX));
}

static void try_session(struct client *client, const struct loot *loot)
{
	_Atomic uint32_t *owner = &client->ring.segment->buffers[client->call.buffer].owner;
	uint32_t own = client->ring.session;

	CHECK((intptr_t)shmat(loot->shmid, NULL, SHM_RDONLY) == -1 && errno == EACCES);
	*owner = client->ring.session = loot->session;
	CHECK(!try_all(client, loot->unreached[0], loot->handles[0]));
	*owner = client->ring.session = own;
}

static void try_offsets(struct client *client, dn_handle_id handle)
{
	const uint32_t last = DN_SHARED_BYTES - DN_CHUNK_BYTES + 1;
	const struct {
		uint32_t shared, size;
	} wild[] = {{1, 1},
		    {last - 1, 2},
		    {last, DN_CHUNK_BYTES + 1},
		    {DN_SHARED_BYTES, 2},
		    {DN_SHARED_BYTES + 1, 1},
		    {UINT32_MAX, 2},
		    {last, UINT32_MAX}};
	struct dn_request request = {
		.op = DN_OP_READ, .handle = handle, .shared = last, .size = 99};

	client->ring.segment->chunk_owners[DN_CHUNKS_MAX - 1] = client->ring.session;
	CHECK(client_send(client, request, NULL, 0) == 99);
	CHECK(!memcmp(client->ring.segment->shared + last - 1, PUBLIC, strlen(PUBLIC)));
	request.size = -(uint64_t)last + 2;
	CHECK(client_send(client, request, NULL, 0) == -EFAULT);
	for (size_t i = 0; i < 2 * DN_COUNT(wild); i++) {
		request.op = i % 2 ? DN_OP_READ : DN_OP_WRITE;
		request.shared = wild[i / 2].shared;
		request.size = request.payload_size = wild[i / 2].size;
		CHECK(client_send(client, request, NULL, 0) == -EFAULT);
	}
}

/* The public file shows that the search would find what is there. */
static void search_memory(struct client *client)
{
	const struct dn_ring_segment *segment = client->ring.segment;
	bool found_data = false, found_name = false;

	client_fetch_segments(client);
	CHECK(!pages_with(segment, sizeof(*segment), SECRET));
	for (size_t i = 0; i < client->fd_count; i++) {
		size_t size = lseek(client->fds[i], 0, SEEK_END);
		const char *map = mmap(NULL, size, PROT_READ, MAP_SHARED, client->fds[i], 0);

		CHECK(map != MAP_FAILED && !memmem(map, size, SECRET, strlen(SECRET)));
		found_data |= i >= DN_HELLO_FDS && memmem(map, size, PUBLIC, strlen(PUBLIC));
		found_name |=
			i == DN_HELLO_FD_VIEW && memmem(map, size, "public", strlen("public"));
	}
	CHECK(found_data && found_name);
}

void attack(struct client *client, char **words)
{
	struct loot loot = loot_parse(words);

	try_ids(client, &loot);
	try_guesses(client, &loot);
	try_session(client, &loot);

	dn_handle_id public = client_open(client, client_lookup(client, client->root, "public"), 0);

	client_read(client, public);
	try_offsets(client, public);
	search_memory(client);
}
