/* `mount --take-over`, as the command sees it. The service deals with the records, and with Ceph. A
 * holder that runs on this host must be killed, which only the command has the right to do.
 */
#include "engine/take_over.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "engine/wait.h"

enum {
	/* Ceph keeps what a silent client had cached from others for a minute. */
	ANSWER_TIMEOUT_MS = 120000,
	DEATH_TIMEOUT_MS = 10000,
	DEATH_POLL_MS = 20,
};

/* Whoever can open the directory can pose as its holder, but gets no other program killed by that.
 */
static bool is_service(pid_t pid)
{
	static const char wanted[] = "danaus-service\n";
	dn_autoclose int fd = open(dn_pathname("/proc/%d/comm", pid).text, O_RDONLY | O_CLOEXEC);
	char name[sizeof(wanted)] = "";

	return fd >= 0 && read(fd, name, sizeof(name) - 1) > 0 && !strcmp(name, wanted);
}

/* Returns 0 if it is gone or going. */
static int survivor_kill(json_t *survivor)
{
	json_int_t pid, its_space;
	struct stat space;

	if (json_unpack(survivor, "{sI, sI}", "pid", &pid, "pid_namespace", &its_space) < 0)
		return -EPROTO;
	if (stat("/proc/self/ns/pid", &space) < 0 || (json_int_t)space.st_ino != its_space)
		return -EPERM;

	dn_autoclose int process = (int)syscall(SYS_pidfd_open, (pid_t)pid, 0);

	if (process < 0 || !is_service((pid_t)pid))
		return 0;
	if (syscall(SYS_pidfd_send_signal, process, SIGKILL, NULL, 0) < 0)
		return errno == ESRCH ? 0 : -errno;
	return 0;
}

int dn_tree_take_over(const struct dn_pool *pool, const struct dn_tree *tree,
		      struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	uint64_t deadline_ns = 0;

	channel.timeout_ms = ANSWER_TIMEOUT_MS;
	for (int tries = 0;;) {
		json_auto_t *survivor = NULL;
		int status = dn_channel_call(&channel, "take-over", dn_tree_to_json(tree), -1,
					     &survivor, error);

		if (dn_channel_retry(status, &tries))
			continue;
		if (status < 0 || !json_is_object(survivor))
			return status;
		if (!deadline_ns)
			deadline_ns = dn_monotonic_ns() + DEATH_TIMEOUT_MS * DN_NS_PER_MS;
		status = dn_monotonic_ns() < deadline_ns ? survivor_kill(survivor) : -ETIMEDOUT;
		if (status < 0)
			return dn_fail(
				error, status,
				"the holder's service runs on this host, and this command "
				"cannot end it: %s; kill the danaus-service of pool '%.64s', "
				"and take the tree over again",
				strerror(-status),
				json_string_value(json_object_get(survivor, "pool")) ?: "");
		if (dn_wait_readable(-1, DEATH_POLL_MS) == -EINTR)
			return dn_fail(error, -EINTR, "interrupted");
	}
}
