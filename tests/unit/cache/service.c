#include "service.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"

struct dn_keeper *service_fork(struct service *service)
{
	int sockets[2];

	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	service->pid = fork();
	assert_true(service->pid >= 0);
	service->socket = sockets[!service->pid];
	close(sockets[!!service->pid]);
	if (service->pid) {
		assert_ok(dn_keeper_hand_over(service->keeper, service->socket));
		return NULL;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* Or a failure would go on to run the parent's other tests. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	signal(SIGSEGV, SIG_DFL);

	struct dn_keeper *keeper = dn_keeper_create(service->socket);

	while (dn_keeper_receive(keeper, service->socket) > 0)
		;
	return keeper;
}

void service_tend(struct service *service, const _Atomic bool *flag, unsigned duration_us)
{
	uint64_t until_ns = dn_monotonic_ns() + duration_us * 1000UL;
	struct pollfd watch = {.fd = service->socket, .events = POLLIN};

	while (flag ? !*flag : dn_monotonic_ns() < until_ns) {
		if (ppoll(&watch, 1, &(struct timespec){.tv_nsec = 300000}, NULL) > 0)
			assert_int_equal(dn_keeper_receive(service->keeper, service->socket), 1);
	}
}

static int service_reap(struct service *service)
{
	int status;

	/* A reset says that the child left our messages unread; its own still follow. */
	do
		status = dn_keeper_receive(service->keeper, service->socket);
	while (status > 0 || status == -ECONNRESET);
	close(service->socket);
	assert_int_equal(waitpid(service->pid, &status, 0), service->pid);
	return status;
}

void service_kill(struct service *service)
{
	assert_ok(kill(service->pid, SIGKILL));

	int status = service_reap(service);

	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void service_wait(struct service *service)
{
	assert_ok(service_reap(service));
}

void *service_share(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}
