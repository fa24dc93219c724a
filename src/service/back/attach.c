/* The attach socket, and the life of sessions; ring/attach.h has the protocol.
 *
 * One thread watches every connection, and never waits for a client or for the backend: plans are
 * made, rescues answered and dead sessions' files closed on threads of their own.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/message.h"
#include "common/pulse.h"
#include "common/thread.h"
#include "patch/planner.h"
#include "ring/attach.h"
#include "service/back/members.h"
#include "service/back/peer.h"
#include "service/insight/callers.h"

enum {
	JOBS_AT_ONCE = 256,
	ACCEPT_RETRY_US = 10000,
};

/* A connection; or, for a session that has outlasted its own, a watch on its process. */
struct client {
	struct client *prev, *next;
	int fd;
	bool connected;
	struct dn_member *member; /* NULL until it has a session */
	uint32_t session;
	struct dn_process process;
};

struct dn_back {
	struct dn_back_config config;
	struct dn_planner *planner;
	uint32_t epoch;
	int events; /* epoll; the listener's data is NULL */
	int stop;   /* eventfd */
	pthread_t watcher, sweeper;
	bool watcher_started, sweeper_started;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct dn_members members; /* guarded by lock, as is all that follows */
	struct client *clients;
	unsigned jobs_in_progress;
	bool sweep_wanted, stopping;
};

union request {
	struct dn_attach_request attach;
	struct dn_rescue_request rescue;
};

/* A request that has a thread of its own. */
struct job {
	int (*answer)(const struct job *job); /* returns 0, or -errno if it could not reply */
	struct dn_back *back;
	union request request;
	int socket;
	int image;		  /* or -1 */
	struct dn_member *member; /* or NULL; the job counts among its sessions */
};

/* Takes over fd, even if it fails. */
static struct client *client_add(struct dn_back *back, int fd, bool connected)
{
	struct client *client = calloc(1, sizeof(*client));
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = client};

	if (!client || epoll_ctl(back->events, EPOLL_CTL_ADD, fd, &event) < 0) {
		free(client);
		close(fd);
		return NULL;
	}
	client->fd = fd;
	client->connected = connected;
	DL_APPEND(back->clients, client);
	return client;
}

static void client_free(struct dn_back *back, struct client *client)
{
	/* Closing is not enough while a job's thread has a duplicate. */
	epoll_ctl(back->events, EPOLL_CTL_DEL, client->fd, NULL);
	close(client->fd);
	DL_DELETE(back->clients, client);
	free(client);
}

static void session_end(struct dn_back *back, struct dn_member *member, uint32_t session)
{
	dn_session_end(member->identity, session);
	member->sessions--;
	if (!member->is_refused)
		(member->sessions ? dn_ring_server_reap : dn_ring_server_reap_all)(member->ring,
										   session);
	back->sweep_wanted = true;
	pthread_cond_broadcast(&back->changed);
}

static bool session_has_chunks(const struct dn_member *member, uint32_t session)
{
	const struct dn_ring_segment *segment = dn_ring_server_segment(member->ring);

	for (uint32_t chunk = 0; !member->is_refused && chunk < DN_CHUNKS_MAX; chunk++)
		if (atomic_load(&segment->chunk_owners[chunk]) == session)
			return true;
	return false;
}

/* Lets a session with no connection last as long as its process. If that cannot be watched, a
 * session with chunks is left for the next service: the process may still store into them. */
static void session_keep(struct dn_back *back, struct dn_member *member, uint32_t session,
			 const struct dn_process *process)
{
	int fd = dn_process_watch(process);
	struct client *client = fd < 0 ? NULL : client_add(back, fd, false);

	if (client) {
		client->member = member;
		client->session = session;
		client->process = *process;
	} else if (fd == -ESRCH || !session_has_chunks(member, session)) {
		session_end(back, member, session);
	}
}

static void client_end(struct dn_back *back, struct client *client)
{
	const struct client ended = *client;

	/* First: a client that claims chunks and then finds itself connected must be seen below. */
	if (ended.connected)
		shutdown(ended.fd, SHUT_RDWR);
	client_free(back, client);
	if (!ended.member)
		return;
	if (ended.connected && session_has_chunks(ended.member, ended.session))
		session_keep(back, ended.member, ended.session, &ended.process);
	else
		session_end(back, ended.member, ended.session);
}

static int session_resume(struct dn_back *back, struct client *client, struct dn_member *member,
			  uint32_t session)
{
	struct client *old;

	DL_FOREACH(back->clients, old) {
		if (old->member != member || old->session != session ||
		    old->process.pid != client->process.pid)
			continue;
		client->session = session;
		client_free(back, old);
		return 0;
	}
	return -ESTALE;
}

static int session_join(struct dn_back *back, struct client *client, uint32_t resumed)
{
	struct dn_credentials credentials;
	struct dn_member *member;
	int status = client->member ? -EISCONN
				    : dn_peer_identify(client->fd, &credentials, &client->process);

	if (status || (status = dn_members_join(&back->members, &credentials, &member)))
		return status;
	if (resumed)
		status = session_resume(back, client, member, resumed);
	else if (!(status = dn_session_start(member->identity, &client->process, &client->session)))
		member->sessions++;
	if (!status)
		client->member = member;
	return status;
}

/* These return 0, or -errno if the reply could not be sent. */

static int refuse(int socket, int status)
{
	struct dn_attach_reply reply;

	memset(&reply, 0, sizeof(reply));
	reply.status = status;
	return dn_message_send(socket, &reply, sizeof(reply), NULL, 0);
}

static int answer_hello(struct dn_back *back, struct client *client, uint32_t resumed)
{
	int status = session_join(back, client, resumed);
	struct dn_attach_reply reply;

	if (status) {
		dn_callers_refuse(client->process.pid, status);
		return refuse(client->fd, status);
	}

	struct dn_ring_address address = dn_ring_server_address(client->member->ring);
	const int fds[DN_HELLO_FDS] = {
		[DN_HELLO_FD_BEACON] = back->config.beacon,
		[DN_HELLO_FD_VIEW] = dn_identity_view_fd(client->member->identity),
		[DN_HELLO_FD_PAGE_INDEX] = dn_cache_index_fd(back->config.cache),
	};

	memset(&reply, 0, sizeof(reply));
	reply.hello.session = client->session;
	reply.hello.epoch = back->epoch;
	reply.hello.shmid = address.shmid;
	reply.hello.nonce = address.nonce;
	reply.hello.pins_threads = back->config.pins_threads;
	return dn_message_send(client->fd, &reply, sizeof(reply), fds, DN_HELLO_FDS);
}

static int answer_segments(struct dn_back *back, const struct client *client, uint32_t first)
{
	struct dn_attach_reply reply;
	int fds[DN_ATTACH_SEGMENTS_MAX];

	if (!client->member)
		return refuse(client->fd, -ENOTCONN);

	const struct dn_credentials *who = &client->member->credentials;

	memset(&reply, 0, sizeof(reply));
	reply.segments.count = dn_cache_lend_segments(
		back->config.cache, dn_credentials_read_all(who) ? DN_UID_PRIVATE : who->uid,
		first % DN_SEGMENTS_MAX, reply.segments.ids, fds, DN_COUNT(fds));

	int status = dn_message_send(client->fd, &reply, sizeof(reply), fds, reply.segments.count);

	for (uint32_t i = 0; i < reply.segments.count; i++)
		close(fds[i]);
	return status;
}

static int answer_probe(struct dn_back *back, const struct client *client, uint64_t nonce)
{
	return refuse(client->fd, dn_members_have_ring(&back->members, nonce) ? 0 : -ESTALE);
}

static int plan_send(struct dn_planner *planner, int socket, const uint8_t *key, int image)
{
	struct dn_attach_reply reply;
	uid_t uid = 0;
	int status = dn_peer_uid(socket, &uid);
	dn_autoclose int plan = status ? status : dn_planner_get(planner, uid, key, image);

	if (plan < 0)
		return refuse(socket, plan);
	memset(&reply, 0, sizeof(reply));
	return dn_message_send(socket, &reply, sizeof(reply), &plan, 1);
}

static void *job_run(void *argument)
{
	struct job *job = argument;
	struct dn_back *back = job->back;
	struct dn_member *member = job->member;

	if (job->answer(job))
		shutdown(job->socket, SHUT_RDWR);
	close(job->socket);
	dn_close_at(&job->image);
	free(job);

	DN_GUARD(&back->lock);

	if (member)
		member->sessions--;
	back->jobs_in_progress--;
	pthread_cond_broadcast(&back->changed);
	return NULL;
}

/* Takes over the image if it succeeds. */
static int job_start(const struct client *client, struct job wanted)
{
	if (wanted.back->jobs_in_progress == JOBS_AT_ONCE)
		return -EAGAIN;

	dn_autoclose int socket = wanted.socket = fcntl(client->fd, F_DUPFD_CLOEXEC, 0);
	struct job *job = socket < 0 ? NULL : malloc(sizeof(*job));

	if (!job)
		return -ENOMEM;
	*job = wanted;
	if (dn_thread_start(NULL, "attach-job", NULL, job_run, job)) {
		free(job);
		return -ENOMEM;
	}
	dn_take_fd(&socket);
	if (wanted.member)
		wanted.member->sessions++;
	wanted.back->jobs_in_progress++;
	return 0;
}

static int plan_make(const struct job *job)
{
	return plan_send(job->back->planner, job->socket, job->request.attach.plan.key, job->image);
}

static int answer_plan(struct dn_back *back, const struct client *client,
		       const union request *request, int *image)
{
	if (*image < 0)
		return plan_send(back->planner, client->fd, request->attach.plan.key, -1);

	int status = job_start(client, (struct job){plan_make, back, *request, .image = *image});

	if (status)
		return refuse(client->fd, status);
	dn_take_fd(image);
	return 0;
}

/* Moves a session of a refused ring to this connection, if it is the caller's own. */
static int session_reclaim(struct dn_back *back, struct client *client, uint32_t session)
{
	struct dn_credentials credentials;

	if (client->member)
		return client->member->is_refused && client->session == session ? 0 : -EISCONN;
	if (dn_peer_identify(client->fd, &credentials, &client->process))
		return -EPERM;
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		struct dn_member *member = &back->members.slots[slot];

		if (member->is_refused &&
		    !memcmp(&member->credentials, &credentials, sizeof(credentials)) &&
		    !session_resume(back, client, member, session)) {
			client->member = member;
			return 0;
		}
	}
	return -ESTALE;
}

static int rescue_make(const struct job *job)
{
	const struct dn_rescue_request *request = &job->request.rescue;
	struct dn_file_ref file = {request->node, request->handle};
	struct dn_call call = {.files = job->back->config.files,
			       .identity = job->member->identity,
			       .session = request->session};
	struct dn_rescue_reply reply = {0};

	reply.length = (int32_t)(request->wants_ticket
					 ? dn_call_ticket(&call, file, reply.path, PATH_MAX)
					 : dn_call_path(&call, file.node, reply.path, PATH_MAX));
	dn_call_finish(&call);
	return dn_message_send(job->socket, &reply, sizeof(reply), NULL, 0);
}

static int answer_rescue(struct dn_back *back, struct client *client, const union request *request)
{
	struct dn_rescue_reply reply = {session_reclaim(back, client, request->rescue.session), ""};

	if (!reply.length)
		reply.length =
			job_start(client, (struct job){rescue_make, back, *request, .image = -1,
						       .member = client->member});
	return reply.length ? dn_message_send(client->fd, &reply, sizeof(reply), NULL, 0) : 0;
}

/* Returns 0 unless the client is to be dropped. */
static int client_serve(struct dn_back *back, struct client *client)
{
	union request request = {0};
	dn_autoclose int fd = -1;
	size_t fd_count = 1;
	ssize_t size = dn_message_receive(client->fd, &request, sizeof(request), &fd, &fd_count);

	if (size == -EAGAIN)
		return 0;
	if (size <= 0 && size != -EMSGSIZE)
		return -EPIPE;
	if (size == sizeof(request.rescue) && request.rescue.version == DN_RESCUE_VERSION)
		return answer_rescue(back, client, &request);
	if (size != sizeof(request.attach) || request.attach.version != DN_PROTOCOL_VERSION)
		return refuse(client->fd, -EPROTONOSUPPORT);
	switch (request.attach.kind) {
	case DN_ATTACH_HELLO:
		return answer_hello(back, client, request.attach.hello.session);
	case DN_ATTACH_SEGMENTS:
		return answer_segments(back, client, request.attach.segments.first);
	case DN_ATTACH_PLAN:
		return answer_plan(back, client, &request, &fd);
	case DN_ATTACH_PROBE:
		return answer_probe(back, client, request.attach.probe.nonce);
	default:
		return refuse(client->fd, -ENOSYS);
	}
}

static void client_accept(struct dn_back *back)
{
	/* Not blocking: a client that does not read its replies is dropped. */
	int fd = accept4(back->config.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd >= 0)
		client_add(back, fd, true);
	else if (errno != EAGAIN && errno != ECONNABORTED)
		usleep(ACCEPT_RETRY_US);
}

/* One event at a time, since serving one client may free another. */
static bool event_serve(struct dn_back *back)
{
	DN_GUARD(&back->lock);
	struct epoll_event event;

	if (epoll_wait(back->events, &event, 1, 0) != 1)
		return false;

	struct client *client = event.data.ptr;

	if (!client)
		client_accept(back);
	else if (!client->connected || client_serve(back, client))
		client_end(back, client);
	return true;
}

static void *watch(void *argument)
{
	struct dn_back *back = argument;
	struct pollfd waits[] = {{.fd = back->events, .events = POLLIN},
				 {.fd = back->stop, .events = POLLIN}};

	while (!waits[1].revents) {
		if (poll(waits, DN_COUNT(waits), -1) <= 0)
			continue;
		dn_pulse_call_begin(DN_PULSE_ATTACH);
		event_serve(back);
		dn_pulse_call_end();
	}
	return NULL;
}

static bool sweep_await(struct dn_back *back)
{
	DN_GUARD(&back->lock);

	while (!back->sweep_wanted && !back->stopping)
		pthread_cond_wait(&back->changed, &back->lock);
	back->sweep_wanted = false;
	return !back->stopping;
}

static void *sweep(void *argument)
{
	struct dn_back *back = argument;

	while (sweep_await(back))
		dn_sessions_sweep(back->config.files);
	return NULL;
}

static void sessions_adopt(struct dn_back *back, struct dn_member *member)
{
	/* One more, or a dead session that comes first would seem to be the last. */
	member->sessions++;
	for (uint32_t slot = 0; member->ring && slot < DN_SESSIONS_MAX; slot++) {
		struct dn_process process;
		uint32_t session = dn_session_at(member->identity, slot, &process);

		if (!session)
			continue;
		member->sessions++;
		session_keep(back, member, session, &process);
	}
	member->sessions--;
}

static int back_open(struct dn_back *back)
{
	struct epoll_event listening = {.events = EPOLLIN};
	int listener = back->config.listener;

	_Static_assert(offsetof(struct dn_beacon, epoch) == 0, "it is read from the start");
	back->events = epoll_create1(EPOLL_CLOEXEC);
	back->stop = eventfd(0, EFD_CLOEXEC);
	if (back->events < 0 || back->stop < 0 || !(back->planner = dn_planner_create()) ||
	    pread(back->config.beacon, &back->epoch, sizeof(back->epoch), 0) < 0 ||
	    fcntl(listener, F_SETFL, fcntl(listener, F_GETFL) | O_NONBLOCK) < 0 ||
	    epoll_ctl(back->events, EPOLL_CTL_ADD, listener, &listening) < 0)
		return -errno;
	return dn_members_adopt(&back->members);
}

static void settle(void *back)
{
	dn_back_settle(back);
}

static int back_run(struct dn_back *back)
{
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++)
		sessions_adopt(back, &back->members.slots[slot]);
	dn_files_recover(back->config.files);
	dn_sessions_set_mount_lister(back->config.files, dn_process_list_mounts);
	dn_sessions_set_settler(back->config.files, settle, back);

	int status = dn_members_start(&back->members);

	if (!status)
		status = dn_thread_start(&back->sweeper, "sweep", NULL, sweep, back);
	back->sweeper_started = !status;
	if (!status)
		status = dn_thread_start(&back->watcher, "attach", NULL, watch, back);
	back->watcher_started = !status;
	return status;
}

int dn_back_start(const struct dn_back_config *config, struct dn_back **started,
		  struct dn_error *error)
{
	struct dn_back *back = calloc(1, sizeof(*back));

	if (!back)
		return dn_fail(error, -ENOMEM, "no memory to serve clients");
	back->config = *config;
	back->members.config = &back->config;
	pthread_mutex_init(&back->lock, NULL);
	pthread_cond_init(&back->changed, NULL);

	int status = back_open(back);

	if (status || (status = back_run(back))) {
		dn_back_stop(back);
		return dn_fail(error, status, "cannot serve clients: %s", strerror(-status));
	}
	*started = back;
	return 0;
}

void dn_back_stop(struct dn_back *back)
{
	if (back->watcher_started) {
		eventfd_write(back->stop, 1);
		pthread_join(back->watcher, NULL);
	}
	pthread_mutex_lock(&back->lock);
	back->stopping = true;
	pthread_cond_broadcast(&back->changed);
	while (back->jobs_in_progress)
		pthread_cond_wait(&back->changed, &back->lock);
	pthread_mutex_unlock(&back->lock);
	if (back->sweeper_started)
		pthread_join(back->sweeper, NULL);

	while (back->clients)
		client_free(back,
			    back->clients); // NOLINT(clang-analyzer-unix.Malloc): it unlinks first
	dn_members_stop(&back->members);
	if (back->planner)
		dn_planner_destroy(back->planner);
	dn_close_at(&back->events);
	dn_close_at(&back->stop);
	free(back);
}

void dn_back_settle(struct dn_back *back)
{
	/* Bounded, as busy clients could keep us here for ever. */
	for (int i = 0; i < DN_SESSIONS_MAX * 4 && event_serve(back); i++)
		;
	dn_sessions_sweep(back->config.files);
}

void dn_back_follow_cores(struct dn_back *back)
{
	DN_GUARD(&back->lock);

	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		const struct dn_member *member = &back->members.slots[slot];

		if (member->ring && !member->is_refused)
			dn_ring_server_follow_cores(member->ring);
	}
}

void dn_back_follow_tracers(struct dn_back *back)
{
	DN_GUARD(&back->lock);

	dn_members_follow_tracers(&back->members);
}

void dn_back_freeze(struct dn_back *back)
{
	pthread_mutex_lock(&back->lock);
}

void dn_back_thaw(struct dn_back *back)
{
	pthread_mutex_unlock(&back->lock);
}

void dn_back_get_stats(struct dn_back *back, struct dn_back_stats *stats)
{
	DN_GUARD(&back->lock);

	*stats = (struct dn_back_stats){0};
	dn_files_get_stats(back->config.files, &stats->files);
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		const struct dn_member *member = &back->members.slots[slot];

		stats->sessions += member->sessions;
		stats->threads += member->ring ? dn_ring_server_threads(member->ring) : 0;
	}
}
