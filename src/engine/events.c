#include "engine/events.h"

#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/log.h"

enum {
	TEXT_BYTES = 1024,
	LINE_BYTES = 8 * TEXT_BYTES, /* a byte may take six to escape */
};

static json_t *time_now(void)
{
	struct timespec now = dn_wall_time();
	char text[32];
	struct tm parts;

	strftime(text, sizeof(text), "%FT%T", gmtime_r(&now.tv_sec, &parts));
	return json_sprintf("%s.%03uZ", text, (unsigned)(now.tv_nsec / (long)DN_NS_PER_MS));
}

/* Whoever finds the lock taken leaves it to the holder, who may have done it already. */
static void log_rotate(const struct dn_pool *pool, int fd, const struct stat *info)
{
	struct dn_pathname path = dn_pool_state_file(pool, DN_POOL_EVENTS);
	struct stat named;

	if (!flock(fd, LOCK_EX | LOCK_NB) && !stat(path.text, &named) &&
	    named.st_ino == info->st_ino)
		rename(path.text, dn_pool_state_file(pool, DN_POOL_EVENTS_OLD).text);
}

/* The line is preceded by a newline, which is written only to end one that a full disk cut. */
static int line_append(const struct dn_pool *pool, const char *line, size_t size)
{
	dn_autoclose int fd = open(dn_pool_state_file(pool, DN_POOL_EVENTS).text,
				   O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
	struct stat info;
	char last = '\n';

	if (fd < 0 || fstat(fd, &info) < 0 ||
	    (info.st_size && pread(fd, &last, 1, info.st_size - 1) < 0))
		return -errno;

	size_t skipped = last == '\n';

	errno = ENOSPC; /* a short write sets none */
	if (write(fd, line + skipped, size - skipped) != (ssize_t)(size - skipped))
		return -errno;
	if (info.st_size + size >= DN_EVENTS_FILE_BYTES)
		log_rotate(pool, fd, &info);
	return 0;
}

static int event_write(const struct dn_pool *pool, const char *kind, const char *text)
{
	json_auto_t *event = json_pack("{si, so, ss, ss, si}", "version", DN_EVENTS_VERSION, "time",
				       time_now(), "kind", kind, "text", text, "pid", getpid());
	char line[LINE_BYTES] = "\n";
	size_t size = json_dumpb(event, line + 1, sizeof(line) - 2, JSON_COMPACT);

	if (!size || size > sizeof(line) - 2)
		return -ENOMEM;
	line[size + 1] = '\n';
	return line_append(pool, line, size + 2);
}

void dn_event(const struct dn_pool *pool, const char *kind, const char *format, ...)
{
	int saved = errno;
	char text[TEXT_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	dn_store_make_acceptable(text);

	int status = event_write(pool, kind, text);

	/* Not with its parents: a pool that has been destroyed must stay so. */
	if (status == -ENOENT) {
		mkdir(dn_pool_state_file(pool, DN_POOL_NOTES).text, 0700);
		status = event_write(pool, kind, text);
	}
	if (status < 0)
		dn_log("cannot record an event (%s): %s", strerror(-status), text);
	errno = saved;
}
