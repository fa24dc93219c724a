#include "patch/code.h"

#include <string.h>

#include "patch/plan.h"

enum {
	/* How many instructions the search for a call's number goes back. */
	NUMBER_REACH = 48,
	/* Bounds the work that an image full of overlapping tables can cause. */
	TABLE_ENTRIES_MAX = 4096,
};

bool dn_instruction_continues(const struct dn_instruction *instruction)
{
	const ZydisDecodedInstruction *is = &instruction->is;

	return is->meta.category != ZYDIS_CATEGORY_RET &&
	       is->meta.category != ZYDIS_CATEGORY_UNCOND_BR &&
	       is->mnemonic != ZYDIS_MNEMONIC_HLT && is->mnemonic != ZYDIS_MNEMONIC_UD2 &&
	       is->mnemonic != ZYDIS_MNEMONIC_INT3;
}

int64_t dn_instruction_target(const struct dn_instruction *instruction)
{
	const ZydisDecodedInstructionRaw *raw = &instruction->is.raw;

	return instruction->next +
	       (raw->imm[0].is_relative ? raw->imm[0].value.s : raw->disp.value);
}

static void mark(struct dn_code *code, int64_t address, enum dn_mark what)
{
	if (address >= 0 && address < code->size)
		code->marks[address] |= what;
}

static void mark_references(struct dn_code *code, const struct dn_instruction *instruction)
{
	const ZydisDecodedInstruction *is = &instruction->is;

	if (is->mnemonic == ZYDIS_MNEMONIC_SYSCALL && is->length == DN_SYSCALL_BYTES)
		mark(code, instruction->address, DN_MARK_SYSCALL);
	if (is->mnemonic == ZYDIS_MNEMONIC_ENDBR64)
		mark(code, instruction->address, DN_MARK_ENTRY);
	if (!(is->attributes & ZYDIS_ATTRIB_IS_RELATIVE))
		return;
	mark(code, dn_instruction_target(instruction), DN_MARK_ENTRY);
	if (is->mnemonic == ZYDIS_MNEMONIC_LEA)
		mark(code, dn_instruction_target(instruction), DN_MARK_TAKEN);
}

void dn_code_sweep(struct dn_code *code)
{
	struct dn_instruction now = {.next = code->start};
	/* Whatever follows a jump or a call, and any padding after it, may begin a function. */
	bool may_begin = true;

	ZydisDecoderInit(&code->decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	while ((now.address = now.next) < code->end) {
		if (ZYAN_FAILED(ZydisDecoderDecodeInstruction(&code->decoder, NULL,
							      code->bytes + now.address,
							      code->end - now.address, &now.is))) {
			mark(code, now.next++, DN_MARK_INVALID);
			may_begin = true;
			continue;
		}
		now.next += now.is.length;
		mark(code, now.address, may_begin ? DN_MARK_START | DN_MARK_ENTRY : DN_MARK_START);
		mark_references(code, &now);
		if (now.is.mnemonic != ZYDIS_MNEMONIC_NOP)
			may_begin = !dn_instruction_continues(&now) ||
				    now.is.meta.category == ZYDIS_CATEGORY_CALL;
	}
}

static bool is_code(const struct dn_code *code, uint64_t address)
{
	return address >= code->start && address < code->end;
}

/* Returns false if no instruction starts at address. */
static bool mark_entry(struct dn_code *code, uint64_t address)
{
	if (!is_code(code, address) || !(code->marks[address] & DN_MARK_START))
		return false;
	code->marks[address] |= DN_MARK_ENTRY;
	return true;
}

static int64_t read_distance(const struct dn_code *code, uint64_t address)
{
	int32_t distance = 0;

	if (address + sizeof(distance) <= code->size)
		memcpy(&distance, code->bytes + address, sizeof(distance));
	return distance;
}

/* A switch jumps through distances from its table's start. Nothing gives the table's length. */
static void mark_jump_table(struct dn_code *code, uint64_t table)
{
	for (uint64_t i = 0; i < TABLE_ENTRIES_MAX; i++) {
		uint64_t entry = table + i * sizeof(int32_t);

		if (!mark_entry(code, table + read_distance(code, entry)))
			return;
	}
}

static void mark_functions(struct dn_code *code, uint64_t header)
{
	/* Version 1, with a 32-bit count and pairs of 32-bit distances: all that linkers write. */
	static const uint8_t format[] = {1, 0x1b, 0x03, 0x3b};
	uint64_t entry = header + 12;

	if (entry > code->size || memcmp(code->bytes + header, format, sizeof(format)) != 0)
		return;
	for (int64_t left = read_distance(code, header + 8); left > 0 && entry < code->size;
	     left--) {
		mark_entry(code, header + read_distance(code, entry));
		entry += 2 * sizeof(int32_t);
	}
}

void dn_code_mark_tables(struct dn_code *code, uint64_t base, uint32_t functions)
{
	for (uint32_t address = 0; address < code->size; address += sizeof(int32_t)) {
		uint64_t word;

		if (is_code(code, address))
			continue;
		if (code->marks[address] & DN_MARK_TAKEN)
			mark_jump_table(code, address);
		/* Symbols, relocations and tables of labels all hold aligned addresses. */
		if (address % sizeof(word) == 0 && code->size - address >= sizeof(word)) {
			memcpy(&word, code->bytes + address, sizeof(word));
			mark_entry(code, word);
			mark_entry(code, word - base);
		}
	}
	mark_functions(code, functions);
}

bool dn_code_at(const struct dn_code *code, uint32_t address, struct dn_instruction *found)
{
	if (!is_code(code, address) || !(code->marks[address] & DN_MARK_START) ||
	    ZYAN_FAILED(ZydisDecoderDecodeFull(&code->decoder, code->bytes + address,
					       code->end - address, &found->is, found->operands)))
		return false;
	found->address = address;
	found->next = address + found->is.length;
	return true;
}

bool dn_code_before(const struct dn_code *code, uint32_t address, struct dn_instruction *found)
{
	for (uint32_t back = 1; back <= ZYDIS_MAX_INSTRUCTION_LENGTH; back++)
		if (dn_code_at(code, address - back, found))
			return found->next == address;
	return false;
}

static ZydisRegister whole(ZydisRegister part)
{
	return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, part);
}

static bool writes(const struct dn_instruction *instruction, ZydisRegister which)
{
	/* The decoder describes the instruction, and not what the kernel does meanwhile. */
	if (instruction->is.mnemonic == ZYDIS_MNEMONIC_SYSCALL && which == ZYDIS_REGISTER_RAX)
		return true;
	for (unsigned i = 0; i < instruction->is.operand_count; i++) {
		const ZydisDecodedOperand *operand = &instruction->operands[i];

		if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
		    operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE &&
		    whole(operand->reg.value) == which)
			return true;
	}
	return false;
}

int32_t dn_code_number(const struct dn_code *code, uint32_t address)
{
	struct dn_instruction now = {.address = address};
	const ZydisDecodedOperand *to = &now.operands[0];
	const ZydisDecodedOperand *from = &now.operands[1];
	ZydisRegister holder = ZYDIS_REGISTER_RAX;

	for (int i = 0; i < NUMBER_REACH; i++) {
		if (code->marks[now.address] & DN_MARK_ENTRY ||
		    !dn_code_before(code, now.address, &now))
			break;
		if (!writes(&now, holder))
			continue;
		if (now.is.operand_count_visible != 2 || to->size < 32)
			break;

		bool is_move = now.is.mnemonic == ZYDIS_MNEMONIC_MOV;

		if (is_move && from->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
			return from->imm.value.u <= INT32_MAX ? (int32_t)from->imm.value.u
							      : DN_NUMBER_UNKNOWN;
		if (from->type != ZYDIS_OPERAND_TYPE_REGISTER)
			break;
		if (now.is.mnemonic == ZYDIS_MNEMONIC_XOR && from->reg.value == to->reg.value)
			return 0;
		if (!is_move)
			break;
		holder = whole(from->reg.value);
	}
	return DN_NUMBER_UNKNOWN;
}
