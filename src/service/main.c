/* The service's process. The supervisor starts it, as engine/handover.h describes.
 *
 * It may be killed at any instruction, so ending in good order is only a courtesy: SIGTERM makes it
 * write back first.
 */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/heap.h"
#include "common/log.h"
#include "common/thread.h"
#include "common/util.h"
#include "engine/handover.h"
#include "fuse/registrar.h"
#include "service/control.h"
#include "service/lifeline.h"
#include "service/privileges.h"
#include "service/resize.h"

enum {
	ARENAS_MAX = 2
};

/* Left alone, glibc keeps eight arenas per core, and lets each hold on to what it once needed. */
static void heap_tune(void)
{
	mallopt(M_ARENA_MAX, ARENAS_MAX);
	/* Above a request's payload, which would otherwise be mapped and faulted in each time. */
	mallopt(M_MMAP_THRESHOLD, (int)(2 * DN_MIB));
	mallopt(M_TRIM_THRESHOLD, (int)(8 * DN_MIB));
	dn_heap_trim_enable();
}

static sigset_t stop_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	return signals;
}

static void process_prepare(void)
{
	sigset_t signals = stop_signals();

	sigaddset(&signals, DN_SIGNAL_CORES);
	/* Before libcephfs starts threads, which inherit the mask. */
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	umask(0);
	heap_tune();
	for (int fd = DN_FD_REPORT; fd <= DN_FD_LIFELINE; fd++)
		fcntl(fd, F_SETFD, FD_CLOEXEC);
	dn_resize_prepare();
	dn_lifeline_start();
}

static void *stop_await(void *argument)
{
	struct dn_service *service = argument;
	sigset_t signals = stop_signals();
	int number;

	sigwait(&signals, &number);
	if (!dn_service_await(service, 0, NULL))
		dn_service_stop(service);
	/* Not exit(): other threads are still using what libraries' destructors would free. */
	_exit(EXIT_SUCCESS);
}

static _Noreturn void cores_follow(struct dn_service *service)
{
	sigset_t signals;
	int number;

	sigemptyset(&signals);
	sigaddset(&signals, DN_SIGNAL_CORES);
	for (;;)
		if (!sigwait(&signals, &number))
			dn_resize_follow_cores(service);
}

static int threads_start(struct dn_service *service, struct dn_error *error)
{
	int status = dn_thread_start(NULL, "dn-stop", NULL, stop_await, service);

	if (!status)
		status = dn_control_start(service);
	if (status < 0)
		return dn_fail(error, status, "cannot start a thread: %s; check `ulimit -u`",
			       strerror(-status));
	return 0;
}

int main(int argc, char **argv)
{
	static struct dn_service service;
	struct dn_error error = {"the service cannot start"};

	if (argc == 2 && !strcmp(argv[1], DN_CHECK_ARGUMENT))
		return EXIT_SUCCESS;
	if (argc != 2 || fcntl(DN_FD_LIFELINE, F_GETFD) < 0) {
		dn_log("this program is started by a pool's supervisor");
		return 2;
	}
	dn_registrar_start();
	if (dn_privileges_drop(argv[1], &error) < 0) {
		dn_handover_report(error.text);
		return EXIT_FAILURE;
	}
	process_prepare();

	int status = dn_service_init(&service, argv[1], &error);

	if (status < 0) {
		dn_handover_report(error.text);
		return status == -EMEDIUMTYPE ? DN_EXIT_FOREIGN : EXIT_FAILURE;
	}
	if (threads_start(&service, &error) < 0 || dn_service_start(&service, &error) < 0) {
		dn_handover_report(error.text);
		_exit(service.restarts ? EXIT_FAILURE : DN_EXIT_REFUSED);
	}
	dn_log("serving pool '%s', after %u restarts", argv[1], service.restarts);
	dn_handover_report("");
	cores_follow(&service);
}
