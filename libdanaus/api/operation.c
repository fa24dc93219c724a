#include "api/operation.h"

#include <string.h>

#include "core/cache.h"
#include "core/host.h"
#include "core/shared.h"
#include "core/transfer.h"

static bool is_sync(const struct danaus_request *request)
{
	return request->op == DANAUS_OP_FSYNC || request->op == DANAUS_OP_FDATASYNC;
}

/* O_APPEND and O_DSYNC, as they apply to a write. */
static int write_flags(const struct danaus_request *request, const struct dn_file *file)
{
	return (file->flags & (O_APPEND | O_DSYNC)) |
	       (request->flags & DANAUS_WRITE_APPEND ? O_APPEND : 0) |
	       (request->flags & DANAUS_WRITE_DSYNC ? O_DSYNC : 0);
}

static bool suits_ring(const struct danaus_request *request, const struct dn_file *file)
{
	int access = file->flags & O_ACCMODE;

	if (is_sync(request))
		return true;
	if (file->type != S_IFREG || !request->buffer || !request->size ||
	    request->size > DN_TRANSFER_MAX ||
	    (uint64_t)request->offset > INT64_MAX - request->size)
		return false;
	if (request->op == DANAUS_OP_READ)
		return access != O_WRONLY;
	if (access == O_RDONLY)
		return false;
	if (write_flags(request, file) & O_APPEND)
		return request->size <= DN_PAYLOAD_BYTES && dn_host.file_size_limit == UINT64_MAX;
	return request->offset + request->size <= dn_host.file_size_limit;
}

static void drop_file(struct dn_operation *operation)
{
	if (operation->file)
		dn_file_put(operation->file);
	operation->file = NULL;
}

/* last is the result of its last step. */
static void end(struct dn_operation *operation, long last)
{
	drop_file(operation);
	operation->result = operation->done ? (long)operation->done : last;
	operation->state = DN_OPERATION_ENDED;
}

/* Ends one that has not gone by way of the dispatcher. */
static void end_served(struct dn_operation *operation, long last, enum dn_count kind)
{
	dn_session_count(kind);
	end(operation, last);
	if (operation->trace.node)
		dn_trace_end(&operation->trace, operation->result,
			     kind == DN_COUNT_BY_RING ? DN_SERVED_BY_RING : 0);
}

static long number_of(const struct danaus_request *request)
{
	if (is_sync(request))
		return SYS_fsync;
	return request->op == DANAUS_OP_READ ? SYS_pread64 : SYS_pwrite64;
}

void dn_operation_begin(struct dn_operation *operation, const struct danaus_request *request)
{
	bool complete = false;

	operation->request = *request;
	operation->state = DN_OPERATION_WAITING;
	operation->done = 0;
	operation->file = dn_host.mode == DN_MODE_OFF ? NULL : dn_table_get(request->fd);
	if (operation->file && !suits_ring(request, operation->file))
		drop_file(operation);
	operation->trace.node = 0;
	if (operation->file && dn_unlikely(dn_trace_may_be_wanted()))
		operation->trace = dn_trace_begin(number_of(request), request->fd, NULL);
	if (operation->file && request->op == DANAUS_OP_READ)
		operation->done = dn_cache_read(operation->file->node, request->offset,
						request->buffer, request->size, &complete);
	if (complete)
		end_served(operation, 0, DN_COUNT_READ_HIT);
}

static long call_for_rest(const struct danaus_request *request, size_t done)
{
	struct iovec rest = {dn_pointer((long)request->buffer + (long)done), request->size - done};
	int64_t offset = request->offset + (int64_t)done;
	int flags = (request->flags & DANAUS_WRITE_APPEND ? RWF_APPEND : 0) |
		    (request->flags & DANAUS_WRITE_DSYNC ? RWF_DSYNC : 0);

	if (is_sync(request))
		return dn_api_sys(request->op == DANAUS_OP_FSYNC ? SYS_fsync : SYS_fdatasync,
				  request->fd);
	/* To the calls below, -1 would mean the descriptor's position. */
	if (offset < 0)
		return -EINVAL;
	return dn_api_sys(request->op == DANAUS_OP_READ ? SYS_preadv2 : SYS_pwritev2, request->fd,
			  &rest, 1, offset, 0, flags);
}

void dn_operation_run(struct dn_operation *operation)
{
	long result;

	do
		result = call_for_rest(&operation->request, operation->done);
	while (result == -EINTR);
	if (result > 0)
		operation->done += result;
	end(operation, result);
}

static int post(struct dn_operation *operation, uint32_t chime)
{
	const struct danaus_request *request = &operation->request;
	const struct dn_file *file = operation->file;
	struct dn_request *step = &operation->call.request;

	*step = dn_request_for(file, DN_OP_FSYNC, 0);
	operation->asked = 0;
	if (!is_sync(request)) {
		const char *data = (char *)request->buffer + operation->done;

		operation->asked = dn_min(request->size - operation->done, DN_PAYLOAD_BYTES);
		step->offset = request->offset + operation->done;
		step->shared = dn_shared_locate(data, operation->asked);
		if (request->op == DANAUS_OP_WRITE && !step->shared)
			memcpy(operation->call.payload, data, operation->asked);
	}
	if (request->op == DANAUS_OP_READ) {
		step->op = DN_OP_READ;
		step->size = operation->asked;
	} else if (request->op == DANAUS_OP_WRITE) {
		step->op = DN_OP_WRITE;
		step->flags = write_flags(request, file);
		step->payload_size = (uint32_t)operation->asked;
	}
	return dn_ring_post(&dn_session.client, &operation->call, chime);
}

/* Gives the ring buffer back, and ends the operation. */
static void land(struct dn_operation *operation, long last)
{
	dn_call_end(&operation->call);
	if (last == DN_HAND_OVER)
		dn_operation_run(operation);
	else
		end_served(operation, last, DN_COUNT_BY_RING);
}

bool dn_operation_launch(struct dn_operation *operation, uint32_t chime)
{
	int error = operation->file ? dn_call_try_begin(&operation->call) : -ENOTCONN;

	if (error == -EAGAIN)
		return false;
	operation->state = DN_OPERATION_FLYING;
	if (error)
		dn_operation_run(operation);
	else if ((error = post(operation, chime)))
		land(operation, error);
	return true;
}

void dn_operation_poll(struct dn_operation *operation, uint32_t chime, bool is_pool_gone)
{
	const struct danaus_request *request = &operation->request;
	struct dn_ring_call *call = &operation->call;
	int error = dn_ring_collect(&dn_session.client, call);

	if (error == -EAGAIN && !is_pool_gone)
		return;

	long result = error ? -ENOTCONN : call->reply.result;

	if (result > (long)operation->asked)
		result = -EIO;
	if (result > 0) {
		if (request->op == DANAUS_OP_READ && !call->request.shared)
			memcpy((char *)request->buffer + operation->done, call->payload, result);
		operation->done += result;
		if ((size_t)result == operation->asked && operation->done < request->size &&
		    !post(operation, chime))
			return;
	}
	land(operation, result);
}
