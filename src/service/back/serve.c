/* Translates ring requests into calls on the file table.
 *
 * The request is already a private copy. Names, attributes and attribute values are copied out of
 * the payload once, and checked there; only file data and results stay in shared memory.
 */
#include <errno.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>

#include "common/account.h"
#include "common/clock.h"
#include "common/pulse.h"
#include "service/back/observe.h"
#include "service/files/locks.h"

struct serving {
	struct dn_call call;
	const struct dn_request *request;
	void *payload;
	struct dn_reply reply;
	const char *names[2]; /* as many as the operation takes */
	const char *rest;     /* the copied payload after them */
	size_t rest_size;
};

static struct dn_file_ref file_of(const struct serving *s)
{
	return (struct dn_file_ref){s->request->node, s->request->handle};
}

static size_t room(const struct serving *s)
{
	return dn_min(s->request->size, DN_PAYLOAD_BYTES);
}

static int64_t opened_reply(struct serving *s, int status, const struct dn_opened *opened)
{
	s->reply.handle = opened->handle;
	s->reply.info = opened->info;
	return status;
}

static int64_t serve_open(struct serving *s)
{
	struct dn_opened opened = {0};

	return opened_reply(s, dn_call_open(&s->call, s->request->node, s->request->flags, &opened),
			    &opened);
}

static int64_t serve_create(struct serving *s)
{
	const struct dn_request *r = s->request;
	struct dn_opened opened = {0};

	return opened_reply(s,
			    dn_call_create(&s->call, r->node, s->names[0], r->flags, r->mode,
					   r->umask, &opened),
			    &opened);
}

static int64_t serve_make(struct serving *s)
{
	const struct dn_request *r = s->request;
	struct dn_new_file file = {.mode = r->mode, .rdev = r->offset};

	if (S_ISLNK(r->mode) && !memchr(s->rest, '\0', s->rest_size))
		return -EINVAL;
	if (S_ISLNK(r->mode))
		file.target = s->rest;
	return dn_call_make(&s->call, r->node, s->names[0], &file, r->umask, &s->reply.info);
}

static int64_t serve_setattr(struct serving *s)
{
	struct dn_attr attr;

	if (s->rest_size != sizeof(attr))
		return -EINVAL;
	memcpy(&attr, s->rest, sizeof(attr));
	return dn_call_setattr(&s->call, file_of(s), &attr, s->request->flags, &s->reply.info);
}

static int64_t serve_lock(struct serving *s)
{
	const struct dn_request *r = s->request;
	struct dn_file_lock lock;

	if (s->rest_size != sizeof(lock))
		return -EINVAL;
	memcpy(&lock, s->rest, sizeof(lock));
	if (r->op == DN_OP_LOCK)
		return dn_call_lock(&s->call, file_of(s), &lock, r->flags, r->offset);

	int status = dn_call_test_lock(&s->call, r->handle, 0, &lock);

	memcpy(s->payload, &lock, sizeof(lock));
	return status ? status : (int64_t)sizeof(lock);
}

static int64_t serve_write(struct serving *s)
{
	const struct dn_request *r = s->request;

	s->reply.offset = r->offset;
	return dn_call_write(&s->call, r->handle, s->payload, r->payload_size, &s->reply.offset,
			     r->flags);
}

static int64_t serve_plain(struct serving *s)
{
	const struct dn_request *r = s->request;
	struct dn_call *call = &s->call;

	switch (r->op) {
	case DN_OP_WRITE:
		return serve_write(s);
	case DN_OP_READ:
		return dn_call_read(call, file_of(s), s->payload, room(s), r->offset);
	case DN_OP_MOUNTS:
		return dn_call_mounts(call, s->payload, DN_PAYLOAD_BYTES);
	case DN_OP_GETATTR:
		return dn_call_getattr(call, r->node, r->offset, &s->reply.info);
	case DN_OP_READLINK:
		return dn_call_readlink(call, r->node, s->payload, PATH_MAX);
	case DN_OP_READDIR:
		return dn_call_readdir(call, file_of(s), r->offset, s->payload, room(s));
	case DN_OP_OPEN:
		return serve_open(s);
	case DN_OP_DUP:
		return dn_call_dup(call, file_of(s), &s->reply.handle);
	case DN_OP_CLOSE:
		return dn_call_close(call, r->handle);
	case DN_OP_UNPIN:
		dn_call_unpin(call);
		return 0;
	case DN_OP_FALLOCATE:
		return dn_call_fallocate(call, r->handle, (int)r->mode, r->offset, r->size);
	case DN_OP_SEEK:
		return dn_call_seek(call, file_of(s), r->offset, (int)r->mode);
	case DN_OP_FSYNC:
		return dn_call_fsync(call, file_of(s));
	case DN_OP_SYNCFS:
		return dn_call_syncfs(call, r->node);
	case DN_OP_STATFS:
		return dn_call_statfs(call, r->node, s->payload);
	case DN_OP_LISTXATTR:
		return dn_call_listxattr(call, r->node, s->payload, room(s));
	case DN_OP_PATH:
		return dn_call_path(call, r->node, s->payload, PATH_MAX);
	case DN_OP_EXPECT_OPEN:
		return dn_call_expect_open(call, r->node, r->mode);
	case DN_OP_WATCH:
		return dn_call_watch(call, r->node, r->flags);
	case DN_OP_TICKET:
		return dn_call_ticket(call, file_of(s), s->payload, PATH_MAX);
	default:
		return -ENOSYS;
	}
}

static int64_t serve_copied(struct serving *s)
{
	const struct dn_request *r = s->request;
	struct dn_call *call = &s->call;
	const char *name = s->names[0];

	switch (r->op) {
	case DN_OP_LOOKUP:
		return dn_call_lookup(call, r->node, name, &s->reply.info);
	case DN_OP_SETATTR:
		return serve_setattr(s);
	case DN_OP_LOCK:
	case DN_OP_TEST_LOCK:
		return serve_lock(s);
	case DN_OP_CREATE:
		return serve_create(s);
	case DN_OP_MAKE:
		return serve_make(s);
	case DN_OP_LINK:
		return dn_call_link(call, r->other, r->node, name, &s->reply.info);
	case DN_OP_UNLINK:
	case DN_OP_RMDIR:
		return dn_call_remove(call, r->node, name, r->op == DN_OP_RMDIR);
	case DN_OP_RENAME:
		return dn_call_rename(call, r->node, name, r->other, s->names[1], r->flags);
	case DN_OP_GETXATTR:
		return dn_call_getxattr(call, r->node, name, s->payload, room(s));
	case DN_OP_SETXATTR:
		return s->rest_size > XATTR_SIZE_MAX
			       ? -E2BIG
			       : dn_call_setxattr(call, r->node, name, s->rest, s->rest_size,
						  (int)r->flags);
	case DN_OP_REMOVEXATTR:
		return dn_call_setxattr(call, r->node, name, NULL, 0, 0);
	case DN_OP_TRACE:
		return dn_back_trace(call, name);
	default:
		return -ENOSYS;
	}
}

/* How many names begin the payload; -1 if it is not to be copied. */
static int names_in(uint16_t op)
{
	switch (op) {
	case DN_OP_SETATTR:
	case DN_OP_LOCK:
	case DN_OP_TEST_LOCK:
		return 0;
	case DN_OP_LOOKUP:
	case DN_OP_CREATE:
	case DN_OP_MAKE:
	case DN_OP_LINK:
	case DN_OP_UNLINK:
	case DN_OP_RMDIR:
	case DN_OP_GETXATTR:
	case DN_OP_SETXATTR:
	case DN_OP_REMOVEXATTR:
	case DN_OP_TRACE:
		return 1;
	case DN_OP_RENAME:
		return 2;
	default:
		return -1;
	}
}

static __attribute__((noinline)) int64_t copy_and_serve(struct serving *s, int name_count)
{
	char copy[PATH_MAX + XATTR_SIZE_MAX];
	int64_t result = 0;

	if (s->request->payload_size > sizeof(copy))
		return -E2BIG;
	s->rest_size = s->request->payload_size;
	s->rest = memcpy(copy, s->payload, s->rest_size);
	for (int i = 0; i < name_count && !result; i++) {
		size_t size = strnlen(s->rest, s->rest_size) + 1;

		if (size > s->rest_size)
			result = -EINVAL;
		s->names[i] = s->rest;
		s->rest += size;
		s->rest_size -= size;
	}
	if (!result)
		result = serve_copied(s);
	s->names[0] = s->names[1] = s->rest = NULL;
	return result;
}

void dn_member_serve(void *context, const struct dn_ring_job *job)
{
	const struct dn_member *member = context;
	struct serving s = {.call = {.files = member->config->files,
				     .request = job->id,
				     .identity = member->identity,
				     .session = job->session,
				     .asked = job->request},
			    .request = &job->request,
			    .payload = job->payload};
	int name_count = names_in(job->request.op);
	uint64_t began_ns = dn_monotonic_ns();

	dn_pulse_call_begin(DN_PULSE_RING);
	dn_account_switch(DN_ACCOUNT_POOL);
	if (job->request.payload_size > DN_PAYLOAD_BYTES)
		s.reply.result = -EINVAL;
	else
		s.reply.result = name_count < 0 ? serve_plain(&s) : copy_and_serve(&s, name_count);
	dn_account_pay();
	dn_ring_reply(job, &s.reply);
	dn_back_observe(&job->request, s.reply.result, began_ns);
	dn_call_finish(&s.call);
	dn_pulse_call_end();
}
