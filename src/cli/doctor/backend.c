/* Trying a backend, by danaus-probe: the command does not load libcephfs, and a call in that may
 * never return. */
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "cli/doctor/findings.h"
#include "common/cleanup.h"
#include "common/text.h"
#include "engine/channel.h"
#include "engine/child.h"
#include "engine/wait.h"

/* Longer than the probe itself waits to connect. */
#define STEP_PATIENCE_MS 10000

static pid_t probe_start(const char *program, int socket)
{
	pid_t pid = fork();

	if (pid)
		return pid;
	if (!dn_child_prepare((int[]){socket, -1, -1}, 3) && !unsetenv("LD_PRELOAD"))
		execl(program, "danaus-probe", NULL);
	_exit(EXIT_FAILURE);
}

/* Each message has the findings of a step, and the one to add if the next never ends. */
static void probe_hear(json_t *findings, int socket)
{
	json_auto_t *if_silent = json_array();
	json_t *message;

	dn_findings_add(if_silent, "backend", DN_FAILURE, "build or install Danaus again",
			"danaus-probe gave no answer");
	while (!dn_wait_readable(socket, STEP_PATIENCE_MS) &&
	       !dn_socket_receive(socket, &message, NULL)) {
		json_array_extend(findings, json_object_get(message, "findings"));
		json_array_clear(if_silent);
		json_array_extend(if_silent, json_object_get(message, "if_silent"));
		json_decref(message);
	}
	json_array_extend(findings, if_silent);
}

void dn_doctor_backend(json_t *findings, const struct dn_backend_config *backend)
{
	json_auto_t *request = dn_backend_to_json(backend);
	struct dn_pathname program;
	struct dn_error error;
	int sockets[2] = {-1, -1}, status = dn_places_own_file(DN_PROBE_FILE, &program, &error);

	if (!status && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
		status = dn_fail(&error, -errno, "cannot make a socket: %m");
	if (status < 0) {
		dn_findings_add(findings, "backend", DN_FAILURE, NULL, "%s", error.text);
		return;
	}

	dn_autoclose int ours = sockets[0];
	pid_t probe = probe_start(program.text, sockets[1]);

	close(sockets[1]);
	dn_socket_send(ours, request, -1);
	probe_hear(findings, ours);
	if (probe > 0 && !kill(probe, SIGKILL))
		waitpid(probe, NULL, 0);
}
