#include "core/real.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "core/borrow.h"
#include "core/explain.h"
#include "core/kernel.h"
#include "core/own.h"
#include "core/places.h"
#include "core/private.h"
#include "core/scratch.h"
#include "core/session.h"
#include "core/table.h"

/* A filter of the inodes that were ever locked. A false match only costs speed. */
static _Atomic uint64_t locked[512];
static _Atomic bool has_locked;

static long ask_path(enum dn_op op, dn_node_id node, dn_handle_id handle, char *path)
{
	struct dn_question question = {.request = {.op = op, .node = node, .handle = handle},
				       .answer = path,
				       .answer_size = PATH_MAX};
	long length = dn_ask(&question);

	if (length == -ENOTCONN && dn_session_is_refused())
		length = dn_session_rescue(&question.request, path);
	if (length >= PATH_MAX)
		return -ENAMETOOLONG;
	if (length >= 0)
		path[length] = 0;
	return length;
}

bool dn_names_inode_of(int fd, const struct dn_file *file)
{
	struct statx found;

	return dn_kernel_identify(fd, "", &found) == 0 && found.stx_ino == file->ino &&
	       found.stx_dev_major == file->mount.dev_major &&
	       found.stx_dev_minor == file->mount.dev_minor;
}

/* Opens the path, and makes sure that it led to the file. */
static long open_checked(const struct dn_file *file, const char *path, int extra_flags)
{
	/* The name might be a FIFO's or a terminal's by now. */
	int flags = file->flags | extra_flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
	long fd = dn_sys(SYS_openat, AT_FDCWD, path, flags, 0);

	/* At the limit of descriptors, one of ours makes room. It is opened again when needed. */
	if (fd == -EMFILE) {
		dn_private_close(DN_PRIVATE_MOUNTINFO);
		fd = dn_sys(SYS_openat, AT_FDCWD, path, flags, 0);
	}
	if (fd < 0)
		return fd;
	if (dn_names_inode_of((int)fd, file) && dn_sys(SYS_fcntl, fd, F_SETFL, file->flags) == 0)
		return fd;
	dn_sys(SYS_close, fd);
	return -ESTALE;
}

/* A place that shows only a part of its mount shows only the paths that begin with that part. */
static long strip_root(const struct dn_places *map, const struct dn_place *place, char *relative)
{
	char *asked = relative + PATH_MAX;
	const char *root = place->root ? asked : map->text + place->root_at + 1;
	long result = place->root ? ask_path(DN_OP_PATH, place->root, 0, asked) : 0;
	size_t length = result < 0 ? 0 : strlen(root);

	if (!length || strncmp(relative, root, length) ||
	    (relative[length] && relative[length] != '/'))
		return -EXDEV;
	memmove(relative, relative + length, strlen(relative + length) + 1);
	return 0;
}

static long open_through(const struct dn_file *file, const struct dn_places *map,
			 const struct dn_place *place, enum dn_op op, char *path)
{
	char *relative = stpcpy(stpcpy(path, dn_place_path(map, place)), "/");
	bool is_ticket = op == DN_OP_TICKET;
	long result = ask_path(op, file->node, is_ticket ? file->handle : 0, relative);

	if (result >= 0 && !place->is_whole && !is_ticket)
		result = strip_root(map, place, relative);
	if (result < 0)
		return result;
	return open_checked(file, path, is_ticket && file->type == S_IFREG ? O_CREAT | O_EXCL : 0);
}

/* Tries the mount that the file was opened through, and then any other of the same filesystem. */
static long open_anywhere(const struct dn_file *file, char *path)
{
	uint32_t generation;
	const struct dn_places *map = dn_places_get(&generation);
	const struct dn_place *own = dn_places_find(map, file->mount.id);
	long fd = own ? open_through(file, map, own, DN_OP_PATH, path) : -ESTALE;

	if (fd < 0 && own)
		fd = open_through(file, map, own, DN_OP_TICKET, path);
	for (uint32_t i = 0; fd < 0 && i < map->count; i++) {
		const struct dn_place *place = &map->places[i];

		if (place != own && place->mount.dev_major == file->mount.dev_major &&
		    place->mount.dev_minor == file->mount.dev_minor)
			fd = open_through(file, map, place, DN_OP_TICKET, path);
	}
	return fd;
}

static long reopen(const struct dn_file *file)
{
	char *path = dn_scratch_borrow();
	long fd = path ? open_anywhere(file, path) : -ENOMEM;

	if (fd < 0 && path) {
		dn_places_forget();
		fd = open_anywhere(file, path);
	}
	dn_scratch_return(path);
	return fd;
}

static void replace_placeholder(int fd, int real)
{
	long status = dn_sys(SYS_fcntl, fd, F_GETFL);
	long flags = dn_sys(SYS_fcntl, fd, F_GETFD);

	/* If it was closed unseen, the number may be somebody else's by now. */
	if (status >= 0 && status & O_PATH)
		dn_sys(SYS_dup3, real, fd, flags & FD_CLOEXEC ? O_CLOEXEC : 0);
}

/* heir is what the descriptors borrow from now on, or NULL. */
static void replace_descriptors(struct dn_file *file, int real, struct dn_file *heir)
{
	/* A call that finds the position frozen waits for the lock, and then uses the kernel's. */
	uint64_t position = atomic_fetch_or(file->position, DN_POSITION_FROZEN);

	if (position)
		dn_sys(SYS_lseek, real, position, SEEK_SET);
	for (int fd = 0; (fd = dn_table_next_light(fd)) >= 0; fd++) {
		if (!dn_table_hold(fd, file))
			continue;
		replace_placeholder(fd, real);
		if (heir)
			dn_table_set_borrowed(fd, heir);
		else
			dn_borrowed_reconsider(fd);
		dn_table_set(fd, NULL);
	}
}

static long make_file_real(struct dn_file *file, bool quietly)
{
	if (!dn_mount_has_fuse(&file->mount))
		return -EOPNOTSUPP;
	quietly = quietly && file->type == S_IFREG && dn_borrow_prepare(file->node);

	long real = reopen(file);
	struct dn_file *heir = quietly ? dn_borrow_quietly(real, file->node, &file->mount) : NULL;

	if (real < 0)
		return real;
	replace_descriptors(file, (int)real, heir);
	if (heir)
		dn_file_put(heir);
	dn_sys(SYS_close, real);
	return 0;
}

static long make_real(int fd, bool quietly)
{
	if (!dn_table_is_light(fd))
		return 0;
	dn_lock();

	struct dn_file *file = dn_table_get(fd);
	long result = file ? make_file_real(file, quietly) : 0;

	if (file && !result)
		dn_explain(DN_REASON_MADE_REAL, NULL, fd);
	if (file)
		dn_file_put(file);
	dn_unlock();
	return dn_table_is_light(fd) ? result : 0;
}

long dn_make_real(int fd)
{
	long result = make_real(fd, false);

	dn_announce(fd);
	return result;
}

long dn_make_real_quietly(int fd)
{
	return make_real(fd, true);
}

void dn_make_all_real(void)
{
	if (!dn_table_any_light())
		return;
	/* Held throughout, so that no duplicate can appear behind us. */
	dn_lock();
	for (int fd = 0; (fd = dn_table_next_light(fd)) >= 0; fd++)
		dn_make_real_quietly(fd);
	dn_unlock();
}

/* The descriptor that a component of decimal digits names, or -1. */
static int number_in(const char *name)
{
	const char *digit = name;
	int number = 0;

	for (; *digit >= '0' && *digit <= '9' && number < DN_TABLE_FDS; digit++)
		number = number * 10 + (*digit - '0');
	return digit != name && (!*digit || *digit == '/') ? number : -1;
}

static bool is_named(const char *name, const char *end, const char *word)
{
	return (size_t)(end - name) == strlen(word) && !memcmp(name, word, end - name);
}

void dn_make_real_for_path(const char *path)
{
	static const char standard[][8] = {"stdin", "stdout", "stderr"};

	if (!path || !dn_table_any_light())
		return;
	/* It may be relative to /proc/self/fd. */
	dn_make_real_quietly(number_in(path));
	for (const char *name = path, *end; *name; name = *end ? end + 1 : end) {
		end = strchrnul(name, '/');
		for (int fd = 0; *name == 's' && fd < (int)DN_COUNT(standard); fd++)
			if (is_named(name, end, standard[fd]))
				dn_make_real_quietly(fd);
		if (*name != 'f' || !(is_named(name, end, "fd") || is_named(name, end, "fdinfo")))
			continue;
		if (*end && number_in(end + 1) >= 0)
			dn_make_real_quietly(number_in(end + 1));
		else
			dn_make_all_real();
	}
}

void dn_make_real_if_reached(int dirfd, const char *path)
{
	struct statx found = {0};
	long result = dn_sys(SYS_statx, dirfd, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT,
			     STATX_TYPE, &found);

	if (result == -ENOTDIR || S_ISSOCK(found.stx_mode))
		dn_make_all_real();
}

static _Atomic uint64_t *filter_word(uint64_t ino, uint64_t *bit)
{
	uint64_t hash = dn_mix(ino);

	*bit = (uint64_t)1 << hash % 64;
	return &locked[hash / 64 % DN_COUNT(locked)];
}

bool dn_any_may_be_locked(void)
{
	return has_locked;
}

bool dn_may_be_locked(uint64_t ino)
{
	uint64_t bit;

	return atomic_load(filter_word(ino, &bit)) & bit;
}

static bool has_inode(int fd, uint64_t ino)
{
	struct dn_file *file = dn_table_get(fd);
	bool has = file && file->ino == ino;

	if (file)
		dn_file_put(file);
	return has;
}

static void note_locked(uint64_t ino)
{
	uint64_t bit;
	_Atomic uint64_t *word = filter_word(ino, &bit);

	has_locked = true;
	atomic_fetch_or(word, bit);
}

void dn_make_real_for_locking(int fd)
{
	struct statx found;

	if (dn_make_real_quietly(fd) < 0 || dn_kernel_identify(fd, "", &found) < 0)
		return;
	/* Whoever holds the library's lock may have a descriptor of this file still to close. */
	if (dn_may_be_locked(found.stx_ino) && !dn_own.lock_owner)
		return;
	dn_lock();
	/* An open looks at the filter after it has entered the table, so one sees the other. */
	note_locked(found.stx_ino);
	for (int other = 0; (other = dn_table_next_light(other)) >= 0; other++)
		if (has_inode(other, found.stx_ino))
			dn_make_real_quietly(other);
	dn_unlock();
}

static __attribute__((noinline)) void note_open_files(void)
{
	long dir = dn_sys(SYS_openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_CLOEXEC);
	alignas(struct dn_dirent) char entries[256] = "";
	const struct dn_dirent *entry;
	struct statx found;

	for (long size; (size = dn_sys(SYS_getdents64, dir, entries, sizeof(entries))) > 0;) {
		for (long at = 0; at < size; at += entry->size) {
			entry = (const struct dn_dirent *)(entries + at);

			int fd = number_in(entry->name);

			if (fd >= 0 && dn_kernel_identify(fd, "", &found) == 0 &&
			    S_ISREG(found.stx_mode) && !found.stx_dev_major)
				note_locked(found.stx_ino);
		}
	}
	dn_sys(SYS_close, dir);
}

void dn_note_inherited_locks(void)
{
	static _Atomic bool has_looked;

	if (dn_likely(has_looked))
		return;
	note_open_files();
	has_looked = true;
}
