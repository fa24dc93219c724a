#include "fuse/observe.h"

#include <errno.h>
#include <limits.h>

#include "common/clock.h"
#include "common/util.h"
#include "service/insight/callers.h"

#define NAME_AFTER(size) (sizeof(struct fuse_in_header) + (size))

struct kind {
	const char *name; /* NULL for one that no program waits for */
	enum dn_act act;
	size_t name_at; /* in the request; 0 unless it names an entry of its node */
};

static const struct kind kinds[] = {
	[FUSE_LOOKUP] = {"lookup", DN_ACT_LOOKUP, NAME_AFTER(0)},
	[FUSE_GETATTR] = {"getattr", DN_ACT_GETATTR, 0},
	[FUSE_SETATTR] = {"setattr", DN_ACT_SETATTR, 0},
	[FUSE_READLINK] = {"readlink", DN_ACT_READLINK, 0},
	[FUSE_SYMLINK] = {"symlink", DN_ACT_MAKE, NAME_AFTER(0)},
	[FUSE_MKNOD] = {"mknod", DN_ACT_MAKE, NAME_AFTER(sizeof(struct fuse_mknod_in))},
	[FUSE_MKDIR] = {"mkdir", DN_ACT_MAKE, NAME_AFTER(sizeof(struct fuse_mkdir_in))},
	[FUSE_UNLINK] = {"unlink", DN_ACT_UNLINK, NAME_AFTER(0)},
	[FUSE_RMDIR] = {"rmdir", DN_ACT_RMDIR, NAME_AFTER(0)},
	[FUSE_RENAME] = {"rename", DN_ACT_RENAME, NAME_AFTER(sizeof(struct fuse_rename_in))},
	[FUSE_RENAME2] = {"rename", DN_ACT_RENAME, NAME_AFTER(sizeof(struct fuse_rename2_in))},
	[FUSE_LINK] = {"link", DN_ACT_LINK, NAME_AFTER(sizeof(struct fuse_link_in))},
	[FUSE_CREATE] = {"create", DN_ACT_CREATE, NAME_AFTER(sizeof(struct fuse_create_in))},
	[FUSE_OPEN] = {"open", DN_ACT_OPEN, 0},
	[FUSE_OPENDIR] = {"opendir", DN_ACT_OPEN, 0},
	[FUSE_READ] = {"read", DN_ACT_READ, 0},
	[FUSE_WRITE] = {"write", DN_ACT_WRITE, 0},
	[FUSE_READDIR] = {"readdir", DN_ACT_READDIR, 0},
	[FUSE_STATFS] = {"statfs", DN_ACT_STATFS, 0},
	[FUSE_FLUSH] = {"flush", DN_ACT_CLOSE, 0},
	[FUSE_RELEASE] = {"release", DN_ACT_CLOSE, 0},
	[FUSE_RELEASEDIR] = {"releasedir", DN_ACT_CLOSE, 0},
	[FUSE_FSYNC] = {"fsync", DN_ACT_FSYNC, 0},
	[FUSE_FSYNCDIR] = {"fsyncdir", DN_ACT_FSYNC, 0},
	[FUSE_FALLOCATE] = {"fallocate", DN_ACT_FALLOCATE, 0},
	[FUSE_GETXATTR] = {"getxattr", DN_ACT_GETXATTR, 0},
	[FUSE_LISTXATTR] = {"listxattr", DN_ACT_GETXATTR, 0},
	[FUSE_SETXATTR] = {"setxattr", DN_ACT_SETXATTR, 0},
	[FUSE_REMOVEXATTR] = {"removexattr", DN_ACT_SETXATTR, 0},
	[FUSE_GETLK] = {"getlk", DN_ACT_LOCK, 0},
	[FUSE_SETLK] = {"setlk", DN_ACT_LOCK, 0},
	[FUSE_SETLKW] = {"setlkw", DN_ACT_LOCK, 0},
	[FUSE_LSEEK] = {"lseek", DN_ACT_OTHER, 0},
	[FUSE_IOCTL] = {"ioctl", DN_ACT_OTHER, 0},
};

void dn_fuse_observe_begin(struct dn_fuse_sighting *sighting, const struct fuse_in_header *request)
{
	bool is_known = request->opcode < DN_COUNT(kinds) && kinds[request->opcode].name;

	sighting->request = is_known ? request : NULL;
	sighting->result = 0;
	sighting->is_traced = is_known && dn_tracer_listens();
	if (sighting->is_traced)
		sighting->process = dn_tracer_identify((int32_t)request->pid);
	sighting->began_ns = dn_monotonic_ns();
}

void dn_fuse_observe_reply(struct dn_fuse_sighting *sighting, const struct iovec *parts, int count)
{
	const struct fuse_out_header *reply = parts[0].iov_base;

	if (!sighting->request || reply->unique != sighting->request->unique)
		return;
	if (reply->error || count < 2)
		sighting->result = reply->error;
	else if (sighting->request->opcode == FUSE_READ)
		sighting->result = (int64_t)parts[1].iov_len;
	else if (sighting->request->opcode == FUSE_WRITE)
		sighting->result = ((const struct fuse_write_out *)parts[1].iov_base)->size;
	else if (sighting->request->opcode == FUSE_LOOKUP) /* an absence that the kernel may keep */
		sighting->result =
			((const struct fuse_entry_out *)parts[1].iov_base)->nodeid ? 0 : -ENOENT;
}

static __attribute__((noinline)) void trace(const struct dn_fuse_sighting *sighting,
					    const struct dn_call *call, dn_node_id node,
					    uint64_t took_ns)
{
	const struct kind *kind = &kinds[sighting->request->opcode];
	char dir[PATH_MAX];

	dn_tracer_send(&(struct dn_traced){
		.process = sighting->process,
		.account = dn_account_of_slot(call->mount),
		.via = DN_VIA_FUSE,
		.operation = kind->name,
		.result = sighting->result,
		.took_ns = (int64_t)took_ns,
		.dir = dn_files_name(call->files, node, dir, sizeof(dir)) ? dir : "",
		.name = kind->name_at ? (const char *)sighting->request + kind->name_at : "",
	});
}

void dn_fuse_observe_end(struct dn_fuse_sighting *sighting, const struct dn_call *call,
			 dn_node_id node)
{
	const struct fuse_in_header *request = sighting->request;

	if (!request)
		return;

	uint64_t took_ns = dn_monotonic_ns() - sighting->began_ns;
	dn_account account = dn_account_of_slot(call->mount);

	dn_tally_request(account, DN_VIA_FUSE, kinds[request->opcode].act, sighting->result,
			 took_ns);
	if (request->pid)
		dn_callers_count(request->pid, account);
	if (sighting->is_traced)
		trace(sighting, call, node, took_ns);
	sighting->request = NULL;
}
