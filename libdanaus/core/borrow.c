#include "core/borrow.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "core/cache.h"
#include "core/explain.h"
#include "core/host.h"
#include "core/kernel.h"
#include "core/nodes.h"
#include "core/places.h"
#include "core/real.h"
#include "ring/borrow.h"

_Atomic bool dn_settled[DN_SETTLED_FDS];

static bool may_borrow(void)
{
	return dn_host.sees_all_calls && dn_host.mode == DN_MODE_FULL;
}

static void set_settled(int fd, bool value)
{
	/* Relaxed: a descriptor that is not looked at is merely left to the kernel. */
	if ((unsigned)fd < DN_SETTLED_FDS)
		atomic_store_explicit(&dn_settled[fd], value, memory_order_relaxed);
}

void dn_borrowed_forget(int fd)
{
	set_settled(fd, true);
	if (dn_table_is_borrowed(fd))
		dn_table_set_borrowed(fd, NULL);
}

void dn_borrowed_reconsider(int fd)
{
	set_settled(fd, false);
}

/* Where the service publishes nothing, the ring would only stand in for the kernel's cache. */
static bool is_cached(struct dn_found *found)
{
	const struct dn_cache_map *map = dn_node_describe(found) < 0 ? NULL : dn_cache_get();
	struct dn_view_file file;

	return map && dn_view_file(map->view, found->node, &file);
}

static long control(long fd, unsigned command, struct dn_borrowed *borrowed)
{
	long result;

	do
		result = dn_sys(SYS_ioctl, fd, command, borrowed);
	while (result == -EINTR);
	return result;
}

static struct dn_file *borrow(long fd, unsigned command, const struct dn_mount *mount)
{
	struct dn_borrowed borrowed = {0};
	struct statx found;

	if (dn_kernel_identify((int)fd, "", &found) < 0 || !S_ISREG(found.stx_mode) ||
	    found.stx_mnt_id != mount->id || control(fd, command, &borrowed) < 0)
		return NULL;

	struct dn_file *file = dn_file_new();

	if (!file)
		return NULL;
	file->is_borrowed = true;
	file->is_quiet = command == DN_IOC_BORROW_QUIET;
	file->writes_to_skip = file->claimants = 0;
	file->node = borrowed.node;
	file->handle = borrowed.handle;
	file->ino = found.stx_ino;
	file->type = S_IFREG;
	file->flags = (int)dn_sys(SYS_fcntl, fd, F_GETFL);
	file->mount = *mount;
	return file;
}

static bool find_mount(const struct statx *found, struct dn_mount *mount)
{
	uint32_t generation;
	const struct dn_place *place =
		dn_places_find(dn_places_get(&generation), (uint32_t)found->stx_mnt_id);

	if (place && !place->root) {
		dn_places_resolve();
		place = dn_places_find(dn_places_get(&generation), (uint32_t)found->stx_mnt_id);
	}
	if (place)
		*mount = place->mount;
	return place && place->root && dn_places_held(generation);
}

/* Such an open is loud, so the ring is of use only if it is for reading alone. */
static __attribute__((noinline)) void look_at(int fd)
{
	long flags = may_borrow() ? dn_sys(SYS_fcntl, fd, F_GETFL) : -1;
	struct dn_mount mount;
	struct statx found;

	set_settled(fd, true);
	if (flags < 0 || flags & (O_ACCMODE | O_PATH) || dn_kernel_identify(fd, "", &found) < 0 ||
	    !S_ISREG(found.stx_mode) || found.stx_dev_major || !find_mount(&found, &mount))
		return;
	dn_lock();

	bool is_wanted = may_borrow() && !dn_table_is_borrowed(fd);
	struct dn_file *file = is_wanted ? borrow(fd, DN_IOC_BORROW, &mount) : NULL;

	if (file && is_cached(&(struct dn_found){.node = file->node}))
		dn_table_set_borrowed(fd, file);
	if (file)
		dn_file_put(file);
	dn_unlock();
}

void dn_borrowed_settle(int fd)
{
	if (!dn_is_settled(fd) && !dn_table_is_light(fd) && !dn_table_is_borrowed(fd))
		look_at(fd);
}

/* A forked child has its parent's table, but no session yet. */
static __attribute__((noinline)) void attach_or_give_up(void)
{
	uint32_t generation;

	dn_places_get(&generation);
	dn_places_resolve();
	if (!dn_session_is_attached())
		dn_borrowed_give_up();
}

struct dn_file *dn_borrowed_get(int fd)
{
	if (dn_likely(!dn_table_is_borrowed(fd))) {
		if (dn_likely(dn_is_settled(fd)))
			return NULL;
		look_at(fd);
	} else if (dn_unlikely(!dn_session_is_attached())) {
		attach_or_give_up();
	}
	return dn_table_get_borrowed(fd);
}

static long expect_open(dn_node_id node, long thread)
{
	struct dn_question question = {
		.request = {.op = DN_OP_EXPECT_OPEN, .node = node, .mode = (uint32_t)thread}};

	return dn_ask(&question);
}

bool dn_borrow_prepare(dn_node_id node)
{
	return may_borrow() && is_cached(&(struct dn_found){.node = node}) &&
	       expect_open(node, dn_sys(SYS_gettid)) == 0;
}

static void speak_up(long fd)
{
	struct stat status;

	control(fd, DN_IOC_ANNOUNCE, NULL);
	dn_sys(SYS_fstat, fd, &status);
}

struct dn_file *dn_borrow_quietly(long fd, dn_node_id node, const struct dn_mount *mount)
{
	struct dn_file *file = fd < 0 ? NULL : borrow(fd, DN_IOC_BORROW_QUIET, mount);
	struct statx found;

	if (file && file->node == node && fd < DN_TABLE_FDS && may_borrow())
		return file;
	if (file)
		dn_file_put(file);
	/* Or the notice would be left for some other open. */
	expect_open(node, 0);
	if (fd >= 0 && dn_kernel_identify((int)fd, "", &found) == 0 && S_ISREG(found.stx_mode) &&
	    found.stx_mnt_id == mount->id)
		speak_up(fd);
	return NULL;
}

void dn_announce(int fd)
{
	struct dn_file *file = dn_table_get_borrowed(fd);

	if (!file)
		return;
	/* In a vfork child, the number may be another file's by now. */
	if (file->is_quiet && dn_names_inode_of(fd, file)) {
		speak_up(fd);
		if (!dn_host_is_vfork_child())
			file->is_quiet = false;
		dn_explain(DN_REASON_ANNOUNCED, NULL, fd);
	}
	dn_file_put(file);
}

void dn_announce_all(bool only_inheritable)
{
	for (int fd = 0; (fd = dn_table_next_borrowed(fd)) >= 0; fd++)
		if (!only_inheritable || dn_sys(SYS_fcntl, fd, F_GETFD) == 0)
			dn_announce(fd);
}

void dn_announce_taken(int fd)
{
	struct statx found;
	struct statfs about = {0};

	if (fd >= 0 && dn_kernel_identify(fd, "", &found) == 0 && S_ISREG(found.stx_mode) &&
	    dn_sys(SYS_fstatfs, fd, &about) == 0 && about.f_type == FUSE_SUPER_MAGIC)
		speak_up(fd);
}

bool dn_borrowed_hold(int fd, const struct dn_file *file, uint64_t *blocked)
{
	*blocked = dn_signals_block(UINT64_MAX);
	/* Another thread's dup2 takes it out of the table first, and then waits for us. */
	return dn_table_is_borrowed_as(fd, file) ||
	       (dn_own.threaded && !dn_table_is_borrowed(fd) && dn_names_inode_of(fd, file));
}

long dn_borrowed_seek(int fd, const struct dn_file *file, int64_t offset, int whence)
{
	uint64_t blocked;
	long result = dn_borrowed_hold(fd, file, &blocked) ? dn_sys(SYS_lseek, fd, offset, whence)
							   : -EBADF;

	dn_signals_unblock(blocked);
	return result;
}

void dn_borrowed_verify(void)
{
	for (int fd = 0; (fd = dn_table_next_borrowed(fd)) >= 0; fd++) {
		struct dn_file *file = dn_table_get_borrowed(fd);
		struct dn_borrowed borrowed = {0};

		if (!dn_names_inode_of(fd, file)) {
			dn_table_set_borrowed(fd, NULL);
		} else if (control(fd, DN_IOC_BORROW, &borrowed) < 0 ||
			   borrowed.handle != file->handle) {
			speak_up(fd);
			dn_table_set_borrowed(fd, NULL);
		}
		dn_file_put(file);
	}
}

void dn_borrowed_give_up(void)
{
	dn_lock();
	for (int fd = 0; (fd = dn_table_next_borrowed(fd)) >= 0; fd++) {
		dn_announce(fd);
		dn_table_set_borrowed(fd, NULL);
	}
	dn_unlock();
}
