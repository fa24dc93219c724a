/* Choosing a window for each system call in a C library.
 *
 * The best window ends at the syscall instruction and leaves it in place, where the library's own
 * cancellation logic, debuggers and profilers expect a blocked thread to be. A call that has no
 * window is listed as unpatchable, and so is anything that may hide a call: the process decides
 * whether it matters.
 */
#include "patch/library.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "patch/code.h"
#include "patch/slot.h"

enum {
	/* The plan describes x86-64, whatever the service runs on. */
	NUMBER_MUNMAP = 11,
	NUMBER_SIGRETURN = 15,
	NUMBER_EXIT = 60,

	/* How far after undecodable bytes the decoder may still be out of step. */
	DOUBT_BYTES = 64,
	/* How far before its call a cancellation point may test for cancellation. */
	CANCEL_TEST_REACH = 64,
};

static bool try_window(struct dn_plan_site *site, const struct dn_code *code,
		       enum dn_site_form form, uint32_t start, uint32_t end)
{
	if (end - start < DN_JUMP_BYTES || end - start > DN_WINDOW_BYTES_MAX)
		return false;
	site->form = form;
	site->window = start;
	site->window_bytes = end - start;
	return dn_slot_build(site, code);
}

/* The code that musl, and glibc from 2.41, run before a cancellable call: it shuffles the last
 * arguments into place, and leaves the address of the thread's cancellation word at 8(%rsp). */
static const uint8_t cancel_point[] = {0x4c, 0x8b, 0x44, 0x24, 0x08, 0x4c, 0x8b, 0x4c,
				       0x24, 0x10, 0x4c, 0x89, 0x5c, 0x24, 0x08};

static bool is_cancel_point(const struct dn_code *code, uint32_t call)
{
	return call - code->start >= sizeof(cancel_point) &&
	       !memcmp(code->bytes + call - sizeof(cancel_point), cancel_point,
		       sizeof(cancel_point));
}

/* Translates the library's test of the word at (%rdi) into three bytes that test (%rcx). */
static bool translate_cancel_test(const struct dn_code *code, uint32_t branch, uint8_t *test)
{
	static const uint8_t any_bit[] = {0x8b, 0x07, 0x85, 0xc0}; /* mov (%rdi),%eax; test */
	static const uint8_t some_bits[] = {0xf6, 0x07};	   /* testb $mask,(%rdi) */
	const uint8_t *end = code->bytes + branch;

	if (branch - code->start < sizeof(any_bit))
		return false;
	if (!memcmp(end - sizeof(any_bit), any_bit, sizeof(any_bit)))
		memcpy(test, (uint8_t[]){0x83, 0x39, 0}, 3);
	else if (!memcmp(end - sizeof(some_bits) - 1, some_bits, sizeof(some_bits)))
		memcpy(test, (uint8_t[]){0xf6, 0x01, end[-1]}, 3);
	else
		return false;
	return true;
}

/* These libraries act on the cancellation signal only if it finds the thread between their test and
 * the call. One that arrived in the dispatcher would be lost, and the thread would block for good.
 * So the way back repeats the test inside that range, and reuses the library's own branch. */
static bool plan_recheck(struct dn_plan_site *site, const struct dn_code *code, uint32_t call)
{
	/* mov 8(%rsp),%rcx; the test; jne */
	uint8_t recheck[DN_RECHECK_BYTES] = {0x48, 0x8b, 0x4c, 0x24, 0x08, 0, 0, 0, 0x75};
	struct dn_instruction branch = {.address = call};

	do {
		if (!dn_code_before(code, branch.address, &branch) ||
		    call - branch.address > CANCEL_TEST_REACH)
			return false;
	} while (branch.is.mnemonic == ZYDIS_MNEMONIC_MOV);
	if (branch.is.mnemonic != ZYDIS_MNEMONIC_JNZ ||
	    !translate_cancel_test(code, branch.address, recheck + 5) ||
	    !try_window(site, code, DN_SITE_RECHECK, call - sizeof(cancel_point), call))
		return false;
	recheck[DN_RECHECK_BYTES - 1] = (uint8_t)(branch.address - call);
	memcpy(site->patched + DN_JUMP_BYTES, recheck, sizeof(recheck));
	return true;
}

/* Tries the windows that end at end, shortest first. None may begin below floor. */
static bool plan_ending_at(struct dn_plan_site *site, const struct dn_code *code,
			   enum dn_site_form form, uint32_t floor, uint32_t call, uint32_t end)
{
	struct dn_instruction first = {.address = call};

	do {
		if (try_window(site, code, form, first.address, end))
			return true;
	} while (end - first.address < DN_WINDOW_BYTES_MAX &&
		 dn_code_before(code, first.address, &first) && first.address >= floor);
	return false;
}

static bool plan_site(struct dn_plan_site *site, const struct dn_code *code, uint32_t floor,
		      uint32_t call)
{
	struct dn_instruction last = {.next = call};

	if (is_cancel_point(code, call))
		return call - sizeof(cancel_point) >= floor && plan_recheck(site, code, call);
	if (plan_ending_at(site, code, DN_SITE_BEFORE, floor, call, call))
		return true;
	while (last.next - call < DN_JUMP_BYTES && dn_code_at(code, last.next, &last))
		if (plan_ending_at(site, code, DN_SITE_AROUND, floor, call, last.next))
			return true;
	return false;
}

/* musl ends a detached thread by unmapping its stack and then exiting. */
static bool has_no_stack(const struct dn_code *code, uint32_t call)
{
	struct dn_instruction now = {.address = call};

	while (call - now.address < DN_WINDOW_BYTES_MAX &&
	       dn_code_before(code, now.address, &now) && dn_instruction_continues(&now))
		if (code->marks[now.address] & DN_MARK_SYSCALL)
			return dn_code_number(code, now.address) == NUMBER_MUNMAP;
	return false;
}

/* Unwinders know a signal frame by the very bytes of rt_sigreturn. */
static bool must_stay(const struct dn_code *code, uint32_t call, int32_t number)
{
	return number == NUMBER_SIGRETURN || (number == NUMBER_EXIT && has_no_stack(code, call));
}

static void add_unpatchable(struct dn_plan *plan, uint32_t address, int32_t number)
{
	plan->sites[plan->site_count++] =
		(struct dn_plan_site){.window = address, .number = number};
}

static void add_site(struct dn_plan *plan, const struct dn_code *code, uint32_t call)
{
	struct dn_plan_site *site = &plan->sites[plan->site_count];
	uint32_t floor = plan->site_count ? site[-1].window + site[-1].window_bytes : code->start;

	site->number = dn_code_number(code, call);
	if (must_stay(code, call, site->number))
		return;
	if (plan_site(site, code, floor, call))
		plan->site_count++;
	else
		add_unpatchable(plan, call, site->number);
}

static void add_sites(struct dn_plan *plan, const struct dn_code *code)
{
	uint32_t doubt_end = 0;

	for (uint32_t address = code->start; address + 1 < code->end; address++) {
		if (code->marks[address] & DN_MARK_INVALID)
			doubt_end = address + DOUBT_BYTES;
		if (code->bytes[address] != 0x0f || code->bytes[address + 1] != 0x05)
			continue;
		if (address < doubt_end || plan->site_count == DN_PLAN_SITES_MAX - 1) {
			add_unpatchable(plan, address, DN_NUMBER_UNKNOWN);
			return;
		}
		if (code->marks[address] & DN_MARK_SYSCALL)
			add_site(plan, code, address);
	}
}

int dn_library_plan(struct dn_plan *plan, const struct dn_image *image, const uint8_t *body)
{
	uint64_t end = (uint64_t)image->code + image->key.code_bytes;

	if (!image->key.code_bytes || end > image->body_bytes)
		return -EINVAL;

	struct dn_code code = {.bytes = body,
			       .marks = calloc(image->body_bytes, 1),
			       .size = image->body_bytes,
			       .start = image->code,
			       .end = end};

	if (!code.marks)
		return -ENOMEM;
	dn_code_sweep(&code);
	dn_code_mark_tables(&code, image->base, image->functions);
	add_sites(plan, &code);
	free(code.marks);
	return 0;
}
