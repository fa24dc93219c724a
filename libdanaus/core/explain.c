#include "core/explain.h"

#include <limits.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/kernel.h"
#include "core/session.h"

/* A copy, since programs overwrite their environment. Anything but a path is standard error. */
static char destination[PATH_MAX];

void dn_explain_to(const char *log)
{
	if (log && strlen(log) < sizeof(destination) &&
	    (*log == '/' || !strcmp(log, "1") || !strcmp(log, "stderr")))
		memcpy(destination, log, strlen(log) + 1);
}

static struct iovec words(const char *text)
{
	return (struct iovec){(void *)text, strlen(text)};
}

/* The file is opened for each line, so that it takes no number from the program. */
static __attribute__((noinline)) void write_line(enum dn_reason reason, const char *subject, int fd)
{
	char pid[DN_DECIMAL_BYTES], number[DN_DECIMAL_BYTES] = "";
	int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY;
	bool is_file = *destination == '/';
	long log = is_file ? dn_sys(SYS_openat, AT_FDCWD, destination, flags, 0666) : STDERR_FILENO;

	dn_decimal((unsigned)dn_sys(SYS_getpid), pid);
	if (!subject && fd >= 0) {
		subject = "descriptor ";
		dn_decimal(fd, number);
	}

	struct iovec line[] = {words("danaus["),
			       words(pid),
			       words("]: "),
			       words(dn_reason_name(reason)),
			       words(subject ? ": " : ""),
			       words(subject ? subject : ""),
			       words(number),
			       words("\n")};

	dn_sys(SYS_writev, log, line, DN_COUNT(line));
	if (is_file)
		dn_sys(SYS_close, log);
}

void dn_explain(enum dn_reason reason, const char *subject, int fd)
{
	/* Relaxed: it is only a statistic. */
	if (dn_session_is_attached())
		atomic_fetch_add_explicit(&dn_session.page->hand_overs[reason], 1,
					  memory_order_relaxed);
	if (*destination)
		write_line(reason, subject, fd);
}
