#include "preload/hook_plan.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/util.h"
#include "ring/sys.h"
#include "runtime/socket.h"

static int write_exactly(int fd, uint64_t offset, const void *bytes, size_t size)
{
	struct rlimit limit = {0};

	/* The limit binds memory files too, and passing it would kill the program. */
	if (dn_sys(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) < 0 ||
	    offset + size > limit.rlim_cur)
		return -EFBIG;

	long written = dn_sys(SYS_pwrite64, fd, bytes, size, offset);

	if (written < 0)
		return (int)written;
	return written == (long)size ? 0 : -EFAULT;
}

void dn_draft_write(struct dn_draft *draft, uint64_t offset, const void *bytes, size_t size)
{
	if (draft->status == 0 && offset + size > DN_IMAGE_BYTES_MAX)
		draft->status = -EFBIG;
	if (draft->status == 0)
		draft->status =
			write_exactly(draft->fd, sizeof(draft->image) + offset, bytes, size);
	draft->image.body_bytes = dn_max(draft->image.body_bytes, offset + size);
}

static int ask(int socket, const struct dn_plan_key *key, int image)
{
	struct dn_attach_request request = {.version = DN_PROTOCOL_VERSION, .kind = DN_ATTACH_PLAN};
	struct dn_attach_reply reply = {0};
	size_t count = 1;
	int plan = -1;

	memcpy(request.plan.key, key, sizeof(*key));

	long result = dn_socket_send(socket, &request, sizeof(request), &image, image >= 0);

	if (result == 0)
		result = dn_socket_receive(socket, &reply, sizeof(reply), &plan, &count);
	if (result <= 0)
		return result ? (int)result : -ECONNRESET;
	if (plan >= 0)
		return plan;
	return reply.status < 0 ? reply.status : -EPROTO;
}

int dn_plan_fetch(int socket, const struct dn_plan_key *key,
		  void (*describe)(struct dn_draft *draft, void *context), void *context)
{
	struct dn_draft draft = {.image.key = *key};
	int result = ask(socket, key, -1);

	if (result != -ENOENT)
		return result;
	draft.fd = (int)dn_sys(SYS_memfd_create, "danaus-image", MFD_CLOEXEC);
	if (draft.fd < 0)
		return draft.fd;
	describe(&draft, context);
	result = draft.status;
	if (result == 0)
		result = write_exactly(draft.fd, 0, &draft.image, sizeof(draft.image));
	if (result == 0)
		result = ask(socket, key, draft.fd);
	dn_sys(SYS_close, draft.fd);
	return result;
}
