/* Linux's newer calls and flags. musl has no headers for most, so their values are spelt out. */
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "scenarios.h"

enum {
	BLOCK = 4096,
	WRITE_DSYNC = 0x2,
	WRITE_APPEND = 0x10,
	NO_REPLACE = 0x1,
	EXCHANGE = 0x2,
	BENEATH = 0x8,
};

static void direct_transfers_agree_with_buffered_ones(void)
{
	static _Alignas(BLOCK) char block[BLOCK] = "direct";
	int direct = open("f", O_RDWR | O_CREAT | O_DIRECT | O_SYNC, 0644),
	    plain = open("f", O_RDWR);

	CHECK(write(direct, block, BLOCK) == BLOCK && reads(plain, "direct"));
	CHECK(write(plain, "ly", 2) == 2 && pread(direct, block, BLOCK, 0) == BLOCK);
	CHECK(!strcmp(block, "directly") && read(direct, block, BLOCK) == 0);
	if (in_child())
		_exit((fcntl(direct, F_GETFL) & (O_DIRECT | O_SYNC)) != (O_DIRECT | O_SYNC) ||
		      write(direct, block, BLOCK) != BLOCK);
	CHECK(lseek(plain, BLOCK, SEEK_SET) == BLOCK && reads(plain, "directly"));
}

static long write_with(int fd, char byte, off_t offset, int flags)
{
	return syscall(SYS_pwritev2, fd, &(struct iovec){&byte, 1}, 1, offset, 0, flags);
}

static void one_write_may_append_or_be_synchronous(void)
{
	int fd = make_file("f", "ab");
	char byte;

	CHECK(write_with(fd, 'c', 0, WRITE_APPEND) == 1 &&
	      write_with(fd, 'A', -1, WRITE_DSYNC) == 1);
	CHECK(syscall(SYS_preadv2, fd, &(struct iovec){&byte, 1}, 1, -1L, 0, 0) == 1 &&
	      byte == 'b');
	CHECK(write_with(fd, 'd', -1, WRITE_APPEND) == 1 && lseek(fd, 0, SEEK_CUR) == 4);
	CHECK(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) == 0);
	FAILS(sync_file_range(fd, -1, 0, 0), EINVAL);
	FAILS(write_with(fd, '!', 0, 1 << 30), EOPNOTSUPP);
	CHECK(write_with(fd, 'e', 0, WRITE_APPEND) == 1 && holds("f", "Abcde"));
}

static void names_may_be_exchanged_or_kept(void)
{
	int fd = make_file("a", "one");

	CHECK(close(make_file("b", "two")) == 0);
	FAILS(syscall(SYS_renameat2, AT_FDCWD, "a", AT_FDCWD, "b", NO_REPLACE), EEXIST);
	CHECK(syscall(SYS_renameat2, AT_FDCWD, "a", AT_FDCWD, "c", NO_REPLACE) == 0);
	FAILS(syscall(SYS_renameat2, AT_FDCWD, "a", AT_FDCWD, "b", EXCHANGE), ENOENT);
	CHECK(syscall(SYS_renameat2, AT_FDCWD, "c", AT_FDCWD, "b", EXCHANGE) == 0);
	CHECK(holds("b", "one") && holds("c", "two"));
	if (in_child())
		_exit(!reads(fd, "one"));
}

static void a_walk_may_be_kept_beneath_a_directory(void)
{
	const uint64_t how[3] = {O_RDONLY, 0, BENEATH};

	CHECK(mkdir("d", 0755) == 0 && close(make_file("d/f", "text")) == 0);

	int dir = open("d", O_RDONLY);

	FAILS(syscall(SYS_openat2, dir, "../d/f", how, sizeof(how)), EXDEV);
	CHECK(reads((int)syscall(SYS_openat2, dir, "f", how, sizeof(how)), "text"));
}

const struct scenario flag_scenarios[] = {
	SCENARIO(direct_transfers_agree_with_buffered_ones),
	SCENARIO(one_write_may_append_or_be_synchronous),
	SCENARIO(names_may_be_exchanged_or_kept),
	SCENARIO(a_walk_may_be_kept_beneath_a_directory),
	{0},
};
