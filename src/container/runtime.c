#include "container/runtime.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "common/message.h"
#include "common/util.h"
#include "engine/child.h"
#include "engine/wait.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
	WORDS_MAX = 24
};

/* The files of one call of the runtime. It runs in the bundle, and names them from there, as a
 * socket's path must be short. */
enum scratch {
	SCRATCH_LOG,
	SCRATCH_PID,
	SCRATCH_CONSOLE,
	SCRATCH_PROCESS,
	SCRATCH_COUNT
};

struct call {
	const struct dn_container *container;
	int bundle;
	char files[SCRATCH_COUNT][32];
	const char *words[WORDS_MAX];
	size_t word_count;
	int streams[3];
};

void dn_launched_close(struct dn_launched *launched)
{
	dn_close_at(&launched->process);
	dn_close_at(&launched->terminal);
	for (int i = 0; i < DN_OUTPUTS; i++)
		dn_close_at(&launched->outputs[i]);
}

static bool program_check(const char *path, struct dn_pathname *program)
{
	return !access(path, X_OK) && !dn_pathname_resolve(path, program);
}

static bool program_search(const char *name, const char *dirs, struct dn_pathname *program)
{
	for (size_t length; dirs && *dirs; dirs += length + (dirs[length] != '\0')) {
		length = strcspn(dirs, ":");
		if (*dirs == '/' &&
		    program_check(dn_pathname("%.*s/%s", (int)length, dirs, name).text, program))
			return true;
	}
	return false;
}

static bool program_find(const char *name, struct dn_pathname *program)
{
	if (strchr(name, '/'))
		return program_check(name, program);
	return program_search(name, getenv("PATH"), program) ||
	       program_search(name, SYSTEM_PATH, program);
}

int dn_runtime_find(const char *wanted, struct dn_pathname *program, struct dn_error *error)
{
	if (wanted ? program_find(wanted, program)
		   : program_find("runc", program) || program_find("crun", program))
		return 0;
	return dn_fail(error, -ENOENT,
		       "cannot find %.200s; install runc, or name a runtime with --runtime",
		       wanted ? wanted : "runc or crun");
}

static void words_add(struct call *call, const char *first, const char *second)
{
	call->words[call->word_count++] = first;
	if (second)
		call->words[call->word_count++] = second;
}

static void call_end(struct call *call)
{
	for (int i = 0; call->bundle >= 0 && i < SCRATCH_COUNT; i++)
		unlinkat(call->bundle, call->files[i], 0);
	dn_close_at(&call->bundle);
}

#define call_auto __attribute__((cleanup(call_end))) struct call

static int call_begin(struct call *call, const struct dn_container *container, const char *verb,
		      struct dn_error *error)
{
	static const char *const kinds[SCRATCH_COUNT] = {"log", "pid", "console", "process"};
	struct dn_pathname bundle = dn_container_runtime_file(container, "");
	uint32_t tag = arc4random();

	*call = (struct call){.container = container, .streams = {-1, -1, -1}};
	for (int i = 0; i < SCRATCH_COUNT; i++)
		snprintf(call->files[i], sizeof(call->files[i]), "%08x.%s", tag, kinds[i]);
	words_add(call, container->state.runtime.text, NULL);
	words_add(call, "--root", "runtime");
	words_add(call, "--log", call->files[SCRATCH_LOG]);
	words_add(call, "--log-format", "json");
	words_add(call, verb, NULL);
	call->bundle = open(bundle.text, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return call->bundle < 0 ? dn_fail(error, -errno, "cannot open %s: %m", bundle.text) : 0;
}

static struct dn_pathname scratch_path(const struct call *call, enum scratch file)
{
	return dn_pathname("/proc/self/fd/%d/%s", call->bundle, call->files[file]);
}

static _Noreturn void runtime_become(const struct call *call, pid_t parent)
{
	/* Whoever clears up after us must not find the runtime still at work. */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent || setsid() < 0 ||
	    fchdir(call->bundle) < 0 ||
	    dn_child_prepare(call->streams, DN_COUNT(call->streams)) < 0)
		_exit(EXIT_FAILURE);
	/* The first two would reach into the container; the others mean nothing to the runtime. */
	unsetenv("NOTIFY_SOCKET");
	unsetenv("LISTEN_FDS");
	unsetenv("LD_PRELOAD");
	execv(call->words[0], (char *const *)call->words);
	_exit(EXIT_FAILURE);
}

static int failure_classify(const char *text)
{
	bool about_program = strstr(text, "exec: \"") || strstr(text, "executable");

	if (!about_program)
		return -EIO;
	return strstr(text, "not found") || strcasestr(text, "no such file") ? DN_PROGRAM_MISSING
									     : DN_PROGRAM_UNFIT;
}

/* By the last error in the runtime's log. */
static int failure_explain(const struct call *call, int wait_status, struct dn_error *error)
{
	FILE *log = fopen(scratch_path(call, SCRATCH_LOG).text, "re");
	struct dn_error said;
	const char *level, *text;

	dn_error_set(&said, "it failed with status %#x, and gave no reason", wait_status);
	for (json_t *line; log && (line = json_loadf(log, JSON_DISABLE_EOF_CHECK, NULL));) {
		if (!json_unpack(line, "{ss, ss}", "level", &level, "msg", &text) &&
		    strcmp(level, "warning"))
			dn_error_set(&said, "%.*s", (int)strcspn(text, "\n"), text);
		json_decref(line);
	}
	if (log)
		fclose(log);
	return dn_fail(error, failure_classify(said.text),
		       "%s cannot start the program in container '%s': %s",
		       basename(call->words[0]), call->container->name, said.text);
}

static int call_make(struct call *call, struct dn_error *error)
{
	pid_t parent = getpid();
	int wait_status = 0;

	words_add(call, call->container->name, NULL);

	pid_t pid = fork();

	if (pid < 0)
		return dn_fail(error, -errno, "cannot start %s: %m", call->words[0]);
	if (!pid)
		runtime_become(call, parent);

	dn_autoclose int process = pidfd_open(pid, 0);
	bool interrupted = process >= 0 && dn_wait_readable(process, DN_FOR_EVER) == -EINTR;

	if (interrupted)
		kill(pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(pid, &wait_status, 0));
	if (interrupted)
		return dn_fail(error, -EINTR, "interrupted");
	return wait_status ? failure_explain(call, wait_status, error) : 0;
}

static int console_listen(const struct call *call)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	dn_autoclose int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "%.100s",
		 scratch_path(call, SCRATCH_CONSOLE).text);
	if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listener, 1) < 0)
		return -errno;
	return dn_take_fd(&listener);
}

static int terminal_launch(struct call *call, struct dn_launched *launched, struct dn_error *error)
{
	dn_autoclose int listener = console_listen(call);
	char name[PATH_MAX];
	size_t count = 1;

	if (listener < 0)
		return dn_fail(error, listener, "cannot make a socket: %s", strerror(-listener));
	words_add(call, "--console-socket", call->files[SCRATCH_CONSOLE]);

	int status = call_make(call, error);
	dn_autoclose int peer = status < 0 ? -1 : accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	if (status < 0)
		return status;
	dn_message_receive(peer, name, sizeof(name), &launched->terminal, &count);
	launched->outputs[0] = fcntl(launched->terminal, F_DUPFD_CLOEXEC, 0);
	if (launched->outputs[0] < 0)
		return dn_fail(error, -EPROTO, "%s sent no terminal", call->words[0]);
	return 0;
}

static int pipes_launch(struct call *call, int input, struct dn_launched *launched,
			struct dn_error *error)
{
	int status = 0;

	call->streams[0] = input;
	for (int i = 0; !status && i < DN_OUTPUTS; i++) {
		int ends[2] = {-1, -1};

		if (pipe2(ends, O_CLOEXEC) < 0)
			status = dn_fail(error, -errno, "cannot make a pipe: %m");
		launched->outputs[i] = ends[0];
		call->streams[1 + i] = ends[1];
	}
	if (!status)
		status = call_make(call, error);
	for (int i = 0; i < DN_OUTPUTS; i++)
		dn_close_at(&call->streams[1 + i]);
	return status;
}

static int process_adopt(const struct call *call, struct dn_launched *launched,
			 struct dn_error *error)
{
	dn_autoclose int file = open(scratch_path(call, SCRATCH_PID).text, O_RDONLY | O_CLOEXEC);
	char text[32] = "";

	/* It is our child by now, so its pid stays its own even if it has ended. */
	if (file >= 0 && read(file, text, sizeof(text) - 1) > 0)
		launched->pid = (pid_t)strtol(text, NULL, 10);
	launched->process = pidfd_open(launched->pid, 0);
	if (launched->process < 0)
		return dn_fail(error, -EPROTO, "%s succeeded, but named no process; use runc",
			       call->words[0]);
	return 0;
}

static int launch(struct call *call, bool terminal, int input, struct dn_launched *launched,
		  struct dn_error *error)
{
	signal(SIGCHLD, SIG_DFL);
	if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
		return dn_fail(error, -errno, "cannot adopt the container's process: %m");
	words_add(call, "--detach", NULL);
	words_add(call, "--pid-file", call->files[SCRATCH_PID]);

	int status = terminal ? terminal_launch(call, launched, error)
			      : pipes_launch(call, input, launched, error);

	if (!status)
		status = process_adopt(call, launched, error);
	if (status < 0)
		dn_launched_close(launched);
	return status;
}

int dn_runtime_run(const struct dn_container *container, bool terminal, int input,
		   struct dn_launched *launched, struct dn_error *error)
{
	call_auto call;
	int status = call_begin(&call, container, "run", error);

	return status < 0 ? status : launch(&call, terminal, input, launched, error);
}

int dn_runtime_exec(const struct dn_container *container, const json_t *process, int input,
		    struct dn_launched *launched, struct dn_error *error)
{
	call_auto call;
	int status = call_begin(&call, container, "exec", error);

	if (status < 0)
		return status;
	if (json_dump_file(process, scratch_path(&call, SCRATCH_PROCESS).text, JSON_COMPACT) < 0)
		return dn_fail(error, -EIO, "cannot write in %s: %m",
			       dn_container_runtime_file(container, "").text);
	words_add(&call, "--process", call.files[SCRATCH_PROCESS]);
	return launch(&call, json_is_true(json_object_get(process, "terminal")), input, launched,
		      error);
}

void dn_runtime_delete(const struct dn_container *container)
{
	call_auto call;

	if (call_begin(&call, container, "delete", NULL) < 0)
		return;
	words_add(&call, "--force", NULL);
	call_make(&call, NULL);
}

void dn_launched_hang_up(struct dn_launched *launched, int output)
{
	dn_close_at(&launched->outputs[output]);
	if (launched->terminal >= 0)
		pidfd_send_signal(launched->process, SIGHUP, NULL, 0);
}

int dn_launched_reap(const struct dn_launched *launched)
{
	int wait_status;

	if (TEMP_FAILURE_RETRY(waitpid(launched->pid, &wait_status, 0)) < 0)
		return EXIT_FAILURE;
	return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}
