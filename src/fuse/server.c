/* One FUSE connection, and the threads that serve it.
 *
 * There is always a thread waiting for the next request, so a slow one delays no other. The kernel
 * sends INIT only once, so we keep it, and show it to the libfuse of each later service.
 */
#include "fuse/server.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "common/account.h"
#include "common/cleanup.h"
#include "common/log.h"
#include "common/pulse.h"
#include "common/thread.h"
#include "fuse/buffers.h"
#include "fuse/locks.h"
#include "fuse/operations.h"
#include "fuse/registrar.h"
#include "service/files/locks.h"

enum {
	SMALL_MESSAGE_BYTES = 36 << 10,
	INIT_BYTES = 512,
	THREADS_MAX = 256,
	SPARE_THREADS = 2,
	SPARE_LIFE_MS = 5000,
	INIT_TIMEOUT_MS = 10000,
	NOTIFY_RESEND = 7, /* Linux 6.9; no libfuse has it */
};

/* Bits 36 and 37 of INIT's flags: Linux 6.6, and 6.9. */
#define DIRECT_IO_ALLOW_MMAP (1U << 4)
#define PASSTHROUGH (1U << 5)

struct dn_fuse {
	struct dn_fuse_mount mount;
	struct dn_kernel kernel;
	struct dn_keeper *keeper;
	struct fuse_session *session;
	int device;			  /* the session's; it does not block */
	int events;			  /* epoll, of the device and stop */
	int stop;			  /* eventfd */
	const struct fuse_init_in *offer; /* while INIT is being answered */
	_Atomic bool stopping;
	_Atomic unsigned idle;	  /* threads that are not serving a request */
	_Atomic unsigned reading; /* those that may have a message not yet previewed */

	pthread_mutex_t lock;
	pthread_cond_t thread_left;
	unsigned threads; /* guarded by lock */
};

struct kept_name {
	char text[DN_KEEPER_NAME_MAX + 1];
};

static struct kept_name kept_name(uint32_t slot, const char *what)
{
	struct kept_name name;

	snprintf(name.text, sizeof(name.text), "fuse/%u/%s", slot, what);
	return name;
}

static int drop_attrs(struct dn_kernel *kernel, dn_node_id node)
{
	struct dn_fuse *fuse = DN_CONTAINER(kernel, struct dn_fuse, kernel);

	/* A negative offset leaves the pages alone, which is what keeps this from blocking. */
	return fuse_lowlevel_notify_inval_inode(fuse->session, dn_fuse_node_id(&fuse->mount, node),
						-1, 0);
}

/* In this order, as a message leaves the device only for a thread that is counted. */
static bool is_behind(struct dn_kernel *kernel)
{
	struct dn_fuse *fuse = DN_CONTAINER(kernel, struct dn_fuse, kernel);
	struct pollfd now = {.fd = fuse->device, .events = POLLIN};

	return (poll(&now, 1, 0) > 0 && now.revents == POLLIN) || fuse->reading;
}

static int32_t backing_add(struct dn_kernel *kernel, int fd)
{
	return dn_registrar_add(DN_CONTAINER(kernel, struct dn_fuse, kernel)->device, fd);
}

static void backing_remove(struct dn_kernel *kernel, int32_t id)
{
	dn_registrar_remove(DN_CONTAINER(kernel, struct dn_fuse, kernel)->device, id);
}

static ssize_t message_read(struct dn_fuse *fuse, struct fuse_buf *message)
{
	fuse->reading++;

	ssize_t size = read(fuse->device, message->mem, DN_FUSE_MESSAGE_BYTES);

	if (size < 0)
		size = -errno;
	else if (size >= (ssize_t)sizeof(struct fuse_in_header))
		dn_fuse_locks_preview(&fuse->mount, message);
	fuse->reading--;
	return size;
}

static void *work(void *argument);

static int thread_add(struct dn_fuse *fuse)
{
	DN_GUARD(&fuse->lock);

	if (fuse->threads == THREADS_MAX)
		return 0;
	fuse->idle++;

	int status = dn_thread_start(NULL, "fuse", NULL, work, fuse);

	if (status)
		fuse->idle--;
	else
		fuse->threads++;
	return status;
}

/* Leaves the idle, unless that would leave too few. */
static bool retire(struct dn_fuse *fuse)
{
	unsigned idle = fuse->idle;

	return idle > SPARE_THREADS && atomic_compare_exchange_strong(&fuse->idle, &idle, idle - 1);
}

/* By edge, so that one request wakes one thread. Requests that arrive together make one edge, so
 * whoever takes a request calls this again, which makes another if more are waiting. */
static int device_watch(struct dn_fuse *fuse, int device, int operation)
{
	struct epoll_event readable = {.events = EPOLLIN | EPOLLET};

	return epoll_ctl(fuse->events, operation, device, &readable) < 0 ? -errno : 0;
}

/* The request whose answer waits until the thread's tab is paid; 0 for none. */
static _Thread_local uint64_t billed;

/* A lock is answered under the arbiter's lock, and must not wait for a limit anyway. */
static uint64_t bill_of(const struct fuse_in_header *request)
{
	return request->opcode == FUSE_SETLK || request->opcode == FUSE_SETLKW ||
			       request->opcode == FUSE_GETLK
		       ? 0
		       : request->unique;
}

/* Serves a request, if one is waiting. Returns its size, or -errno. */
static ssize_t request_serve(struct dn_fuse *fuse)
{
	uint64_t small[SMALL_MESSAGE_BYTES / sizeof(uint64_t)];
	void *buffer = dn_fuse_buffer_take();
	struct fuse_buf message = {.mem = buffer};
	ssize_t size = message_read(fuse, &message);
	bool large = size > (ssize_t)sizeof(small);

	if (size > 0 && !large)
		message.mem = memcpy(small, buffer, size);
	if (!large)
		dn_fuse_buffer_give(buffer);
	if (size < (ssize_t)sizeof(struct fuse_in_header))
		return size;
	message.size = size;
	device_watch(fuse, fuse->device, EPOLL_CTL_MOD);
	if (!--fuse->idle)
		thread_add(fuse);
	billed = bill_of(message.mem);
	dn_fuse_serve(&fuse->mount, fuse->session, &message);
	fuse->idle++;
	if (large)
		dn_fuse_buffer_give(buffer);
	return size;
}

/* Returns false if the thread retires. Of those asleep in epoll the last is woken first, so the
 * spare ones time out. */
static bool request_await(struct dn_fuse *fuse)
{
	int timeout_ms = fuse->idle > SPARE_THREADS ? SPARE_LIFE_MS : -1;
	struct epoll_event event;

	return epoll_wait(fuse->events, &event, 1, timeout_ms) || !retire(fuse);
}

static void *work(void *argument)
{
	struct dn_fuse *fuse = argument;

	while (!fuse->stopping) {
		dn_pulse_call_begin(DN_PULSE_KERNEL);

		ssize_t result = request_serve(fuse);

		dn_pulse_call_end();
		if (result == -EAGAIN && !request_await(fuse))
			break;
		if (result == -ENODEV || result == -ECONNABORTED) {
			dn_kernel_connect(fuse->mount.files, fuse->mount.slot, NULL);
			fuse->stopping = true;
			eventfd_write(fuse->stop, 1);
		}
	}

	DN_GUARD(&fuse->lock);

	fuse->threads--;
	pthread_cond_broadcast(&fuse->thread_left);
	return NULL;
}

/* Adds to libfuse's answer to INIT what it does not know how to ask for: lookups in parallel, the
 * right to map a file that is open uncached, and passthrough. */
static void answer_widen(struct dn_fuse *fuse, struct fuse_init_out *answer)
{
	const struct fuse_init_in *offer = fuse->offer;
	const uint32_t stack_depth = 1; /* of backing files; the field after flags2 */
	bool passes = fuse->mount.described.stable && dn_registrar_running();

	answer->flags |= offer->flags & (FUSE_PARALLEL_DIROPS | FUSE_INIT_EXT);
	if (offer->flags & FUSE_INIT_EXT)
		answer->flags2 =
			offer->flags2 & (DIRECT_IO_ALLOW_MMAP | (passes ? PASSTHROUGH : 0));
	fuse->mount.maps_uncached = answer->flags2 & DIRECT_IO_ALLOW_MMAP;
	if (!(answer->flags2 & PASSTHROUGH))
		return;
	memcpy((char *)answer + offsetof(struct fuse_init_out, flags2) + sizeof(answer->flags2),
	       &stack_depth, sizeof(stack_depth));
	fuse->kernel.backing_add = backing_add;
	fuse->kernel.backing_remove = backing_remove;
}

static ssize_t device_write(int device, struct iovec *parts, int count, void *mount)
{
	struct dn_fuse *fuse = DN_CONTAINER(mount, struct dn_fuse, mount);

	if (fuse->offer && count == 2 && parts[1].iov_len == sizeof(struct fuse_init_out))
		answer_widen(fuse, parts[1].iov_base);
	if (billed && ((const struct fuse_out_header *)parts[0].iov_base)->unique == billed)
		dn_account_pay();
	dn_fuse_reply_amend(parts, count);
	return writev(device, parts, count);
}

static ssize_t device_read(int device, void *buffer, size_t size, void *mount)
{
	(void)mount;
	return read(device, buffer, size);
}

static int session_open(struct dn_fuse *fuse, int device)
{
	struct fuse_args args = FUSE_ARGS_INIT(1, (char *[]){"danaus"});
	dn_autoclose int copy = fcntl(device, F_DUPFD_CLOEXEC, 0);
	struct epoll_event readable = {.events = EPOLLIN};
	const struct fuse_custom_io io = {.writev = device_write, .read = device_read};

	fuse->events = epoll_create1(EPOLL_CLOEXEC);
	fuse->stop = eventfd(0, EFD_CLOEXEC);
	if (copy < 0 || fuse->events < 0 || fuse->stop < 0 ||
	    fcntl(copy, F_SETFL, O_NONBLOCK) < 0 ||
	    epoll_ctl(fuse->events, EPOLL_CTL_ADD, fuse->stop, &readable) < 0 ||
	    device_watch(fuse, copy, EPOLL_CTL_ADD))
		return -errno;

	fuse->session = fuse_session_new(&args, &dn_fuse_operations, sizeof(dn_fuse_operations),
					 &fuse->mount);
	fuse_opt_free_args(&args);
	if (!fuse->session || fuse_session_custom_io(fuse->session, &io, copy))
		return -EIO;
	fuse->device = dn_take_fd(&copy);
	return 0;
}

/* Reads the kernel's INIT, and keeps it before it is answered. */
static ssize_t init_receive(struct dn_fuse *fuse, char *init)
{
	struct pollfd wait = {.fd = fuse->device, .events = POLLIN};
	dn_autoclose int kept = memfd_create("danaus-fuse-init", MFD_CLOEXEC);
	ssize_t size;

	if (kept < 0 || poll(&wait, 1, INIT_TIMEOUT_MS) < 0 ||
	    (size = read(fuse->device, init, DN_FUSE_MESSAGE_BYTES)) < 0 ||
	    write(kept, init, size) < 0)
		return -errno;

	int status = dn_keeper_put(fuse->keeper, kept_name(fuse->mount.slot, "init").text, kept);

	return status ? status : size;
}

static int handshake(struct dn_fuse *fuse, bool resume)
{
	int kept =
		resume ? dn_keeper_get(fuse->keeper, kept_name(fuse->mount.slot, "init").text) : -1;
	char *init = calloc(1, DN_FUSE_MESSAGE_BYTES);

	if (!init)
		return -ENOMEM;

	/* The kernel turns down our second answer, which libfuse does not mind. */
	ssize_t size = kept >= 0 ? pread(kept, init, INIT_BYTES, 0) : init_receive(fuse, init);

	fuse->offer = (const void *)(init + sizeof(struct fuse_in_header));
	if (size > 0)
		dn_fuse_serve(&fuse->mount, fuse->session,
			      &(struct fuse_buf){.size = size, .mem = init});
	fuse->offer = NULL;
	free(init);
	if (size <= 0)
		return size ? (int)size : -EPROTO;
	return fuse_session_exited(fuse->session) ? -EPROTO : 0;
}

static void ask_for_unanswered(struct dn_fuse *fuse)
{
	struct fuse_out_header notice = {.len = sizeof(notice), .error = NOTIFY_RESEND};

	if (write(fuse->device, &notice, sizeof(notice)) < 0 && errno == EINVAL)
		dn_log("this kernel cannot resend FUSE requests (Linux 6.9 can): a call that the "
		       "last "
		       "service was serving will wait until its mount is unmounted by force");
}

static int serve(struct dn_fuse *fuse, int device)
{
	const struct kept_name name = kept_name(fuse->mount.slot, "device");
	bool resume = device < 0;
	int status;

	if (resume && (device = dn_keeper_get(fuse->keeper, name.text)) < 0)
		return device;
	if ((status = session_open(fuse, device)) || (status = handshake(fuse, resume)) ||
	    (!resume && (status = dn_keeper_put(fuse->keeper, name.text, device))))
		return status;
	if (resume)
		ask_for_unanswered(fuse);
	dn_kernel_connect(fuse->mount.files, fuse->mount.slot, &fuse->kernel);
	return thread_add(fuse);
}

int dn_fuse_start(struct dn_files *files, uint32_t slot, struct dn_keeper *keeper, int device,
		  struct dn_fuse **started, struct dn_error *error)
{
	struct dn_fuse *fuse = malloc(sizeof(*fuse));

	if (!fuse)
		return dn_fail(error, -ENOMEM, "no memory to serve FUSE");
	*fuse = (struct dn_fuse){.mount = {.files = files, .slot = slot},
				 .kernel = {.drop_attrs = drop_attrs, .is_behind = is_behind},
				 .keeper = keeper};
	pthread_mutex_init(&fuse->lock, NULL);
	pthread_cond_init(&fuse->thread_left, NULL);
	fuse->events = fuse->stop = -1;
	dn_kernel_describe(files, slot, &fuse->mount.described);

	int status = serve(fuse, device);

	if (status) {
		dn_fuse_stop(fuse);
		return dn_fail(error, status, "cannot serve the FUSE connection: %s",
			       strerror(-status));
	}
	*started = fuse;
	return 0;
}

bool dn_fuse_ended(struct dn_fuse *fuse, unsigned timeout_ms)
{
	struct pollfd wait = {.fd = fuse->stop, .events = POLLIN};
	struct pollfd now = {.fd = fuse->device};

	/* The first answers at once, where our threads may not have noticed yet. */
	return poll(&now, 1, 0) > 0 || poll(&wait, 1, (int)timeout_ms) > 0;
}

void dn_fuse_stop(struct dn_fuse *fuse)
{
	fuse->stopping = true;
	eventfd_write(fuse->stop, 1);
	pthread_mutex_lock(&fuse->lock);
	while (fuse->threads)
		pthread_cond_wait(&fuse->thread_left, &fuse->lock);
	pthread_mutex_unlock(&fuse->lock);

	dn_kernel_connect(fuse->mount.files, fuse->mount.slot, NULL);
	dn_kernel_lock_abandon(fuse->mount.files, fuse->mount.slot);
	dn_fuse_abandon(fuse->keeper, fuse->mount.slot);
	if (fuse->session)
		fuse_session_destroy(fuse->session);
	dn_close_at(&fuse->events);
	dn_close_at(&fuse->stop);
	free(fuse);
}

void dn_fuse_abandon(struct dn_keeper *keeper, uint32_t slot)
{
	dn_keeper_sweep(keeper, kept_name(slot, "").text, NULL);
}
