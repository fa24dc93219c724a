#include "image/store/writer.h"

#include <linux/limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "common/cleanup.h"
#include "image/store/internal.h"

#define LOAD_MAX_BYTES (12 * DN_MIB)
/* What a job counts for beyond its data, so that empty files too are bounded. */
#define JOB_BYTES (16 * DN_KIB)

struct writer_job {
	struct crew_job job;
	struct writer_file *file;
	void *bytes; /* or NULL */
	size_t size;
	uint64_t offset;
};

/* Whichever of its jobs runs first makes it, and whichever ends last completes it. */
struct writer_file {
	struct image_writer *writer;
	struct dn_node *dir;
	const char *name;
	struct image_entry entry;
	/* Held back until the next comes or the file is closed, so that a small file is one job. */
	struct writer_job *last;
	uint64_t data_end;
	_Atomic size_t jobs;
	pthread_mutex_t lock; /* guards node */
	struct dn_node *node;
};

struct xattr {
	const char *name;
	const char *value;
	uint32_t size;
};

/* Returns what follows the string, or NULL. */
static const char *string_skip(const char *at, const char *end)
{
	at = at ? memchr(at, '\0', end - at) : NULL;
	return at ? at + 1 : NULL;
}

static const char *xattr_take(const char *at, const char *end, struct xattr *xattr)
{
	xattr->name = at;
	at = string_skip(at, end);
	if (!at || (size_t)(end - at) < sizeof(xattr->size))
		return NULL;
	memcpy(&xattr->size, at, sizeof(xattr->size));
	xattr->value = at + sizeof(xattr->size);
	return xattr->size <= (size_t)(end - xattr->value) ? xattr->value + xattr->size : NULL;
}

bool image_entry_parse(struct wire_entry *wire, size_t size, struct image_entry *entry)
{
	const char *end = (const char *)wire + size, *at;
	struct xattr xattr;

	*entry = (struct image_entry){.wire = wire, .end = end};
	entry->path = size > sizeof(*wire) ? wire->text : NULL;
	entry->target = string_skip(entry->path, end);
	entry->xattrs = string_skip(entry->target, end);
	for (at = entry->xattrs; at && at < end;)
		at = xattr_take(at, end, &xattr);
	if (at && wire->size <= INT64_MAX && wire->mtime_ns < 1000000000)
		return true;
	free(wire);
	return false;
}

void image_writer_init(struct image_writer *writer, struct dn_layer *layer, struct dn_error *error)
{
	*writer = (struct image_writer){.layer = layer,
					.lock = PTHREAD_MUTEX_INITIALIZER,
					.lighter = PTHREAD_COND_INITIALIZER,
					.error = error};
	cache_crew_init(&writer->crew, "dn-unpack");
}

void image_writer_destroy(struct image_writer *writer)
{
	cache_crew_destroy(&writer->crew);
}

int image_writer_fail(struct image_writer *writer, int status, const char *format, ...)
{
	DN_GUARD(&writer->lock);
	va_list arguments;

	if (status && !writer->status) {
		writer->status = status;
		va_start(arguments, format);
		vsnprintf(writer->error->text, sizeof(writer->error->text), format, arguments);
		va_end(arguments);
	}
	return writer->status;
}

int image_writer_check(struct image_writer *writer, int status, const char *path)
{
	const char *remedy = "check the backend";

	if (status == -EPERM && geteuid())
		remedy = "only root's pool can keep others' files and devices in a directory";
	else if (status == -EEXIST)
		remedy = "the backend keeps that name for itself";
	return image_writer_fail(writer, status, "cannot store '%.300s': %s; %s", path,
				 status ? strerror(-status) : "", remedy);
}

/* The rest belong to the host or the filesystem where the archive was made. */
static bool xattr_is_kept(const char *name)
{
	return union_has_prefix(name, "user.") || union_has_prefix(name, "trusted.") ||
	       union_has_prefix(name, "system.posix_acl_") ||
	       (union_has_prefix(name, "security.") && strcmp(name, "security.selinux"));
}

static int xattr_set(struct image_writer *writer, struct dn_node *node, const struct xattr *xattr)
{
	const char *name = xattr->name;
	struct union_name room;

	if (strlen(name) > XATTR_NAME_MAX || xattr->size > XATTR_SIZE_MAX)
		return -E2BIG;
	/* In an archive an overlay's mark is only data, which the union must not obey. */
	if (!union_foreign_xattr_unescape(name, &room))
		name = union_foreign_xattr_escape(name, &room);
	return name ? DN_CALL(writer->layer, setxattr, node, name, xattr->value, xattr->size, 0)
		    : -E2BIG;
}

int image_writer_dress(struct image_writer *writer, struct dn_node *node,
		       const struct image_entry *entry, uint32_t fields)
{
	const struct wire_entry *wire = entry->wire;
	const struct timespec time = {wire->mtime_s, wire->mtime_ns};
	const struct dn_attr attr = {.mode = wire->mode,
				     .uid = wire->uid,
				     .gid = wire->gid,
				     .atime = time,
				     .mtime = time};
	int status =
		DN_CALL(writer->layer, setattr, node, &attr, fields | DN_SET_ATIME | DN_SET_MTIME);
	struct xattr xattr = {0};

	if (status)
		return image_writer_check(writer, status, entry->path);
	/* Last, as writing and a change of owner remove a file's capabilities. */
	for (const char *at = entry->xattrs; at < entry->end;) {
		at = xattr_take(at, entry->end, &xattr);
		if (xattr_is_kept(xattr.name) && (status = xattr_set(writer, node, &xattr)))
			return image_writer_fail(
				writer, status, "cannot store the attribute %.255s of '%.300s': %s",
				xattr.name, entry->path, strerror(-status));
	}
	return 0;
}

static int file_make(struct writer_file *file)
{
	const struct wire_entry *wire = file->entry.wire;
	const struct dn_new_file wanted = {.mode = wire->mode,
					   .uid = wire->uid,
					   .gid = wire->gid,
					   .rdev = wire->rdev,
					   .target = file->entry.target};
	struct dn_node *node;
	struct dn_attr attr;
	DN_GUARD(&file->lock);

	if (file->node)
		return 0;

	int status =
		DN_CALL(file->writer->layer, make, file->dir, file->name, &wanted, &node, &attr);

	file->node = status ? NULL : node;
	return status;
}

static void file_complete(struct writer_file *file)
{
	struct image_writer *writer = file->writer;
	const struct wire_entry *wire = file->entry.wire;
	/* A last byte costs less than growing the file, which Ceph must journal. */
	int status = file->data_end < wire->size
			     ? union_io_write(writer->layer, file->node, "", 1, wire->size - 1,
					      DN_AUDIENCE_PRIVATE)
			     : 0;
	/* Writing may have cleared them. */
	bool set_id = S_ISREG(wire->mode) && wire->mode & (S_ISUID | S_ISGID);

	if (!image_writer_check(writer, status, file->entry.path))
		image_writer_dress(writer, file->node, &file->entry, set_id ? DN_SET_MODE : 0);
}

static void file_leave(struct writer_file *file)
{
	struct image_writer *writer = file->writer;

	if (--file->jobs)
		return;
	if (!image_writer_check(writer, 0, ""))
		file_complete(file);
	if (file->node)
		DN_CALL(writer->layer, put, file->node);
	free(file->entry.wire);
	free(file);
}

static void job_run(struct crew_job *queued)
{
	struct writer_job *job = DN_CONTAINER(queued, struct writer_job, job);
	struct writer_file *file = job->file;
	struct image_writer *writer = file->writer;
	size_t load_bytes = job->size + JOB_BYTES;
	int status = image_writer_check(writer, 0, "");

	if (!status && !(status = file_make(file)))
		status = union_io_write(writer->layer, file->node, job->bytes, job->size,
					job->offset, DN_AUDIENCE_PRIVATE);
	image_writer_check(writer, status, file->entry.path);
	free(job->bytes);
	free(job);
	file_leave(file);

	DN_GUARD(&writer->lock);

	writer->load_bytes -= load_bytes;
	pthread_cond_signal(&writer->lighter);
}

static int load_await(struct image_writer *writer, size_t most_bytes, size_t added_bytes)
{
	DN_GUARD(&writer->lock);

	while (writer->load_bytes > most_bytes)
		pthread_cond_wait(&writer->lighter, &writer->lock);
	writer->load_bytes += added_bytes;
	return writer->status;
}

static int job_submit(struct image_writer *writer, struct writer_job *job)
{
	int status = load_await(writer, LOAD_MAX_BYTES, job->size + JOB_BYTES);

	cache_crew_submit(&writer->crew, &job->job);
	/* Only this thread starts the crew's. */
	if (!writer->crew.thread_count && cache_crew_cancel(&writer->crew, &job->job))
		job_run(&job->job);
	return status;
}

static struct writer_job *job_new(struct writer_file *file)
{
	struct writer_job *job = malloc(sizeof(*job));

	if (job) {
		*job = (struct writer_job){.job.run = job_run, .file = file};
		file->jobs++;
	}
	return job;
}

static int file_close(struct image_writer *writer)
{
	struct writer_file *file = writer->open;

	writer->open = NULL;
	return file ? job_submit(writer, file->last) : 0;
}

int image_writer_begin(struct image_writer *writer, struct dn_node *dir, const char *name,
		       const struct image_entry *entry)
{
	int status = file_close(writer);
	struct writer_file *file = malloc(sizeof(*file));

	if (file) {
		*file = (struct writer_file){.writer = writer,
					     .dir = dir,
					     .name = name,
					     .entry = *entry,
					     .lock = PTHREAD_MUTEX_INITIALIZER};
		file->last = job_new(file);
	}
	if (!file || !file->last) {
		free(file);
		free(entry->wire);
		return image_writer_fail(writer, -ENOMEM, "out of memory");
	}
	writer->open = file;
	return status;
}

int image_writer_add(struct image_writer *writer, void *bytes, size_t size, uint64_t offset)
{
	struct writer_file *file = writer->open;
	bool fits = file && offset >= file->data_end && size <= file->entry.wire->size &&
		    offset <= file->entry.wire->size - size;
	struct writer_job *full = fits && file->last->bytes ? file->last : NULL;
	struct writer_job *job = full ? job_new(file) : fits ? file->last : NULL;

	if (!job) {
		free(bytes);
		return fits ? image_writer_fail(writer, -ENOMEM, "out of memory")
			    : image_writer_fail(writer, -EBADMSG,
						"the archive is damaged: it has data out of place");
	}
	job->bytes = bytes;
	job->size = size;
	job->offset = offset;
	file->data_end = offset + size;
	file->last = job;
	return full ? job_submit(writer, full) : 0;
}

int image_writer_drain(struct image_writer *writer)
{
	file_close(writer);
	return load_await(writer, 0, 0);
}
