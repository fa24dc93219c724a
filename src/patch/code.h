/* A stretch of x86-64 code: where its instructions start, and where control may enter it.
 *
 * Entries are overestimated on purpose. One too many costs a choice of window; one too few would
 * send a jump into the middle of a patch. The bytes are untrusted.
 */
#pragma once

#include <Zydis/Zydis.h>
#include <stdbool.h>
#include <stdint.h>

enum dn_mark {
	DN_MARK_START = 1,   /* an instruction starts here */
	DN_MARK_ENTRY = 2,   /* control may arrive other than from the instruction before */
	DN_MARK_SYSCALL = 4, /* a syscall instruction starts here */
	DN_MARK_INVALID = 8, /* nothing decodes here */
	DN_MARK_TAKEN = 16,  /* the code computes this address */
};

struct dn_code {
	const uint8_t *bytes; /* borrowed; the code and any data around it, indexed by address */
	uint8_t *marks;	      /* borrowed, and zeroed; one for each byte */
	uint32_t size;	      /* of both */
	uint32_t start, end;  /* of the code */
	ZydisDecoder decoder;
};

struct dn_instruction {
	uint32_t address;
	uint32_t next;
	ZydisDecodedInstruction is;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

/* Decodes from start to end, and sets the marks that the instructions themselves imply. */
void dn_code_sweep(struct dn_code *code);

/* Then marks the entries that data names: jump tables, pointers (as in the file, or moved by base)
 * and the functions listed in the .eh_frame_hdr at the given address. */
void dn_code_mark_tables(struct dn_code *code, uint64_t base, uint32_t functions);

/* The instruction that starts, or ends, at an address. They return false if there is none. */
bool dn_code_at(const struct dn_code *code, uint32_t address, struct dn_instruction *found);
bool dn_code_before(const struct dn_code *code, uint32_t address, struct dn_instruction *found);

/* The number that the syscall instruction at address always has, or DN_NUMBER_UNKNOWN. */
int32_t dn_code_number(const struct dn_code *code, uint32_t address);

/* Whether the instruction after this one may run next. */
bool dn_instruction_continues(const struct dn_instruction *instruction);

/* Where a relative branch or a RIP-relative operand leads. */
int64_t dn_instruction_target(const struct dn_instruction *instruction);
