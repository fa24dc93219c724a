/* Times the rings with no filesystem behind them: a client process sends 4 KiB, and the server
 * copies it out. Each row is a situation that the waiting policy must recognise. */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/thread.h"
#include "ring/client.h"
#include "ring/server.h"

enum {
	BLOCK_BYTES = 4096,
	THREADS_MAX = 64,
};

struct situation {
	const char *name;
	unsigned cores, threads;
	unsigned rivals; /* busy programs on the same cores */
	unsigned job_sleep_us;
};

static const struct situation situations[] = {
	{"a core to spare", 2, 1, 0, 0},
	{"one core", 1, 1, 0, 0},
	{"2 threads, two cores", 2, 2, 0, 0},
	{"16 threads, two cores", 2, 16, 0, 0},
	{"64 threads, two cores", 2, 64, 0, 0},
	{"two cores, one busy program", 2, 1, 1, 0},
	{"one core, one busy program", 1, 1, 1, 0},
	{"jobs that sleep 500 us", 2, 1, 0, 500},
};

/* Shared with the client process. */
struct run {
	const struct situation *situation;
	struct dn_ring_client client;
	uint64_t deadline_ns;
	_Atomic uint64_t calls;
};

static void serve(void *context, const struct dn_ring_job *job)
{
	static _Thread_local uint64_t block[BLOCK_BYTES / sizeof(uint64_t)];
	const struct run *run = context;

	memcpy(block, job->payload, dn_min(job->request.payload_size, sizeof(block)));
	if (run->situation->job_sleep_us)
		usleep(run->situation->job_sleep_us);
	dn_ring_reply(job, &(struct dn_reply){.result = (int64_t)block[0]});
}

static bool pool_alive(void)
{
	return true;
}

static void *client_thread(void *argument)
{
	struct run *run = argument;
	uint64_t block[BLOCK_BYTES / sizeof(uint64_t)] = {0};
	struct dn_ring_call call;

	do {
		block[0]++;
		if (dn_ring_begin(&run->client, &call))
			errx(1, "no request buffer");
		call.request.payload_size = sizeof(block);
		memcpy(call.payload, block, sizeof(block));
		if (dn_ring_call(&run->client, &call) || call.reply.result != (int64_t)block[0])
			errx(1, "wrong reply");
		dn_ring_end(&run->client, &call);
	} while (block[0] % 64 || dn_monotonic_ns() < run->deadline_ns);
	run->calls += block[0];
	return NULL;
}

static void client_main(struct run *run)
{
	pthread_t threads[THREADS_MAX];
	unsigned count = run->situation->threads;

	for (unsigned i = 0; i < count; i++)
		if (dn_thread_start(&threads[i], "client", NULL, client_thread, run))
			errx(1, "cannot start a client thread");
	for (unsigned i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

static void rival_main(struct run *run)
{
	while (dn_monotonic_ns() < run->deadline_ns)
		;
}

static void child_start(void (*body)(struct run *), struct run *run)
{
	pid_t pid = fork();

	if (pid < 0)
		err(1, "fork");
	if (pid)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	body(run);
	_exit(0);
}

static void cores_keep(const cpu_set_t *allowed, unsigned count)
{
	cpu_set_t kept;

	CPU_ZERO(&kept);
	for (int cpu = 0; (unsigned)CPU_COUNT(&kept) < count; cpu++)
		if (CPU_ISSET(cpu, allowed))
			CPU_SET(cpu, &kept);
	if (sched_setaffinity(0, sizeof(kept), &kept) < 0)
		err(1, "cannot choose cores");
}

static void measure(struct run *run, double seconds)
{
	struct dn_ring_server *server;
	int status, error = dn_ring_server_create(getuid(), &server);

	if (error)
		errx(1, "cannot make a ring segment: %s", strerror(-error));

	uint64_t start_ns = dn_monotonic_ns();
	clock_t cpu_start = clock();

	run->client = (struct dn_ring_client){dn_ring_server_segment(server), 1, pool_alive};
	run->deadline_ns = start_ns + (uint64_t)(seconds * 1e9);
	child_start(client_main, run);
	for (unsigned i = 0; i < run->situation->rivals; i++)
		child_start(rival_main, run);
	if (dn_ring_server_start(server, serve, run))
		errx(1, "cannot start the server");
	while (wait(&status) > 0)
		if (status)
			errx(1, "the client failed");

	double elapsed_ns = (double)(dn_monotonic_ns() - start_ns);
	double cpu_ns = (double)(clock() - cpu_start) * 1e9 / CLOCKS_PER_SEC;

	printf("%-30s %10.2f %13.2f %15u\n", run->situation->name,
	       elapsed_ns / 1e3 / (double)run->calls, cpu_ns / elapsed_ns,
	       dn_ring_server_threads(server));
	fflush(stdout);
	dn_ring_server_destroy(server);
}

int main(int argc, char **argv)
{
	char *end = "";
	double seconds = argc > 1 ? strtod(argv[1], &end) : 1;
	struct run *run =
		mmap(NULL, sizeof(*run), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	cpu_set_t allowed;

	if (argc > 2 || *end || !(seconds > 0 && seconds <= 3600))
		errx(2, "usage: bench-ring [SECONDS]");
	if (run == MAP_FAILED || sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		err(1, "cannot set up");
	printf("%-30s %10s %13s %15s\n", "", "us per call", "server cores", "server threads");
	for (size_t i = 0; i < DN_COUNT(situations); i++) {
		*run = (struct run){.situation = &situations[i]};
		if (situations[i].cores > (unsigned)CPU_COUNT(&allowed))
			continue;
		cores_keep(&allowed, situations[i].cores);
		measure(run, seconds);
	}
	return 0;
}
