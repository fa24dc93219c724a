/* danaus events. It reads the log itself, so it works on a pool that is stopped or stuck. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/report.h"
#include "common/cleanup.h"
#include "engine/events.h"

enum {
	EVENTS_FOLLOW,
	EVENTS_JSON,
};

/* In case no watch could be set, or the log's directory does not exist yet. */
#define FOLLOW_PAUSE_MS 500

struct reader {
	const struct dn_pool *pool;
	bool json;
	json_t *gathered; /* NULL if events are printed as they are read */
	FILE *file;	  /* NULL until there is one */
	struct dn_error error;
};

static void text_print(const char *text)
{
	/* It may quote a path, which must not be able to drive the terminal. */
	for (; *text; text++)
		putchar((unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text);
}

/* A line that a crash or a full disk cut short is passed over. */
static int line_take(struct reader *reader, const char *line)
{
	json_auto_t *event = json_loads(line, 0, NULL);
	const char *time, *kind, *text;

	if (json_integer_value(json_object_get(event, "version")) > DN_EVENTS_VERSION)
		return dn_fail(&reader->error, -EPROTONOSUPPORT,
			       "the next event was written by a newer Danaus; use that version");
	if (json_unpack(event, "{ss, ss, ss}", "time", &time, "kind", &kind, "text", &text) < 0)
		return 0;
	json_object_del(event, "version");
	if (reader->gathered) {
		json_array_append(reader->gathered, event);
		return 0;
	}
	if (reader->json)
		json_dumpf(event, stdout, 0);
	else
		text_print(dn_pathname("%s  %-15s %s", time, kind, text).text);
	putchar('\n');
	return 0;
}

/* Stops before a line that is not whole yet. */
static int file_drain(struct reader *reader)
{
	char *line = NULL;
	size_t room = 0;
	int status = 0;

	for (ssize_t size; !status && (size = getline(&line, &room, reader->file)) > 0;) {
		if (line[size - 1] != '\n') {
			fseeko(reader->file, -size, SEEK_CUR);
			break;
		}
		status = line_take(reader, line);
	}
	clearerr(reader->file);
	free(line);
	return status;
}

static ino_t number_of(FILE *file)
{
	struct stat info;

	return !file || fstat(fileno(file), &info) < 0 ? 0 : info.st_ino;
}

static int file_open(struct reader *reader, const char *name, FILE **file)
{
	struct dn_pathname path = dn_pool_state_file(reader->pool, name);

	*file = fopen(path.text, "re");
	if (!*file && errno != ENOENT)
		return dn_fail(&reader->error, -errno,
			       "cannot read %s: %m; run this as the pool's owner", path.text);
	return 0;
}

/* Reads on in the file that it has, and then in next, which it takes, if that is another. */
static int file_follow(struct reader *reader, FILE *next)
{
	int status = reader->file ? file_drain(reader) : 0;

	if (!next)
		return status;
	if (status < 0 || number_of(next) == number_of(reader->file)) {
		fclose(next);
		return status;
	}
	if (reader->file)
		fclose(reader->file);
	reader->file = next;
	return file_drain(reader);
}

/* The newer file is opened first, so that a rotation meanwhile shows as one file twice. */
static int log_read(struct reader *reader)
{
	FILE *current, *old = NULL;
	int status = file_open(reader, DN_POOL_EVENTS, &current);

	if (!status && (current ? number_of(current) != number_of(reader->file) : !reader->file))
		status = file_open(reader, DN_POOL_EVENTS_OLD, &old);
	if (!status)
		status = file_follow(reader, old);
	if (!status)
		return file_follow(reader, current);
	if (current)
		fclose(current);
	return status;
}

/* Until the pool is destroyed, or nobody reads any more. */
static int log_follow(struct reader *reader)
{
	struct dn_pathname config = dn_pool_state_file(reader->pool, DN_POOL_CONFIG);
	dn_autoclose int watch = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	struct pollfd waits[] = {{.fd = watch, .events = POLLIN}, {.fd = STDOUT_FILENO}};
	char news[4096];

	inotify_add_watch(watch, dn_pool_state_file(reader->pool, DN_POOL_NOTES).text, IN_MODIFY);
	for (;;) {
		bool last = access(config.text, F_OK) < 0;
		int status = log_read(reader);

		if (status < 0 || last || fflush(stdout) || waits[1].revents)
			return status;
		poll(waits, 2, FOLLOW_PAUSE_MS);
		while (read(watch, news, sizeof(news)) > 0)
			continue;
	}
}

static int events_run(const struct dn_arguments *arguments)
{
	bool follow = arguments->options[EVENTS_FOLLOW], json = arguments->options[EVENTS_JSON];
	json_auto_t *gathered = json && !follow ? json_array() : NULL;
	dn_pool_auto pool = DN_POOL_INIT;
	struct reader reader = {.pool = &pool, .json = json, .gathered = gathered};
	int status = dn_pool_open(&pool, arguments->operands[0], &reader.error);

	if (!status)
		status = follow ? log_follow(&reader) : log_read(&reader);
	if (reader.file)
		fclose(reader.file);
	return !status && gathered ? dn_report_json(gathered)
				   : dn_command_finish(status, &reader.error);
}

const struct dn_command dn_command_events = {
	.name = "events",
	.operands = "POOL",
	.summary = "Show what has happened to a pool and its mounts, oldest first",
	.operands_min = 1,
	.operands_max = 1,
	.options =
		{
			[EVENTS_FOLLOW] = {"follow", NULL, "go on until the pool is destroyed"},
			[EVENTS_JSON] = {"json", NULL, "print JSON: with --follow, a line each"},
		},
	.run = events_run,
};
