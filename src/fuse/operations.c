/* On a stable mount the kernel may keep names and attributes for as long as it likes, since the
 * file table knows that it has them; on another, not at all. It keeps an absent name only if the
 * file table says so.
 *
 * Permissions are left to the kernel (default_permissions), and on a stable mount so are locks.
 */
#include "fuse/operations.h"

#include <dirent.h>
#include <errno.h>
#include <linux/fuse.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>

#include "fuse/killed.h"
#include "fuse/locks.h"
#include "fuse/observe.h"
#include "fuse/registrar.h"
#include "ring/borrow.h"
#include "service/files/handles.h"

#define KEEP_S 86400.0

/* The kernel sets this bit in the id of a request that it sends again. */
#define RESENT ((uint64_t)1 << 63)

/* No node of the table has this id, as theirs have a generation. */
#define TICKET_DIR_ID 2

/* In the id of a node's second inode. An index in the table is far smaller. */
#define RENEWED ((uint64_t)1 << 31)

/* struct fuse_open_out, as of Linux 6.9. */
struct open_reply {
	uint64_t handle;
	uint32_t flags;
	int32_t backing;
};

#define OPEN_PASSTHROUGH (1U << 7)

/* The request that this thread is serving. */
static _Thread_local struct serving {
	struct dn_call call;
	const struct dn_fuse_mount *mount;
	struct fuse_session *session;
	fuse_req_t request;
	int32_t backing; /* for the reply to an open */
	struct dn_fuse_sighting sighting;
} serving;

static dn_node_id node_of(fuse_ino_t id)
{
	return id == FUSE_ROOT_ID ? serving.mount->described.root : id & ~RENEWED;
}

static bool caller_in_group(struct dn_call *call, uint32_t gid)
{
	gid_t groups[1024];
	int count = fuse_req_getgroups(DN_CONTAINER(call, struct serving, call)->request,
				       DN_COUNT(groups), groups);

	for (int i = 0; i < count && i < (int)DN_COUNT(groups); i++) {
		if (groups[i] == gid)
			return true;
	}
	return false;
}

void dn_fuse_serve(struct dn_fuse_mount *mount, struct fuse_session *session,
		   const struct fuse_buf *message)
{
	const struct fuse_in_header *header = message->mem;
	struct dn_fuse_errand errand;

	serving.mount = mount;
	serving.session = session;
	serving.call = (struct dn_call){.files = mount->files,
					.request = header->unique & ~RESENT,
					.mount = mount->slot,
					.uid = header->uid,
					.gid = header->gid,
					.thread = header->pid,
					.by_first_inode = header->opcode != FUSE_CREATE &&
							  !(header->nodeid & RENEWED),
					.in_group = caller_in_group};
	if (header->opcode == FUSE_WRITE)
		serving.call.kill_setid =
			((const struct fuse_write_in *)(header + 1))->write_flags &
			FUSE_WRITE_KILL_SUIDGID;
	if (header->opcode != FUSE_FORGET && header->opcode != FUSE_BATCH_FORGET &&
	    header->opcode != FUSE_INIT && header->opcode != FUSE_INTERRUPT)
		dn_kernel_count_request(mount->files, header->opcode == FUSE_READ);
	dn_fuse_errand_begin(&errand, &serving.call, fuse_session_fd(session), header);
	dn_fuse_observe_begin(&serving.sighting, header);
	fuse_session_process_buf(session, message);
	dn_fuse_errand_end(&errand);
	dn_call_finish(&serving.call);
	dn_fuse_observe_end(&serving.sighting, &serving.call, node_of(header->nodeid));
}

void dn_fuse_reply_amend(struct iovec *parts, int count)
{
	dn_fuse_observe_reply(&serving.sighting, parts, count);
	if (!serving.backing)
		return;

	/* It ends the reply to a CREATE too. */
	struct open_reply *opened = (struct open_reply *)((char *)parts[count - 1].iov_base +
							  parts[count - 1].iov_len) -
				    1;

	opened->flags |= OPEN_PASSTHROUGH;
	opened->backing = serving.backing;
	serving.backing = 0;
}

static struct dn_call *call_of(fuse_req_t request)
{
	serving.request = request;
	return &serving.call;
}

struct dn_call *dn_fuse_call(fuse_req_t request)
{
	return call_of(request);
}

static struct dn_file_ref file_of(fuse_ino_t id, const struct fuse_file_info *file)
{
	return (struct dn_file_ref){node_of(id), file ? file->fh : 0};
}

/* After a change by a file's second inode. The first is open uncached, but splice(2) fills its
 * pages all the same. This waits for READs of them, and so comes after the file table's locks are
 * free; and we do it ourselves only if the registrar has gone. */
static void first_inode_refresh(fuse_ino_t id)
{
	if ((id & RENEWED) &&
	    !dn_registrar_drop_pages(fuse_session_fd(serving.session), id & ~RENEWED))
		fuse_lowlevel_notify_inval_inode(serving.session, id & ~RENEWED, 0, 0);
}

static double keep_s(void)
{
	return serving.mount->described.stable ? KEEP_S : 0;
}

static struct stat stat_of(const struct dn_attr *attr)
{
	return (struct stat){.st_ino = attr->ino,
			     .st_mode = attr->mode,
			     .st_nlink = attr->nlink,
			     .st_uid = attr->uid,
			     .st_gid = attr->gid,
			     .st_rdev = attr->rdev,
			     .st_size = (off_t)attr->size,
			     .st_blksize = DN_BLOCK_BYTES,
			     .st_blocks = (blkcnt_t)attr->blocks,
			     .st_atim = attr->atime,
			     .st_mtim = attr->mtime,
			     .st_ctim = attr->ctime};
}

static struct fuse_entry_param entry_of(const struct dn_node_info *info, double name_s,
					double attr_s)
{
	bool renewed = info->flags & DN_NODE_RENEWED;

	return (struct fuse_entry_param){.ino = dn_fuse_node_id(serving.mount, info->id) |
						(renewed ? RENEWED : 0),
					 .attr = stat_of(&info->attr),
					 .attr_timeout = renewed ? 0 : attr_s,
					 .entry_timeout = name_s};
}

static void reply_status(fuse_req_t request, int64_t status)
{
	fuse_reply_err(request, (int)-status);
}

/* A reply fails if its caller was interrupted; the kernel then has not got what it carried. */
static void reply_entry(fuse_req_t request, int status, const struct dn_node_info *info,
			double name_s, double attr_s)
{
	if (status) {
		reply_status(request, status);
		return;
	}

	struct fuse_entry_param entry = entry_of(info, name_s, attr_s);

	if (fuse_reply_entry(request, &entry))
		dn_kernel_forget(&serving.call, info->id, 1);
}

static void reply_attr(fuse_req_t request, int status, const struct dn_attr *attr, double attr_s)
{
	if (status) {
		reply_status(request, status);
		return;
	}

	struct stat converted = stat_of(attr);

	fuse_reply_attr(request, &converted, attr_s);
}

static void reply_bytes(fuse_req_t request, ssize_t result, const void *bytes)
{
	if (result < 0)
		reply_status(request, result);
	else
		fuse_reply_buf(request, bytes, result);
}

/* Anybody may create in it, which is how a ticket is redeemed; nobody may list it. */
static const struct dn_node_info ticket_dir = {
	.id = TICKET_DIR_ID, .attr = {.ino = UINT64_MAX, .mode = S_IFDIR | 0333, .nlink = 2}};

static void on_init(void *data, struct fuse_conn_info *connection)
{
	const struct dn_fuse_mount *mount = data;

	/* The kernel clears set-id bits and truncates by requests of their own. */
	connection->want =
		FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_IOCTL_DIR | FUSE_CAP_POSIX_ACL |
		FUSE_CAP_DONT_MASK |
		(mount->described.stable ? FUSE_CAP_CACHE_SYMLINKS : FUSE_CAP_AUTO_INVAL_DATA);
	if (!mount->described.stable)
		connection->want |= FUSE_CAP_POSIX_LOCKS | FUSE_CAP_FLOCK_LOCKS;
	connection->want &= connection->capable;
	connection->max_write = DN_PAYLOAD_BYTES;
	connection->max_background = 64;
	connection->congestion_threshold = 48;
}

static void name_look_up(fuse_req_t request, dn_node_id dir, const char *name)
{
	struct dn_node_info info = {0};
	int status = dn_call_lookup(call_of(request), dir, name, &info);

	if (status == -ENOENT && info.flags & DN_NODE_STAYS_ABSENT)
		fuse_reply_entry(request,
				 &(struct fuse_entry_param){.entry_timeout = DN_ABSENCE_S});
	else
		reply_entry(request, status, &info, keep_s(), keep_s());
}

static void on_lookup(fuse_req_t request, fuse_ino_t dir, const char *name)
{
	struct dn_node_info info;

	if (dir == FUSE_ROOT_ID && !strcmp(name, DN_TICKET_DIR))
		reply_entry(request, 0, &ticket_dir, KEEP_S, KEEP_S);
	else if (dir == TICKET_DIR_ID)
		reply_entry(request, dn_kernel_ticket_lookup(call_of(request), name, &info), &info,
			    0, 0);
	else
		name_look_up(request, node_of(dir), name);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups)
{
	dn_kernel_forget(call_of(request), node_of(id), lookups);
	fuse_reply_none(request);
}

static void on_forget_multi(fuse_req_t request, size_t count, struct fuse_forget_data *forgets)
{
	for (size_t i = 0; i < count; i++)
		dn_kernel_forget(call_of(request), node_of(forgets[i].ino), forgets[i].nlookup);
	fuse_reply_none(request);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
	struct dn_node_info info = ticket_dir;
	int status =
		id == TICKET_DIR_ID ? 0 : dn_call_getattr(call_of(request), node_of(id), 0, &info);

	(void)file;
	reply_attr(request, status, &info.attr, info.flags & DN_NODE_RENEWED ? 0 : keep_s());
}

static uint32_t fields_of(int to_set)
{
	static const struct {
		int theirs;
		uint32_t ours;
	} fields[] = {
		{FUSE_SET_ATTR_MODE, DN_SET_MODE},
		{FUSE_SET_ATTR_UID, DN_SET_UID},
		{FUSE_SET_ATTR_GID, DN_SET_GID},
		{FUSE_SET_ATTR_SIZE, DN_SET_SIZE},
		{FUSE_SET_ATTR_ATIME, DN_SET_ATIME},
		{FUSE_SET_ATTR_MTIME, DN_SET_MTIME},
		{FUSE_SET_ATTR_ATIME_NOW, DN_SET_ATIME_NOW},
		{FUSE_SET_ATTR_MTIME_NOW, DN_SET_MTIME_NOW},
	};
	uint32_t ours = 0;

	for (size_t i = 0; i < DN_COUNT(fields); i++)
		ours |= to_set & fields[i].theirs ? fields[i].ours : 0;
	return ours;
}

/* Older kernels apply the attributes of this reply, and of a link's, even over an invalidation that
 * overtook it; so those may not be kept. */
static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int to_set,
		       struct fuse_file_info *file)
{
	struct dn_attr attr = {.size = wanted->st_size,
			       .mode = wanted->st_mode,
			       .uid = wanted->st_uid,
			       .gid = wanted->st_gid,
			       .atime = wanted->st_atim,
			       .mtime = wanted->st_mtim};
	struct dn_node_info info;
	struct dn_call *call = call_of(request);
	/* The handle gives no rights here: O_TRUNC truncates through one that only reads. */
	int status =
		file && to_set & FUSE_SET_ATTR_SIZE ? dn_handle_report_loss(call, file->fh) : 0;

	if (!status)
		status = dn_call_setattr(call, file_of(id, NULL), &attr, fields_of(to_set), &info);
	if (to_set & FUSE_SET_ATTR_SIZE)
		first_inode_refresh(id);
	reply_attr(request, status, &info.attr, 0);
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
	char target[PATH_MAX];

	reply_bytes(request,
		    dn_call_readlink(call_of(request), node_of(id), target, sizeof(target) - 1),
		    target);
}

static void make(fuse_req_t request, fuse_ino_t dir, const char *name, struct dn_new_file file)
{
	struct dn_node_info info;
	int status = dn_call_make(call_of(request), node_of(dir), name, &file,
				  fuse_req_ctx(request)->umask, &info);

	reply_entry(request, status, &info, keep_s(), keep_s());
}

static void on_mknod(fuse_req_t request, fuse_ino_t dir, const char *name, mode_t mode, dev_t rdev)
{
	make(request, dir, name, (struct dn_new_file){.mode = mode, .rdev = rdev});
}

static void on_mkdir(fuse_req_t request, fuse_ino_t dir, const char *name, mode_t mode)
{
	make(request, dir, name, (struct dn_new_file){.mode = S_IFDIR | mode});
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t dir, const char *name)
{
	make(request, dir, name, (struct dn_new_file){.mode = S_IFLNK, .target = target});
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t dir, const char *name)
{
	struct dn_node_info info;

	reply_entry(request, dn_call_link(call_of(request), node_of(id), node_of(dir), name, &info),
		    &info, keep_s(), 0);
}

static void on_unlink(fuse_req_t request, fuse_ino_t dir, const char *name)
{
	reply_status(request, dn_call_remove(call_of(request), node_of(dir), name, false));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t dir, const char *name)
{
	reply_status(request, dn_call_remove(call_of(request), node_of(dir), name, true));
}

static void on_rename(fuse_req_t request, fuse_ino_t from_dir, const char *from, fuse_ino_t to_dir,
		      const char *to, unsigned flags)
{
	reply_status(request, dn_call_rename(call_of(request), node_of(from_dir), from,
					     node_of(to_dir), to, flags));
}

static void describe(struct fuse_file_info *file, const struct dn_opened *opened)
{
	serving.backing = opened->backing;
	file->fh = opened->handle;
	file->keep_cache = opened->keep_pages;
	file->direct_io =
		opened->uncached || (opened->better_uncached && serving.mount->maps_uncached);
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
	struct dn_opened opened;
	int status = id == TICKET_DIR_ID
			     ? -EACCES
			     : dn_call_open(call_of(request), node_of(id), file->flags, &opened);

	if (status) {
		reply_status(request, status);
		return;
	}
	describe(file, &opened);
	if (fuse_reply_open(request, file))
		dn_call_close(&serving.call, opened.handle);
}

static void on_create(fuse_req_t request, fuse_ino_t dir, const char *name, mode_t mode,
		      struct fuse_file_info *file)
{
	struct dn_call *call = call_of(request);
	struct dn_opened opened;
	bool ticket = dir == TICKET_DIR_ID;
	int status = ticket ? dn_kernel_ticket_open(call, name, file->flags, &opened)
			    : dn_call_create(call, node_of(dir), name, file->flags, mode,
					     fuse_req_ctx(request)->umask, &opened);

	if (status) {
		reply_status(request, status);
		return;
	}

	/* The kernel may have a ticket's inode already; see on_setattr(). */
	double keep = ticket ? 0 : keep_s();
	struct fuse_entry_param entry = entry_of(&opened.info, keep, keep);

	describe(file, &opened);
	if (fuse_reply_create(request, &entry, file)) {
		dn_call_close(call, opened.handle);
		dn_kernel_forget(call, opened.info.id, 1);
	}
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
	(void)id;
	reply_status(request, dn_call_close(call_of(request), file->fh));
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
		    struct fuse_file_info *file)
{
	char *data = malloc(size + 1);

	reply_bytes(request,
		    data ? dn_call_read(call_of(request), file_of(id, file), data, size, offset)
			 : -ENOMEM,
		    data);
	free(data);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
		     struct fuse_file_info *file)
{
	uint64_t at = offset;
	ssize_t result = dn_call_write(call_of(request), file->fh, data, size, &at,
				       file->writepage ? 0 : file->flags);

	first_inode_refresh(id);
	if (result < 0)
		reply_status(request, result);
	else
		fuse_reply_write(request, result);
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *file)
{
	(void)data_only;
	reply_status(request, dn_call_fsync(call_of(request), file_of(id, file)));
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t size,
			 struct fuse_file_info *file)
{
	int status = dn_call_fallocate(call_of(request), file->fh, mode, offset, size);

	first_inode_refresh(id);
	reply_status(request, status);
}

static void on_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
		     struct fuse_file_info *file)
{
	int64_t result = dn_call_seek(call_of(request), file_of(id, file), offset, whence);

	if (result < 0)
		reply_status(request, result);
	else
		fuse_reply_lseek(request, result);
}

static void on_ioctl(fuse_req_t request, fuse_ino_t id, int command, void *argument,
		     struct fuse_file_info *file, unsigned flags, const void *in, size_t in_size,
		     size_t out_size)
{
	struct dn_borrowed borrowed = {.handle = file->fh};
	unsigned which = command;
	int status = -ENOTTY;

	(void)id, (void)argument, (void)flags, (void)in, (void)in_size;
	if (which == DN_IOC_ANNOUNCE)
		status = dn_kernel_announce(call_of(request), file->fh);
	else if (which == DN_IOC_BORROW || which == DN_IOC_BORROW_QUIET)
		status = dn_kernel_lend(call_of(request), file->fh, which == DN_IOC_BORROW_QUIET,
					&borrowed.node);
	if (status)
		reply_status(request, status);
	else
		fuse_reply_ioctl(request, 0, &borrowed, dn_min(out_size, sizeof(borrowed)));
}

/* Returns the bytes used in to, which has room for size. */
static size_t entries_convert(fuse_req_t request, const char *from, size_t from_size, char *to,
			      size_t size)
{
	size_t used = 0;

	for (size_t at = 0; at < from_size;) {
		const struct dn_dirent *entry = (const void *)(from + at);
		struct stat attr = {.st_ino = entry->ino, .st_mode = DTTOIF(entry->type)};
		size_t needed = fuse_add_direntry(request, to + used, size - used, entry->name,
						  &attr, (off_t)entry->offset);

		if (needed > size - used)
			break;
		used += needed;
		at += entry->size;
	}
	return used;
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
		       struct fuse_file_info *file)
{
	char *ours = malloc(2 * size), *theirs = ours ? ours + size : NULL;
	ssize_t result =
		ours ? dn_call_readdir(call_of(request), file_of(id, file), offset, ours, size)
		     : -ENOMEM;

	if (result > 0)
		result = (ssize_t)entries_convert(request, ours, result, theirs, size);
	reply_bytes(request, result, theirs);
	free(ours);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
	struct dn_usage usage;
	int status = dn_call_statfs(call_of(request), node_of(FUSE_ROOT_ID), &usage);

	if (id == FUSE_ROOT_ID)
		dn_kernel_admit(&serving.call);
	if (status)
		reply_status(request, status);
	else
		fuse_reply_statfs(request, &(struct statvfs){.f_bsize = usage.block_bytes,
							     .f_frsize = usage.block_bytes,
							     .f_blocks = usage.blocks,
							     .f_bfree = usage.blocks_free,
							     .f_bavail = usage.blocks_available,
							     .f_files = usage.files,
							     .f_ffree = usage.files_free,
							     .f_namemax = NAME_MAX});
}

static void reply_xattr(fuse_req_t request, ssize_t result, const char *bytes, size_t size)
{
	if (result >= 0 && !size)
		fuse_reply_xattr(request, result);
	else
		reply_bytes(request, result, bytes);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
	char value[XATTR_SIZE_MAX];

	reply_xattr(request,
		    id == TICKET_DIR_ID
			    ? -ENODATA
			    : dn_call_getxattr(call_of(request), node_of(id), name, value, size),
		    value, size);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t size)
{
	char names[XATTR_LIST_MAX];

	reply_xattr(request, dn_call_listxattr(call_of(request), node_of(id), names, size), names,
		    size);
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
			size_t size, int flags)
{
	reply_status(request,
		     dn_call_setxattr(call_of(request), node_of(id), name, value, size, flags));
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
	reply_status(request, dn_call_setxattr(call_of(request), node_of(id), name, NULL, 0, 0));
}

const struct fuse_lowlevel_ops dn_fuse_operations = {
	.init = on_init,
	.lookup = on_lookup,
	.forget = on_forget,
	.forget_multi = on_forget_multi,
	.getattr = on_getattr,
	.setattr = on_setattr,
	.readlink = on_readlink,
	.mknod = on_mknod,
	.mkdir = on_mkdir,
	.symlink = on_symlink,
	.link = on_link,
	.unlink = on_unlink,
	.rmdir = on_rmdir,
	.rename = on_rename,
	.open = on_open,
	.create = on_create,
	.flush = dn_fuse_flush,
	.release = on_release,
	.getlk = dn_fuse_getlk,
	.setlk = dn_fuse_setlk,
	.flock = dn_fuse_flock,
	.read = on_read,
	.write = on_write,
	.fsync = on_fsync,
	.fallocate = on_fallocate,
	.lseek = on_lseek,
	.ioctl = on_ioctl,
	.opendir = on_open,
	.readdir = on_readdir,
	.fsyncdir = on_fsync,
	.releasedir = on_release,
	.statfs = on_statfs,
	.getxattr = on_getxattr,
	.listxattr = on_listxattr,
	.setxattr = on_setxattr,
	.removexattr = on_removexattr,
};
