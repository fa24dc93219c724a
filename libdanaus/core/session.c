#include "core/session.h"

#include <limits.h>
#include <linux/capability.h>
#include <poll.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core/affinity.h"
#include "core/cache.h"
#include "core/host.h"
#include "core/kernel.h"
#include "core/own.h"
#include "core/private.h"
#include "core/scratch.h"
#include "core/shared.h"
#include "runtime/socket.h"

/* dn_own.session_users counts the ring calls in flight, beneath this flag. */
#define ATTACHED ((uint32_t)1 << 31)

enum {
	UNSHIELDED_MAX = 16,
	PROBE_PATIENCE_NS = 100000000,
	DIALS_MAX = 8,
	BUSY_PAUSE_NS = 10000000,
};

struct dn_session dn_session;
_Thread_local uint8_t dn_served __attribute__((tls_model("initial-exec")));

/* The signals that were blocked for the call that holds each buffer. */
static uint64_t blocked_for[DN_BUFFERS_MAX];

static char socket_path[PATH_MAX];
static _Atomic uint64_t mapped_nonce; /* of the ring segment, or 0; changes under the lock */

bool dn_session_set_socket(const char *path)
{
	size_t length = strlen(path);

	if (!length || length >= sizeof(socket_path))
		return false;
	memcpy(socket_path, path, length + 1);
	return true;
}

const char *dn_session_socket_path(void)
{
	return socket_path;
}

bool dn_session_is_attached(void)
{
	return atomic_load(&dn_own.session_users) & ATTACHED;
}

bool dn_session_is_refused(void)
{
	static _Atomic bool was_refused; /* the segment's word goes with the session */

	if (dn_session_is_attached() && dn_unlikely(dn_session.client.segment->is_refused))
		was_refused = true;
	return was_refused;
}

static long connect_to_pool(long socket)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	size_t length = strlen(socket_path);
	long file = -1, result;

	if (length < sizeof(address.sun_path))
		memcpy(address.sun_path, socket_path, length);
	else if ((file = dn_sys(SYS_openat, AT_FDCWD, socket_path, O_PATH | O_CLOEXEC)) < 0)
		return file;
	else
		dn_kernel_fd_path((int)file, address.sun_path);
	do
		result = dn_sys(SYS_connect, socket, &address, sizeof(address));
	while (result == -EINTR);
	if (file >= 0)
		dn_sys(SYS_close, file);
	return result;
}

static int dial(void)
{
	long fd = dn_sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	long result = fd < 0 ? fd : connect_to_pool(fd);

	if (fd >= 0 && result < 0)
		dn_sys(SYS_close, fd);
	return (int)(result < 0 ? result : fd);
}

static bool hung_up(int socket)
{
	struct pollfd watch = {.fd = socket, .events = POLLRDHUP};
	struct timespec now = {0};

	return socket < 0 || dn_sys(SYS_ppoll, &watch, 1, &now) > 0;
}

bool dn_session_is_connected(void)
{
	return !hung_up(dn_private_verify(DN_PRIVATE_SOCKET));
}

/* A service that is still starting does not answer, and is asked again later. */
static bool ring_is_disowned(int socket)
{
	struct dn_attach_request request = {.version = DN_PROTOCOL_VERSION,
					    .kind = DN_ATTACH_PROBE,
					    .probe.nonce = mapped_nonce};
	struct pollfd answer = {.fd = socket, .events = POLLIN};
	struct timespec patience = {.tv_nsec = PROBE_PATIENCE_NS};
	struct dn_attach_reply reply = {0};

	return !dn_socket_send(socket, &request, sizeof(request), NULL, 0) &&
	       dn_sys(SYS_ppoll, &answer, 1, &patience) > 0 &&
	       dn_socket_receive(socket, &reply, sizeof(reply), NULL, NULL) > 0 &&
	       reply.status == -ESTALE;
}

static bool pool_alive(void)
{
	if (dn_session_is_refused())
		return false;
	if (!hung_up(dn_private_fd(DN_PRIVATE_SOCKET)))
		return true;

	int probe = dial();

	if (probe < 0)
		return probe != -ECONNREFUSED && probe != -ENOENT;

	bool disowned = ring_is_disowned(probe);

	dn_sys(SYS_close, probe);
	return !disowned;
}

int dn_session_connect(void)
{
	int socket = dn_private_verify(DN_PRIVATE_SOCKET);

	if (dn_session_is_attached() || !hung_up(socket))
		return socket < 0 ? -ENOTCONN : socket;
	return dn_private_adopt(DN_PRIVATE_SOCKET, dial());
}

static void close_all(const int *fds, size_t count)
{
	while (count)
		dn_sys(SYS_close, fds[--count]);
}

int dn_session_exchange(struct dn_attach_request *request, struct dn_attach_reply *reply, int *fds,
			size_t *fd_count)
{
	int socket = dn_private_verify(DN_PRIVATE_SOCKET);

	request->version = DN_PROTOCOL_VERSION;
	*reply = (struct dn_attach_reply){0};
	if (socket < 0 || dn_socket_send(socket, request, sizeof(*request), NULL, 0) < 0)
		return -ECONNRESET;

	long size = dn_socket_receive(socket, reply, sizeof(*reply), fds, fd_count);

	if (size <= 0)
		return size ? (int)size : -ECONNRESET;
	if (reply->status < 0)
		close_all(fds, *fd_count);
	return reply->status;
}

/* All of a pool's processes ask at once, and the service takes only so many. To give up would lose
 * a descriptor. */
static long exchange_rescue(const struct dn_rescue_request *request, struct dn_rescue_reply *reply)
{
	int socket = dn_private_verify(DN_PRIVATE_SOCKET);
	const struct timespec pause = {.tv_nsec = BUSY_PAUSE_NS};

	for (;; dn_sys(SYS_nanosleep, &pause, NULL)) {
		if (socket < 0 || dn_socket_send(socket, request, sizeof(*request), NULL, 0) < 0 ||
		    dn_socket_receive(socket, reply, sizeof(*reply), NULL, NULL) != sizeof(*reply))
			return -ECONNRESET;
		if (reply->length != -EAGAIN)
			return reply->length;
	}
}

long dn_session_rescue(const struct dn_request *request, char *path)
{
	const struct dn_rescue_request rescue = {.version = DN_RESCUE_VERSION,
						 .session = dn_session.client.session,
						 .wants_ticket = request->op == DN_OP_TICKET,
						 .node = request->node,
						 .handle = request->handle};
	struct dn_rescue_reply *reply = (void *)dn_scratch_borrow();
	long length = reply ? exchange_rescue(&rescue, reply) : -ENOMEM;

	for (int tries = 0; length == -ECONNRESET && tries < DIALS_MAX; tries++)
		if ((length = dn_private_adopt(DN_PRIVATE_SOCKET, dial())) >= 0)
			length = exchange_rescue(&rescue, reply);
	if (length > 0)
		memcpy(path, reply->path, dn_min(length, PATH_MAX));
	dn_scratch_return((char *)reply);
	return length;
}

/* The segment keeps its address from one session to the next, and zeros stand in between them,
 * because hits are counted and pins cleared without a check that the session still lasts. */
static void unmap_ring(void)
{
	struct dn_ring_segment *segment = dn_session.client.segment;

	if (!mapped_nonce)
		return;
	dn_kernel_zeros(segment, sizeof(*segment), PROT_READ | PROT_WRITE);
	/* Nothing touches these any more, and mlockall would fill them. */
	dn_kernel_zeros(segment->payloads, sizeof(segment->payloads), PROT_NONE);
	dn_kernel_zeros(segment->shared, sizeof(segment->shared), PROT_NONE);
	mapped_nonce = 0;
}

static int map_ring(int shmid, uint64_t nonce)
{
	struct dn_ring_segment *segment = dn_session.client.segment;
	struct shmid_ds about = {0};

	if (mapped_nonce && mapped_nonce == nonce)
		return 0;
	/* In another IPC namespace the id names nothing, or somebody else's segment. */
	if (dn_sys(SYS_shmctl, shmid, IPC_STAT, &about) < 0 || about.shm_segsz < sizeof(*segment) ||
	    about.shm_segsz > dn_round_up(sizeof(*segment), 2 * DN_MIB))
		return -ENXIO;

	long at = dn_sys(SYS_shmat, shmid, segment, segment ? SHM_REMAP : 0);

	if (at < 0)
		return (int)at;
	segment = dn_session.client.segment = dn_pointer(at);
	mapped_nonce = nonce;
	dn_kernel_keep_out_of_dumps(segment, sizeof(*segment));
	if (segment->nonce == nonce)
		return 0;
	unmap_ring();
	return -ENXIO;
}

/* Starts a session, or resumes the one given. */
static int greet(uint32_t session)
{
	struct dn_attach_request request = {.kind = DN_ATTACH_HELLO, .hello.session = session};
	struct dn_attach_reply reply;
	int fds[DN_HELLO_FDS];
	size_t count = DN_HELLO_FDS;
	int result = dn_session_exchange(&request, &reply, fds, &count);

	if (result < 0)
		return result;
	if (count != DN_HELLO_FDS || dn_session_slot(reply.hello.session) >= DN_SESSIONS_MAX ||
	    (session && (reply.hello.session != session || reply.hello.nonce != mapped_nonce)))
		result = -EPROTO;
	if (!result)
		result = map_ring(reply.hello.shmid, reply.hello.nonce);
	if (!result) {
		struct dn_ring_segment *segment = dn_session.client.segment;

		dn_session.client.session = reply.hello.session;
		dn_session.client.pool_alive = pool_alive;
		dn_session.pins_threads = reply.hello.pins_threads;
		dn_session.page = &segment->sessions[dn_session_slot(reply.hello.session)];
		result = dn_cache_map(fds, reply.hello.epoch);
	}
	close_all(fds, count);
	return result;
}

/* A service that dies in mid-greeting is followed by another, behind the same socket. */
static int greet_persistently(uint32_t session)
{
	int result = session ? -ECONNRESET : greet(0);

	for (int tries = 0; result == -ECONNRESET && tries < DIALS_MAX; tries++) {
		result = dn_private_adopt(DN_PRIVATE_SOCKET, dial());
		if (result >= 0)
			result = greet(session);
	}
	return result;
}

static void learn_identity(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct capabilities[2] = {0};

	dn_session.uid = (uid_t)dn_sys(SYS_geteuid);
	dn_session.gid = (gid_t)dn_sys(SYS_getegid);
	dn_session.access_is_effective =
		dn_sys(SYS_getuid) == dn_session.uid && dn_sys(SYS_getgid) == dn_session.gid &&
		dn_sys(SYS_capget, &header, capabilities) == 0 &&
		capabilities[0].effective == (dn_session.uid ? 0 : capabilities[0].permitted);
}

static void let_go(void)
{
	dn_cache_retire();
	dn_shared_withdraw(true);
	unmap_ring();
	dn_private_close(DN_PRIVATE_SOCKET);
}

int dn_session_attach(void)
{
	uint32_t users = atomic_load(&dn_own.session_users);

	if (users)
		return users & ATTACHED ? 0 : -EBUSY;
	learn_identity();
	/* What a parent's other threads left there. */
	for (size_t i = 0; dn_host.has_had_threads && i < DN_COUNT(blocked_for); i++)
		blocked_for[i] = 0;

	int result = greet_persistently(0);

	if (result < 0)
		let_go();
	else
		atomic_store(&dn_own.session_users, ATTACHED);
	return result;
}

static bool has_room_to_greet(void)
{
	int fds[DN_HELLO_FDS + 1];
	size_t count = 0;

	while (count < DN_COUNT(fds) && (fds[count] = (int)dn_sys(SYS_eventfd2, 0, O_CLOEXEC)) >= 0)
		count++;
	close_all(fds, count);
	return count == DN_COUNT(fds);
}

void dn_session_check(void)
{
	/* It was resumed, but the cache could not be mapped. Hanging up to try again would end it.
	 */
	static bool goes_without_cache;

	if (!dn_session_is_attached() || dn_session_is_refused())
		return;
	if ((dn_cache_is_current() || (goes_without_cache && !dn_own.cache)) &&
	    dn_session_is_connected())
		return;

	int result = has_room_to_greet() ? greet_persistently(dn_session.client.session) : -EMFILE;

	goes_without_cache = result == -EMSGSIZE || result == -ENOMEM;
	/* The process's own shortages leave it the ring, and a refusal leaves it its files. */
	if (goes_without_cache || result == -EMFILE || dn_session_is_refused())
		dn_cache_retire();
	else if (result < 0)
		dn_session_end();
}

void dn_session_end(void)
{
	dn_cache_retire();
	if (!(atomic_fetch_and(&dn_own.session_users, ~ATTACHED) & ~ATTACHED))
		let_go();
}

static void leave(void)
{
	if (atomic_fetch_sub(&dn_own.session_users, 1) != 1)
		return;
	dn_lock();
	if (!atomic_load(&dn_own.session_users))
		let_go();
	dn_unlock();
}

static inline int enter(struct dn_ring_call *call, typeof(dn_ring_begin) *begin)
{
	uint32_t users = atomic_load(&dn_own.session_users);

	do
		if (!(users & ATTACHED))
			return -ENOTCONN;
	while (!atomic_compare_exchange_weak(&dn_own.session_users, &users, users + 1));

	if (dn_unlikely(dn_session.pins_threads))
		dn_affinity_pin(dn_session.client.segment);

	int result = dn_session_is_refused() ? -ENOTCONN : begin(&dn_session.client, call);

	if (result < 0)
		leave();
	return result;
}

/* A handler that leaves by longjmp abandons its call's buffer, and the buffers are common to all of
 * the user's processes. So once many calls seem to be in flight, the next run with signals blocked.
 */
static bool must_not_be_abandoned(void)
{
	return !dn_host.is_linked &&
	       (atomic_load(&dn_own.session_users) & ~ATTACHED) >= UNSHIELDED_MAX;
}

int dn_call_begin(struct dn_ring_call *call)
{
	uint64_t blocked = dn_unlikely(must_not_be_abandoned()) ? dn_signals_block(UINT64_MAX) : 0;
	int result = enter(call, dn_ring_begin);

	if (result < 0)
		dn_signals_unblock(blocked);
	else if (blocked)
		blocked_for[call->buffer] = blocked;
	return result;
}

int dn_call_try_begin(struct dn_ring_call *call)
{
	return enter(call, dn_ring_try_begin);
}

long dn_call_send(struct dn_ring_call *call)
{
	int result = dn_ring_call(&dn_session.client, call);

	dn_served |= DN_SERVED_BY_RING;
	return result < 0 ? result : call->reply.result;
}

void dn_call_end(struct dn_ring_call *call)
{
	uint64_t blocked = blocked_for[call->buffer];

	if (blocked)
		blocked_for[call->buffer] = 0;
	dn_ring_end(&dn_session.client, call);
	leave();
	dn_signals_unblock(blocked);
}

static uint32_t pack(const struct dn_question *question, char *payload)
{
	char *end = payload;

	for (size_t i = 0; i < DN_COUNT(question->names) && question->names[i].start; i++) {
		memcpy(end, question->names[i].start, question->names[i].size);
		end += question->names[i].size;
		*end++ = 0;
	}
	if (question->data.size)
		memcpy(end, question->data.start, question->data.size);
	return (uint32_t)(end - payload + question->data.size);
}

long dn_ask(struct dn_question *question)
{
	struct dn_ring_call call;
	long result = dn_call_begin(&call);

	if (result < 0)
		return result;
	call.request = question->request;
	call.request.payload_size = pack(question, call.payload);
	result = dn_call_send(&call);
	question->reply = call.reply;
	if (result >= 0 && question->answer_size) {
		/* That one's result is not its answer's length. */
		size_t size =
			call.request.op == DN_OP_STATFS ? sizeof(struct dn_usage) : (size_t)result;

		memcpy(question->answer, call.payload, dn_min(size, question->answer_size));
	}
	dn_call_end(&call);
	return result;
}
