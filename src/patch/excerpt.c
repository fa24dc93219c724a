/* An excerpt starts at an arbitrary byte, but x86 decoding falls into step within a few
 * instructions, so by its middle the boundaries are the true ones. What remains is to tell code
 * from the tables that some objects keep among it. A wrong yes costs only speed, so doubt means
 * yes.
 */
#include "patch/excerpt.h"

#include "common/util.h"
#include "patch/code.h"

enum {
	/* The code just before a call, which must look like a compiler's. */
	LEAD_BYTES = 96,
	/* How near before a call the load of its number vouches for it, whatever came earlier. */
	LOAD_REACH = 32,
	NUMBERS_END = 1024,
};

/* x86-64 calls that take no descriptor or path, and neither start nor confine a process. */
static const uint16_t harmless[] = {
	10,  /* mprotect */
	11,  /* munmap */
	12,  /* brk */
	13,  /* rt_sigaction */
	14,  /* rt_sigprocmask */
	15,  /* rt_sigreturn */
	24,  /* sched_yield */
	28,  /* madvise */
	35,  /* nanosleep */
	39,  /* getpid */
	96,  /* gettimeofday */
	131, /* sigaltstack */
	158, /* arch_prctl */
	186, /* gettid */
	202, /* futex */
	204, /* sched_getaffinity */
	228, /* clock_gettime */
	230, /* clock_nanosleep */
	231, /* exit_group */
	234, /* tgkill */
	309, /* getcpu */
	318, /* getrandom */
	324, /* membarrier */
	334, /* rseq */
};

static bool is_harmless(int32_t number)
{
	for (size_t i = 0; i < DN_COUNT(harmless); i++)
		if (harmless[i] == number)
			return true;
	return false;
}

/* Instructions that data often decodes as, and that applications do not contain. */
static bool is_implausible(const struct dn_code *code, const struct dn_instruction *instruction)
{
	const ZydisDecodedInstruction *is = &instruction->is;
	const uint8_t *bytes = code->bytes + instruction->address;

	/* Arithmetic on a byte in memory, through the first opcodes: tables of small numbers. */
	if (bytes[0] < 0x04 && is->raw.modrm.mod == 0 && bytes[1] < 0x20 && is->operand_width == 8)
		return true;
	switch (is->meta.category) {
	case ZYDIS_CATEGORY_IO:
	case ZYDIS_CATEGORY_IOSTRINGOP:
	case ZYDIS_CATEGORY_SEGOP:
	case ZYDIS_CATEGORY_SYSRET:
		return true;
	default:
		return is->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR ||
		       (is->attributes & ZYDIS_ATTRIB_IS_PRIVILEGED &&
			is->mnemonic != ZYDIS_MNEMONIC_HLT);
	}
}

static bool loads_number(const struct dn_instruction *instruction)
{
	const ZydisDecodedOperand *to = &instruction->operands[0];
	const ZydisDecodedOperand *from = &instruction->operands[1];

	if (instruction->is.mnemonic != ZYDIS_MNEMONIC_MOV ||
	    to->type != ZYDIS_OPERAND_TYPE_REGISTER)
		return false;
	if (to->reg.value != ZYDIS_REGISTER_RAX && to->reg.value != ZYDIS_REGISTER_EAX)
		return false;
	return from->type != ZYDIS_OPERAND_TYPE_IMMEDIATE || from->imm.value.u < NUMBERS_END;
}

static bool follows_code(const struct dn_code *code)
{
	struct dn_instruction now = {.address = DN_EXCERPT_BEFORE};

	while (DN_EXCERPT_BEFORE - now.address < LEAD_BYTES) {
		if (!dn_code_before(code, now.address, &now) || is_implausible(code, &now))
			return false;
		if (DN_EXCERPT_BEFORE - now.address <= LOAD_REACH && loads_number(&now))
			break;
	}
	return true;
}

bool dn_excerpt_makes_call(const struct dn_excerpt *excerpt)
{
	uint8_t marks[sizeof(excerpt->bytes)] = {0};
	struct dn_code code = {.bytes = excerpt->bytes,
			       .marks = marks,
			       .size = sizeof(marks),
			       .end = sizeof(marks)};

	dn_code_sweep(&code);
	if (!(marks[DN_EXCERPT_BEFORE] & DN_MARK_SYSCALL))
		return false;

	int32_t number = dn_code_number(&code, DN_EXCERPT_BEFORE);

	if (number != DN_NUMBER_UNKNOWN && number < NUMBERS_END)
		return !is_harmless(number);
	return follows_code(&code);
}
