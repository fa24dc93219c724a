/* A request comes with the device, and with the file if it adds one. A removal is not answered. */
#include "fuse/registrar.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/fuse.h>
#include <seccomp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "common/cleanup.h"
#include "common/message.h"
#include "common/util.h"
#include "service/files/kernel.h"

/* Linux 6.9. */
struct backing_map {
	int32_t fd;
	uint32_t flags;
	uint64_t padding;
};

#define BACKING_OPEN _IOW(FUSE_DEV_IOC_MAGIC, 1, struct backing_map)
#define BACKING_CLOSE _IOW(FUSE_DEV_IOC_MAGIC, 2, uint32_t)

#define FUSE_DEVICE makedev(10, 229)

struct request {
	enum {
		ADD,
		REMOVE,
		DROP_PAGES
	} kind;
	int32_t id;
	uint64_t inode;
};

static int registrar = -1;
static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER; /* from a request to its answer */

static bool capabilities_call(long number, struct __user_cap_data_struct *sets)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};

	return !syscall(number, &header, sets);
}

static bool is_capable(void)
{
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	return capabilities_call(SYS_capget, sets) &&
	       (sets[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN));
}

static bool calls_limit(void)
{
	const int calls[] = {SCMP_SYS(recvmsg),	   SCMP_SYS(sendmsg), SCMP_SYS(fstat),
			     SCMP_SYS(newfstatat), SCMP_SYS(close),   SCMP_SYS(exit_group),
			     SCMP_SYS(brk),	   SCMP_SYS(munmap),  SCMP_SYS(write)};
	const struct {
		int call;
		unsigned command;
	} commands[] = {{SCMP_SYS(fcntl), F_GET_SEALS},
			{SCMP_SYS(ioctl), BACKING_OPEN},
			{SCMP_SYS(ioctl), BACKING_CLOSE}};
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
	int status = filter ? 0 : -ENOMEM;

	for (size_t i = 0; !status && i < DN_COUNT(calls); i++)
		status = seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0);
	for (size_t i = 0; !status && i < DN_COUNT(commands); i++)
		status = seccomp_rule_add(filter, SCMP_ACT_ALLOW, commands[i].call, 1,
					  SCMP_A1(SCMP_CMP_EQ, commands[i].command));
	if (!status)
		status = seccomp_load(filter);
	seccomp_release(filter);
	return !status;
}

static bool confine(int socket)
{
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {
		{.effective = CAP_TO_MASK(CAP_SYS_ADMIN), .permitted = CAP_TO_MASK(CAP_SYS_ADMIN)}};

	prctl(PR_SET_NAME, "dn-registrar");
	return dup2(socket, STDIN_FILENO) >= 0 && !close_range(STDIN_FILENO + 1, ~0U, 0) &&
	       !prctl(PR_SET_DUMPABLE, 0) && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	       capabilities_call(SYS_capset, sets) && calls_limit();
}

static int32_t pages_drop(int device, uint64_t inode)
{
	struct {
		struct fuse_out_header header;
		struct fuse_notify_inval_inode_out all;
	} notice = {{.len = sizeof(notice), .error = FUSE_NOTIFY_INVAL_INODE}, {.ino = inode}};

	return write(device, &notice, sizeof(notice)) < 0 ? -errno : 0;
}

static int32_t carry_out(const struct request *request, int device, int fd)
{
	struct stat found;
	int result;

	if (fstat(device, &found) < 0 || !S_ISCHR(found.st_mode) || found.st_rdev != FUSE_DEVICE)
		return -EBADF;
	if (request->kind == REMOVE)
		return ioctl(device, BACKING_CLOSE, &request->id);
	if (request->kind == DROP_PAGES)
		return pages_drop(device, request->inode);
	result = fcntl(fd, F_GET_SEALS);
	if (result < 0 || (result & DN_BACKING_SEALS) != DN_BACKING_SEALS)
		return -EBADF;
	result = ioctl(device, BACKING_OPEN, &(struct backing_map){.fd = fd});
	return result < 0 ? -errno : result;
}

static bool request_serve(int socket)
{
	int fds[] = {-1, -1};
	size_t count = DN_COUNT(fds);
	struct request request;

	if (dn_message_receive(socket, &request, sizeof(request), fds, &count) != sizeof(request))
		return false;

	int32_t result = carry_out(&request, fds[0], fds[1]);

	dn_close_at(&fds[0]);
	dn_close_at(&fds[1]);
	return request.kind == REMOVE || !dn_message_send(socket, &result, sizeof(result), NULL, 0);
}

void dn_registrar_start(void)
{
	int sockets[2];

	if (!is_capable() || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
		return;

	dn_autoclose int ours = sockets[0], theirs = sockets[1];
	pid_t pid = fork();

	if (pid > 0)
		registrar = dn_take_fd(&ours);
	if (pid)
		return;
	if (!confine(theirs))
		_exit(EXIT_FAILURE);
	while (request_serve(STDIN_FILENO))
		continue;
	_exit(EXIT_SUCCESS);
}

bool dn_registrar_running(void)
{
	return registrar >= 0;
}

/* Returns 0, or -errno if there is no answer: -EPIPE once the registrar has gone. */
static int ask(struct request request, const int *fds, size_t fd_count, int32_t *answer)
{
	DN_GUARD(&asking);
	int status = dn_message_send(registrar, &request, sizeof(request), fds, fd_count);

	if (status)
		return status;
	return dn_message_receive(registrar, answer, sizeof(*answer), NULL, NULL) > 0 ? 0 : -EPIPE;
}

int32_t dn_registrar_add(int device, int fd)
{
	int32_t id = 0;
	int status = ask((struct request){.kind = ADD}, (int[]){device, fd}, 2, &id);

	if (status)
		return status == -EPIPE ? -EPERM : status;
	return id;
}

void dn_registrar_remove(int device, int32_t id)
{
	const struct request request = {.kind = REMOVE, .id = id};

	dn_message_send(registrar, &request, sizeof(request), &device, 1);
}

bool dn_registrar_drop_pages(int device, uint64_t inode)
{
	int32_t ignored;

	return !ask((struct request){.kind = DROP_PAGES, .inode = inode}, &device, 1, &ignored);
}
