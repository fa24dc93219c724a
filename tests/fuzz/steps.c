/* A step is one request, written in the client's buffer as the input has it. Only its two ids are
 * indirect, since a guess would never hit one. */
#include <fcntl.h>
#include <linux/falloc.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "ring/lock.h"
#include "ring/server_private.h"
#include "service.h"

enum {
	AS_USER = 1 << 0,
	RAW_IDS = 1 << 1,
	RAW_SIZE = 1 << 2,	/* payload_size need not be the payload's */
	OTHER_SESSION = 1 << 3, /* it claims one that is a little off */
	PIN = 1 << 4,		/* it pins the node first */

	ALLOCATION_MAX = 1 << 20,
};

struct step {
	uint8_t how;
	uint8_t node, other; /* indexes of ids */
	uint8_t payload_size;
	struct dn_request request;
} __attribute__((packed));

static void id_note(struct service *service, uint64_t id)
{
	for (unsigned i = 0; i < service->id_count; i++)
		if (service->ids[i] == id)
			return;
	if (service->id_count < IDS_MAX)
		service->ids[service->id_count++] = id;
}

static struct dn_request request_of(const struct service *service, const struct step *step)
{
	struct dn_request request = step->request;

	if (!(step->how & RAW_IDS)) {
		request.node = service->ids[step->node % service->id_count];
		request.other = service->ids[step->other % service->id_count];
	}
	if (!(step->how & RAW_SIZE))
		request.payload_size = step->payload_size;
	/* Else it would rightly fill the disk. */
	if (request.op == DN_OP_FALLOCATE && !(request.mode & FALLOC_FL_PUNCH_HOLE))
		request.size %= ALLOCATION_MAX;
	return request;
}

static bool secret_is_shown(const struct dn_buffer *buffer, const char *payload)
{
	return buffer->reply.result == SECRET_BYTES && !memcmp(payload, secret(), SECRET_BYTES);
}

static void step_run(struct service *service, struct input *input)
{
	struct step step;

	input_take(input, &step, sizeof(step));

	unsigned who = step.how & AS_USER;
	struct dn_ring_server *ring = service->members.slots[who].ring;
	struct dn_ring_segment *segment = service->segments[who];
	struct dn_session_page *page = &segment->sessions[dn_session_slot(service->sessions[who])];
	struct dn_buffer *buffer = &segment->buffers[0];

	input_take(input, segment->payloads[0], step.payload_size);
	if (!ring || dn_ring_server_address(ring).nonce != segment->nonce)
		return;
	buffer->request = request_of(service, &step);
	buffer->session =
		service->sessions[who] ^ (step.how & OTHER_SESSION ? step.request.flags : 0);
	if (step.how & PIN) {
		page->pin_limit = step.request.umask;
		page->pins[step.other] = buffer->request.node;
	}
	service->trusted |= !who;
	buffer->serial++;
	/* A porter on its first round may have found it before us. */
	dn_buffer_serve(ring, 0);
	while (dn_buffer_pending(buffer) || ring->holds[0].state)
		sched_yield();
	if (buffer->reply.result >= 0 && step.request.op != DN_OP_WRITE)
		id_note(service, buffer->reply.handle);
	id_note(service, buffer->reply.info.id);
	assert_false(!service->trusted && secret_is_shown(buffer, segment->payloads[0]));
}

void steps_run(struct service *service, struct input *input, unsigned most)
{
	while (most-- && input->size)
		step_run(service, input);
}

/* The ids that the seed's replies bring, in order. */
enum {
	NONE,
	ROOT,
	OLD,
	OLD_HANDLE,
	DIR,
	LINK,
	NEW_HANDLE,
	NEW,
	DIR_HANDLE,
};

#define TEXT(text) text, sizeof(text)

unsigned steps_seed(struct seed *seed, bool as_root)
{
	static const struct dn_attr attr = {.size = 70000, .mode = 0644};
	static const struct dn_file_lock wide = {{0, 999, F_WRLCK}, DN_LOCK_POSIX, 0};
	static const struct dn_file_lock narrow = {{10, 19, F_RDLCK}, DN_LOCK_POSIX, 0};
	static const struct {
		uint8_t node, other;
		struct dn_request request;
		const void *payload;
		size_t size;
	} steps[] = {
		{ROOT, NONE, {.op = DN_OP_LOOKUP}, TEXT("file")},
		{OLD, NONE, {.op = DN_OP_OPEN, .flags = O_RDWR}, TEXT("")},
		{ROOT, NONE, {.op = DN_OP_LOOKUP}, TEXT("dir")},
		{ROOT, NONE, {.op = DN_OP_LOOKUP}, TEXT("link")},
		{DIR, NONE, {.op = DN_OP_CREATE, .flags = O_RDWR, .mode = 0666}, TEXT("new")},
		{DIR, NONE, {.op = DN_OP_OPEN, .flags = O_DIRECTORY}, TEXT("")},
		{NONE, NONE, {.op = DN_OP_MOUNTS}, TEXT("")},
		{ROOT, NONE, {.op = DN_OP_LOOKUP}, TEXT("secret")},
		{OLD, NONE, {.op = DN_OP_GETATTR}, TEXT("")},
		{LINK, NONE, {.op = DN_OP_READLINK}, TEXT("")},
		{NONE, DIR_HANDLE, {.op = DN_OP_READDIR, .size = 4096}, TEXT("")},
		{NONE, OLD_HANDLE, {.op = DN_OP_READ, .size = 9000}, TEXT("")},
		{NONE, OLD_HANDLE, {.op = DN_OP_READ, .shared = 1, .size = 100}, TEXT("")},
		{NONE, OLD_HANDLE, {.op = DN_OP_SEEK, .mode = SEEK_HOLE}, TEXT("")},
		{NONE, NEW_HANDLE, {.op = DN_OP_FALLOCATE, .size = 5000}, TEXT("")},
		{NONE, NEW_HANDLE, {.op = DN_OP_FSYNC}, TEXT("")},
		{ROOT, NONE, {.op = DN_OP_SYNCFS}, TEXT("")},
		{ROOT, NONE, {.op = DN_OP_STATFS}, TEXT("")},
		{NEW, NONE, {.op = DN_OP_SETXATTR}, TEXT("user.a\0value")},
		{NEW, NONE, {.op = DN_OP_GETXATTR, .size = 99}, TEXT("user.a")},
		{NEW, NONE, {.op = DN_OP_LISTXATTR, .size = 99}, TEXT("")},
		{NEW, NONE, {.op = DN_OP_REMOVEXATTR}, TEXT("user.a")},
		{NEW,
		 NONE,
		 {.op = DN_OP_SETXATTR},
		 TEXT("system.posix_acl_access\0\2\0\0\0\1\0\6\0\377\377\377\377"
		      "\4\0\4\0\377\377\377\377\20\0\4\0\377\377\377\377\40\0\4\0\377\377\377")},
		{ROOT, NONE, {.op = DN_OP_MAKE, .mode = S_IFDIR | 0777}, TEXT("made")},
		{ROOT, NONE, {.op = DN_OP_MAKE, .mode = S_IFLNK}, TEXT("soft\0target")},
		{ROOT, NONE, {.op = DN_OP_RMDIR}, TEXT("made")},
		{ROOT, OLD, {.op = DN_OP_LINK}, TEXT("hard")},
		{NEW, NONE, {.op = DN_OP_PATH}, TEXT("")},
		{NONE, NEW_HANDLE, {.op = DN_OP_TICKET}, TEXT("")},
		{NONE, NEW_HANDLE, {.op = DN_OP_DUP}, TEXT("")},
		{OLD, NONE, {.op = DN_OP_EXPECT_OPEN, .mode = 1}, TEXT("")},
		{LINK, NONE, {.op = DN_OP_WATCH, .flags = DN_WATCH_CHANGES}, TEXT("")},
		{OLD, NONE, {.op = DN_OP_UNPIN}, TEXT("")},
		{NONE, DIR_HANDLE, {.op = DN_OP_CLOSE}, TEXT("")},
		{NONE, OLD_HANDLE, {.op = DN_OP_LOCK}, &wide, sizeof(wide)},
		{NONE, OLD_HANDLE, {.op = DN_OP_LOCK}, &narrow, sizeof(narrow)},
		{NONE, OLD_HANDLE, {.op = DN_OP_TEST_LOCK}, &wide, sizeof(wide)},
		{OLD, OLD_HANDLE, {.op = DN_OP_SETATTR, .flags = DN_SET_SIZE}, &attr, sizeof(attr)},
		{DIR, NONE, {.op = DN_OP_UNLINK}, TEXT("new")},
		{NONE,
		 OLD_HANDLE,
		 {.op = DN_OP_WRITE, .offset = 65530},
		 TEXT("over a block's end")},
		{NONE, NEW_HANDLE, {.op = DN_OP_WRITE, .flags = O_APPEND}, TEXT("appended")},
		{ROOT, DIR, {.op = DN_OP_RENAME}, TEXT("file\0inner")},
	};

	for (size_t i = 0; i < DN_COUNT(steps); i++) {
		const struct step step = {as_root ? 0 : AS_USER, steps[i].node, steps[i].other,
					  (uint8_t)steps[i].size, steps[i].request};

		seed_add(seed, &step, sizeof(step));
		seed_add(seed, steps[i].payload, steps[i].size);
	}
	return DN_COUNT(steps);
}
