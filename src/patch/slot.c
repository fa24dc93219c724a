/* A slot runs the window's instructions, then puts in rcx the address where the system call would
 * go on, and jumps to the entry point. The syscall instruction destroys rcx, so nothing lives in it
 * there. A slot changes neither the flags nor the stack on its own account.
 */
#include "patch/slot.h"

#include <string.h>

enum {
	OP_JCC_NEAR = 0x80, /* after 0f, plus the condition */
	OP_TRAP = 0xcc,
	OP_JUMP = 0xe9,
	LINK_BYTES = sizeof(int32_t),
};

struct builder {
	struct dn_plan_site *site;
	uint32_t used;
	uint32_t origin; /* the address of the instruction that the next bytes stand for */
	bool failed;
};

static void emit(struct builder *builder, const void *bytes, uint32_t size)
{
	struct dn_slot *slot = &builder->site->slot;

	if (builder->used + size > sizeof(slot->code)) {
		builder->failed = true;
		return;
	}
	memcpy(slot->code + builder->used, bytes, size);
	memset(slot->origins + builder->used, (int)(builder->origin - builder->site->window), size);
	builder->used += size;
}

/* Makes the distance at offset, in the instruction just emitted, lead to target. */
static void aim(struct builder *builder, uint32_t offset, int64_t target)
{
	int64_t distance = target - builder->used;
	int32_t narrow = (int32_t)distance;

	builder->failed |= narrow != distance;
	if (!builder->failed)
		memcpy(builder->site->slot.code + offset, &narrow, sizeof(narrow));
}

static void link_to_library(struct builder *builder, uint32_t offset, int64_t target)
{
	struct dn_plan_site *site = builder->site;

	aim(builder, offset, target);
	builder->failed |= site->link_count == DN_SLOT_LINKS_MAX;
	if (!builder->failed)
		site->links[site->link_count++] = offset;
}

static void emit_jump(struct builder *builder, int64_t target)
{
	emit(builder, (uint8_t[DN_JUMP_BYTES]){OP_JUMP}, DN_JUMP_BYTES);
	link_to_library(builder, builder->used - LINK_BYTES, target);
}

/* resume is an address in the library, or 0 for the code that is emitted next. */
static void emit_entry(struct builder *builder, uint32_t resume)
{
	static const uint8_t lea_rcx[] = {0x48, 0x8d, 0x0d, DN_JUMP_BYTES, 0, 0, 0};

	emit(builder, lea_rcx, sizeof(lea_rcx));
	if (resume)
		link_to_library(builder, builder->used - LINK_BYTES, resume);
	emit(builder, (uint8_t[DN_JUMP_BYTES]){OP_JUMP}, DN_JUMP_BYTES);
	builder->site->entry_link = builder->used - LINK_BYTES;
	aim(builder, builder->site->entry_link, 0);
}

static void move_branch(struct builder *builder, const struct dn_instruction *branch)
{
	const ZydisDecodedInstruction *is = &branch->is;
	uint8_t family = is->opcode & 0xf0;

	if (is->mnemonic == ZYDIS_MNEMONIC_JMP) {
		emit_jump(builder, dn_instruction_target(branch));
	} else if (is->meta.category == ZYDIS_CATEGORY_COND_BR &&
		   (family == 0x70 || family == OP_JCC_NEAR)) {
		const uint8_t near[] = {0x0f, OP_JCC_NEAR | (is->opcode & 0x0f), 0, 0, 0, 0};

		emit(builder, near, sizeof(near));
		link_to_library(builder, builder->used - LINK_BYTES, dn_instruction_target(branch));
	} else {
		builder->failed = true; /* loop, jrcxz and xbegin have no such form */
	}
}

static void move(struct builder *builder, const struct dn_code *code,
		 const struct dn_instruction *instruction)
{
	const ZydisDecodedInstruction *is = &instruction->is;
	uint32_t start = builder->used;

	/* A call would leave a return address in the slot, and a trap would be reported there. */
	if (is->meta.category == ZYDIS_CATEGORY_CALL ||
	    is->meta.category == ZYDIS_CATEGORY_INTERRUPT ||
	    is->meta.category == ZYDIS_CATEGORY_SYSCALL || is->mnemonic == ZYDIS_MNEMONIC_ENDBR64) {
		builder->failed = true;
	} else if (is->raw.imm[0].is_relative) {
		move_branch(builder, instruction);
	} else {
		emit(builder, code->bytes + instruction->address, is->length);
		if (is->attributes & ZYDIS_ATTRIB_IS_RELATIVE)
			link_to_library(builder, start + is->raw.disp.offset,
					dn_instruction_target(instruction));
	}
}

static bool has_one_entry(const struct dn_plan_site *site, const struct dn_code *code)
{
	/* A syscall instruction that stays must be reached only through the slot. */
	uint32_t last = site->window + site->window_bytes - (site->form == DN_SITE_AROUND);

	for (uint32_t address = site->window + 1; address <= last; address++)
		if (code->marks[address] & DN_MARK_ENTRY)
			return false;
	return true;
}

bool dn_slot_build(struct dn_plan_site *site, const struct dn_code *code)
{
	struct builder builder = {.site = site};
	struct dn_instruction now = {.next = site->window};
	uint32_t end = site->window + site->window_bytes;
	bool awaits_call = site->form == DN_SITE_AROUND;

	if (!has_one_entry(site, code))
		return false;
	site->link_count = 0;
	site->slot = (struct dn_slot){.window = (int32_t)site->window};
	site->links[site->link_count++] = offsetof(struct dn_slot, window);
	while ((builder.origin = now.next) < end) {
		if (!dn_code_at(code, now.next, &now))
			return false;
		if (awaits_call && code->marks[now.address] & DN_MARK_SYSCALL) {
			emit_entry(&builder, 0);
			emit(&builder, code->bytes + now.address, DN_SYSCALL_BYTES);
			awaits_call = false;
		} else {
			move(&builder, code, &now);
		}
	}
	if (site->form != DN_SITE_AROUND)
		emit_entry(&builder, site->form == DN_SITE_RECHECK ? end - DN_RECHECK_BYTES : end);
	else if (dn_instruction_continues(&now))
		emit_jump(&builder, end);

	memcpy(site->original, code->bytes + site->window, site->window_bytes);
	memset(site->patched, OP_TRAP, sizeof(site->patched));
	site->patched[0] = OP_JUMP;
	return !builder.failed;
}
