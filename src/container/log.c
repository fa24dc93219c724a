#include "container/log.h"

#include <fcntl.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "common/cleanup.h"
#include "engine/wait.h"

#define LOG_FILE "log"
#define OLD_LOG_FILE "log.old"

enum {
	LOG_VERSION = 1,
	FILE_BYTES_MAX = 8 << 20,
	/* The end of a lock raises no event of its own. */
	FOLLOW_PAUSE_MS = 250,
};

struct frame_header {
	uint8_t version;
	uint8_t stream; /* 0 for standard output, 1 for standard error */
	uint16_t size;
};

struct frame {
	struct frame_header header;
	char data[DN_LOG_FRAME_BYTES];
};

/* Reads the frame at *offset, and moves on. Returns 1; 0 if there is no whole one yet; or
 * -EPROTONOSUPPORT. */
static int frame_read(int fd, off_t *offset, struct frame *frame)
{
	struct frame_header *header = &frame->header;

	if (pread(fd, header, sizeof(*header), *offset) != sizeof(*header))
		return 0;
	if (header->version > LOG_VERSION)
		return -EPROTONOSUPPORT;
	if (!header->version || header->size > sizeof(frame->data) ||
	    pread(fd, frame->data, header->size, *offset + sizeof(*header)) != header->size)
		return 0;
	*offset += sizeof(*header) + header->size;
	return 1;
}

void dn_output_log_open(struct dn_output_log *log, const struct dn_container *container)
{
	struct frame frame;
	int status;

	*log = (struct dn_output_log){.container = container};
	log->fd = open(dn_container_state_file(container, LOG_FILE).text,
		       O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	while ((status = frame_read(log->fd, &log->size, &frame)) > 0)
		continue;
	/* A crash may have left half a frame. */
	if (status < 0 || ftruncate(log->fd, log->size) < 0)
		dn_close_at(&log->fd);
}

void dn_output_log_add(struct dn_output_log *log, int stream, const void *data, size_t size)
{
	const struct dn_container *container = log->container;
	struct frame_header header = {LOG_VERSION, (uint8_t)stream, (uint16_t)size};
	const struct iovec parts[] = {{&header, sizeof(header)}, {(void *)data, size}};

	if (log->fd >= 0 && log->size >= FILE_BYTES_MAX) {
		dn_close_at(&log->fd);
		if (!rename(dn_container_state_file(container, LOG_FILE).text,
			    dn_container_state_file(container, OLD_LOG_FILE).text))
			dn_output_log_open(log, container);
	}
	if (pwritev(log->fd, parts, 2, log->size) == (ssize_t)(sizeof(header) + size))
		log->size += (off_t)(sizeof(header) + size);
	else if (ftruncate(log->fd, log->size) < 0)
		dn_close_at(&log->fd);
}

static int frames_print(int fd, off_t *offset)
{
	struct frame frame;
	int status;

	while ((status = frame_read(fd, offset, &frame)) > 0) {
		FILE *to = frame.header.stream ? stderr : stdout;

		if (fwrite(frame.data, 1, frame.header.size, to) < frame.header.size || fflush(to))
			return -errno;
	}
	return status;
}

static bool is_named(int fd, const char *path)
{
	struct stat ours, named;

	return !fstat(fd, &ours) && !stat(path, &named) && ours.st_ino == named.st_ino;
}

static void change_await(int watch)
{
	char events[4096];

	if (!dn_wait_readable(watch, FOLLOW_PAUSE_MS))
		while (read(watch, events, sizeof(events)) > 0)
			continue;
}

/* Prints the file that fd has open, and those that replace it. */
static int current_print(const struct dn_container *container, int *fd, bool follow)
{
	struct dn_pathname path = dn_container_state_file(container, LOG_FILE);
	dn_autoclose int watch = follow ? inotify_init1(IN_CLOEXEC | IN_NONBLOCK) : -1;
	off_t offset = 0;

	inotify_add_watch(watch, dn_container_state_file(container, "").text,
			  IN_MODIFY | IN_CLOSE_WRITE);
	for (;;) {
		/* Both are asked first, so that what was written before is not missed. */
		bool last = !follow || !dn_container_is_locked(container);
		bool replaced = !is_named(*fd, path.text) && !access(path.text, R_OK);
		int status = frames_print(*fd, &offset);

		if (status < 0 || (last && !replaced))
			return status;
		if (replaced) {
			dn_close_at(fd);
			*fd = open(path.text, O_RDONLY | O_CLOEXEC);
			offset = 0;
		} else {
			change_await(watch);
		}
	}
}

int dn_output_log_print(const struct dn_container *container, bool follow, struct dn_error *error)
{
	struct dn_pathname old_path = dn_container_state_file(container, OLD_LOG_FILE);
	dn_autoclose int old = open(old_path.text, O_RDONLY | O_CLOEXEC);
	dn_autoclose int current =
		open(dn_container_state_file(container, LOG_FILE).text, O_RDONLY | O_CLOEXEC);
	int status = frames_print(old, &(off_t){0});

	if (!status)
		status = current_print(container, &current, follow);
	if (status == -EPROTONOSUPPORT)
		return dn_fail(error, status,
			       "the log of container '%s' was written by a newer Danaus; use that "
			       "version",
			       container->name);
	return status ? dn_fail(error, status, "cannot write the output: %s", strerror(-status))
		      : 0;
}
