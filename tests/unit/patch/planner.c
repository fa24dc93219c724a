/* The planner, given real C libraries, hand-made code and rubbish. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "patch/excerpt.h"
#include "patch/plan.h"
#include "patch/planner.h"

#define MOV_2_EAX "\xb8\x02\0\0\0"
#define SYSCALL "\x0f\x05"
#define RET "\xc3"
#define CMP_RAX "\x48\x3d\0\xf0\xff\xff"

#define PLAN_CODE(text) plan_code(text, sizeof(text) - 1, sizeof(text) - 1)
#define MAKES_CALL(text) makes_call(text, sizeof(text) - 1)

enum {
	CODE = 64 /* the address of hand-made code */
};

static struct dn_planner *planner;
static struct dn_plan *plan;
static uint8_t body[4 << 20];

static struct dn_image new_image(enum dn_plan_kind kind, uint64_t body_bytes)
{
	static uint64_t serial;

	return (struct dn_image){.key = {DN_PLAN_VERSION, kind, body_bytes, {++serial}},
				 .body_bytes = body_bytes};
}

/* Takes over a result of dn_planner_get(), and reads it into plan. */
static int receive(int fd)
{
	if (fd < 0)
		return fd;
	assert_true(pread(fd, plan, DN_MIB, 0) >= (ssize_t)sizeof(*plan));
	assert_int_equal(pwrite(fd, "", 1, 0), -1);
	return close(fd);
}

static int look_up(uid_t uid, const struct dn_image *image)
{
	return receive(dn_planner_get(planner, uid, (const uint8_t *)&image->key, -1));
}

static int submit_part(const struct dn_image *image, size_t size)
{
	dn_autoclose int fd = memfd_create("image", MFD_CLOEXEC);

	assert_int_equal(write(fd, image, sizeof(*image)), sizeof(*image));
	assert_int_equal(write(fd, body, size), size);
	return receive(dn_planner_get(planner, 0, (const uint8_t *)&image->key, fd));
}

static int submit(const struct dn_image *image)
{
	return submit_part(image, image->body_bytes);
}

static const struct dn_plan_site *plan_code(const char *bytes, size_t code_bytes, size_t size)
{
	struct dn_image image = new_image(DN_PLAN_LIBRARY, CODE + size);

	image.code = CODE;
	image.key.code_bytes = code_bytes;
	memset(body, 0, CODE);
	memcpy(body + CODE, bytes, size);
	assert_int_equal(submit(&image), 0);
	return plan->sites;
}

static struct dn_image load_library(const char *path)
{
	dn_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct dn_image image = new_image(DN_PLAN_LIBRARY, 0);
	Elf64_Ehdr file;
	Elf64_Phdr header;

	assert_int_equal(read(fd, &file, sizeof(file)), sizeof(file));
	for (unsigned i = 0; i < file.e_phnum; i++) {
		assert_true(pread(fd, &header, sizeof(header), file.e_phoff + i * sizeof(header)) >
			    0);
		if (header.p_type == PT_GNU_EH_FRAME)
			image.functions = header.p_vaddr;
		if (header.p_type != PT_LOAD)
			continue;
		image.body_bytes = header.p_vaddr + header.p_filesz;
		assert_true(image.body_bytes <= sizeof(body));
		assert_true(pread(fd, body + header.p_vaddr, header.p_filesz, header.p_offset) > 0);
		if (header.p_flags & PF_X) {
			image.code = header.p_vaddr;
			image.key.code_bytes = header.p_filesz;
		}
	}
	return image;
}

static unsigned count_with_objdump(const char *path)
{
	char text[256];

	snprintf(text, sizeof(text), "objdump -d --no-show-raw-insn %s | grep -cw 'syscall *$'",
		 path);

	FILE *pipe = popen(text, "r");

	assert_non_null(fgets(text, sizeof(text), pipe));
	assert_int_equal(pclose(pipe), 0);
	return strtoul(text, NULL, 10);
}

/* Returns how many sites are unpatchable. */
static unsigned check_windows(const struct dn_image *image)
{
	uint64_t floor = image->code;
	unsigned unpatchable = 0;

	assert_in_range(plan->site_count, 0, DN_PLAN_SITES_MAX);
	for (const struct dn_plan_site *site = plan->sites; site < plan->sites + plan->site_count;
	     site++) {
		if (site->form == DN_SITE_UNPATCHABLE) {
			unpatchable++;
			continue;
		}
		assert_true(site->window >= floor);
		assert_in_range(site->window_bytes, DN_JUMP_BYTES, DN_WINDOW_BYTES_MAX);
		assert_memory_equal(site->original, body + site->window, site->window_bytes);
		floor = site->window + site->window_bytes;
		assert_true(floor <= image->code + image->key.code_bytes);
		if (site->form != DN_SITE_AROUND)
			assert_memory_equal(body + floor, SYSCALL, DN_SYSCALL_BYTES);
	}
	return unpatchable;
}

static void check_library(const char *path, unsigned left_out)
{
	struct dn_image image = load_library(path);

	assert_int_equal(submit(&image), 0);
	assert_int_equal(check_windows(&image), 0);
	assert_int_equal(plan->site_count + left_out, count_with_objdump(path));
}

static void every_call_in_glibc_and_musl_can_be_patched(void **state)
{
	(void)state;
	check_library(GLIBC, 1);		      /* rt_sigreturn */
	check_library("/lib/ld-musl-x86_64.so.1", 2); /* and the exit without a stack */
}

static void a_call_stays_in_place_when_there_is_room_before_it(void **state)
{
	const struct dn_plan_site *site = PLAN_CODE(MOV_2_EAX SYSCALL RET);

	(void)state;
	assert_int_equal(site->form, DN_SITE_BEFORE);
	assert_int_equal(site->window, CODE);
	assert_int_equal(site->number, 2);
}

static void a_branch_to_the_call_moves_it_and_hides_its_number(void **state)
{
	const struct dn_plan_site *site = PLAN_CODE(MOV_2_EAX SYSCALL CMP_RAX "\xeb\xf6");

	(void)state;
	assert_int_equal(site->form, DN_SITE_AROUND);
	assert_int_equal(site->window, CODE + 5);
	assert_int_equal(site->number, DN_NUMBER_UNKNOWN);
}

static void numbers_are_followed_through_copies_but_not_results(void **state)
{
	(void)state;
	/* mov $7,%esi; mov %esi,%eax */
	assert_int_equal(PLAN_CODE("\xbe\x07\0\0\0\x89\xf0" SYSCALL RET)->number, 7);
	/* mov $3,%al */
	assert_int_equal(PLAN_CODE(MOV_2_EAX "\xb0\x03" SYSCALL)->number, DN_NUMBER_UNKNOWN);
	assert_int_equal(PLAN_CODE(MOV_2_EAX SYSCALL SYSCALL CMP_RAX)[1].number, DN_NUMBER_UNKNOWN);
}

static void tables_and_pointers_count_as_ways_in(void **state)
{
	/* lea 80(%rip),%rdx at 64; the call at 76; the table at 80, which leads to 76 */
	static const char table[] =
		"\x48\x8d\x15\x09\0\0\0" MOV_2_EAX SYSCALL RET RET "\xfc\xff\xff\xff";
	static const char pointer[] = MOV_2_EAX SYSCALL RET "\x45\0\0\0\0\0\0\0";

	(void)state;
	assert_int_equal(plan_code(table, 16, 16)->form, DN_SITE_BEFORE);
	assert_int_equal(plan_code(table, 16, 20)->form, DN_SITE_UNPATCHABLE);
	assert_int_equal(plan_code(pointer, 8, 16)->form, DN_SITE_UNPATCHABLE);
}

static void a_moved_operand_keeps_its_address(void **state)
{
	/* cmpb $0,0x100(%rip) */
	const struct dn_plan_site *site = PLAN_CODE("\x80\x3d\0\x01\0\0\0" SYSCALL RET);
	int32_t distance;

	(void)state;
	assert_non_null(memchr(site->links, 2, site->link_count));
	memcpy(&distance, site->slot.code + 2, sizeof(distance));
	assert_int_equal(distance, CODE + 0x100);
}

static void calls_and_undecodable_bytes_are_never_moved(void **state)
{
	(void)state;
	assert_int_equal(PLAN_CODE("\xe8\0\x01\0\0" SYSCALL RET)->form, DN_SITE_UNPATCHABLE);
	assert_int_equal(PLAN_CODE("\x06" MOV_2_EAX SYSCALL RET)->form, DN_SITE_UNPATCHABLE);
	PLAN_CODE("\xb8" SYSCALL "\0\0" RET);
	assert_int_equal(plan->site_count, 0);
}

static void malformed_images_are_refused_and_forgotten(void **state)
{
	struct dn_image image = new_image(DN_PLAN_LIBRARY, 4096);
	int ends[2];

	(void)state;
	assert_int_equal(submit_part(&image, 4095), -EINVAL);
	image.code = UINT32_MAX;
	assert_int_equal(submit(&image), -EINVAL);
	image.body_bytes = UINT64_MAX;
	assert_int_equal(submit_part(&image, 0), -EFBIG);
	assert_int_equal(pipe(ends), 0);
	assert_int_equal(dn_planner_get(planner, 0, (uint8_t *)&image.key, ends[0]), -EBADF);
	assert_int_equal(close(ends[0]) | close(ends[1]), 0);
	assert_int_equal(look_up(0, &image), -ENOENT);
	image.key.version++;
	assert_int_equal(look_up(0, &image), -EPROTONOSUPPORT);
	for (int kind = DN_PLAN_OBJECT; kind <= DN_PLAN_OBJECTS + 1; kind++) {
		image = new_image(kind, 33);
		assert_int_equal(submit(&image), -EINVAL);
	}
}

static void rubbish_gets_a_consistent_plan(void **state)
{
	static const char seeds[][3] = {SYSCALL,    SYSCALL,	"\x89\xc7",
					"\x74\x01", "\x31\xc0", "\x8d\x05"};
	uint64_t random = 1;

	(void)state;
	for (int round = 0; round < 300; round++) {
		struct dn_image image = new_image(DN_PLAN_LIBRARY, round ? 2 + round * 6 : 32768);

		for (size_t i = 0; i < image.body_bytes; i += 2) {
			random = dn_mix(random + i);
			memcpy(body + i,
			       random % 64 < round % 8U ? (void *)&random : seeds[random % 6], 2);
		}
		image.code = random % image.body_bytes / 2;
		image.key.code_bytes = image.body_bytes / 2;
		image.functions = round % 2 ? random : image.body_bytes - round % 16;
		assert_int_equal(submit(&image), 0);
		check_windows(&image);
	}
}

static void plans_are_kept_per_user_and_the_unused_are_dropped(void **state)
{
	struct dn_image used = new_image(DN_PLAN_LIBRARY, 16);
	struct dn_image unused = new_image(DN_PLAN_LIBRARY, 16);

	(void)state;
	assert_int_equal(submit(&used) | submit(&unused), 0);
	assert_int_equal(look_up(1, &used), -ENOENT);
	for (int i = 0; i < 200; i++) {
		PLAN_CODE(RET);
		assert_int_equal(look_up(0, &used), 0);
	}
	assert_int_equal(look_up(0, &unused), -ENOENT);
}

/* The bytes end with the 0f 05 in question. */
static bool makes_call(const char *bytes, size_t size)
{
	struct dn_excerpt excerpt;

	memset(&excerpt, DN_EXCERPT_FILL, sizeof(excerpt));
	memcpy(excerpt.bytes + DN_EXCERPT_BEFORE + DN_SYSCALL_BYTES - size, bytes, size);
	return dn_excerpt_makes_call(&excerpt);
}

static void only_real_calls_that_matter_count_as_foreign(void **state)
{
	(void)state;
	assert_true(MAKES_CALL(MOV_2_EAX SYSCALL));
	assert_true(MAKES_CALL("\x48\x89\xf8" SYSCALL));       /* mov %rdi,%rax */
	assert_true(MAKES_CALL("\x06\x06" MOV_2_EAX SYSCALL)); /* code right after data */
	assert_false(MAKES_CALL("\xb8\xca\0\0\0" SYSCALL));    /* futex */
	assert_false(MAKES_CALL("\xb8" SYSCALL));
	assert_false(MAKES_CALL("\x00\x01\x02\x03\x0e\x04\x0d" SYSCALL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_call_in_glibc_and_musl_can_be_patched),
		cmocka_unit_test(a_call_stays_in_place_when_there_is_room_before_it),
		cmocka_unit_test(a_branch_to_the_call_moves_it_and_hides_its_number),
		cmocka_unit_test(numbers_are_followed_through_copies_but_not_results),
		cmocka_unit_test(tables_and_pointers_count_as_ways_in),
		cmocka_unit_test(a_moved_operand_keeps_its_address),
		cmocka_unit_test(calls_and_undecodable_bytes_are_never_moved),
		cmocka_unit_test(malformed_images_are_refused_and_forgotten),
		cmocka_unit_test(rubbish_gets_a_consistent_plan),
		cmocka_unit_test(plans_are_kept_per_user_and_the_unused_are_dropped),
		cmocka_unit_test(only_real_calls_that_matter_count_as_foreign),
	};

	planner = dn_planner_create();
	plan = malloc(DN_MIB);

	int failures = planner && plan ? cmocka_run_group_tests(tests, NULL, NULL) : 1;

	dn_planner_destroy(planner);
	free(plan);
	return failures;
}
