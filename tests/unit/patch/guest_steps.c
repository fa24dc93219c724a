/* Scenarios that take a signal after every single instruction of a call. */
#include <signal.h>
#include <string.h>
#include <ucontext.h>

#include "guest.h"

enum {
	TRAP_FLAG = 0x100,
	STATUS_FLAGS = 0x8d5,
	RED_ZONE = 128,
	XMM_OFFSET = 160, /* in the area that fxsave writes */
	XMM_BYTES = 256,
};

static void (*on_step)(mcontext_t *machine);

static void handle_trap(int signal, siginfo_t *info, void *context)
{
	(void)signal;
	(void)info;
	on_step(&((ucontext_t *)context)->uc_mcontext);
}

__attribute__((noinline)) static void step_through(void (*body)(void), void (*step)(mcontext_t *))
{
	struct sigaction action = {.sa_sigaction = handle_trap, .sa_flags = SA_SIGINFO};

	on_step = step;
	CHECK(sigaction(SIGTRAP, &action, NULL) == 0);
	__builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
	body();
	__builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~TRAP_FLAG);
}

static uint8_t *at(greg_t address)
{
	return (uint8_t *)address;
}

struct state {
	gregset_t registers;
	uint8_t xmm[XMM_BYTES];
	uint8_t red_zone[RED_ZONE / 2]; /* the far half: musl's syscall() uses the near one */
};

static struct state on_entry, at_call, native;
static greg_t call_address, watched, flags;
static enum dn_verdict verdict;

static void capture(struct state *state, const mcontext_t *machine)
{
	memcpy(state->registers, machine->gregs, sizeof(gregset_t));
	memcpy(state->xmm, (char *)machine->fpregs + XMM_OFFSET, XMM_BYTES);
	memcpy(state->red_zone, at(machine->gregs[REG_RSP]) - RED_ZONE, sizeof(state->red_zone));
}

static void watch_registers(mcontext_t *machine)
{
	greg_t *registers = machine->gregs;

	if (registers[REG_RIP] == (greg_t)syscall) {
		registers[REG_EFL] = (registers[REG_EFL] & ~STATUS_FLAGS) | flags;
		for (int i = 0; i < XMM_BYTES; i++)
			((uint8_t *)machine->fpregs)[XMM_OFFSET + i] = i;
		capture(&on_entry, machine);
	}
	/* From the function's entry to its call, keep the red zone filled. */
	if (registers[REG_RIP] >= (greg_t)syscall && registers[REG_RIP] < call_address)
		memset(at(registers[REG_RSP]) - RED_ZONE, 0x5a, sizeof(at_call.red_zone));
	if (!call_address && !memcmp(at(registers[REG_RIP]), "\x0f\x05", 2))
		call_address = registers[REG_RIP];
	if (registers[REG_RIP] == watched)
		capture(&at_call, machine);
}

static void call_with_six_arguments(void)
{
	syscall(SYS_getpid, 11L, 12L, 13L, 14L, 15L, 16L);
}

static enum dn_verdict scramble(struct dn_syscall *call)
{
	CHECK((uintptr_t)__builtin_frame_address(0) % 16 == 0);
	__asm__ volatile(".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
			 "pcmpeqb %%xmm\\n, %%xmm\\n\n"
			 ".endr\n"
			 ".irp r, rdi, rsi, rdx, r8, r9, r10\n"
			 "xor %%\\r, %%\\r\n"
			 ".endr" ::
				 : "rdi", "rsi", "rdx", "r8", "r9", "r10");
	if (call->number != SYS_getpid)
		return DN_PASS;
	if (verdict != DN_PASS)
		memset(call->args, 0, sizeof(call->args));
	return verdict;
}

static void check_state(void)
{
	static const int arguments[] = {REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9};
	static const int kept[] = {REG_RBX, REG_RBP, REG_R12, REG_R13, REG_R14, REG_R15};
	const greg_t *registers = at_call.registers;

	CHECK(registers[REG_RIP] == watched);
	for (int i = 0; i < 6; i++) {
		CHECK(registers[arguments[i]] == 11 + i);
		CHECK(registers[kept[i]] == on_entry.registers[kept[i]]);
	}
	CHECK(!memcmp(at_call.xmm, on_entry.xmm, XMM_BYTES));
	CHECK(!memcmp(at_call.red_zone, native.red_zone, sizeof(native.red_zone)));
	CHECK(registers[REG_RSP] == native.registers[REG_RSP]);
	CHECK(registers[REG_EFL] == native.registers[REG_EFL]);
}

/* Compares the state at the syscall instruction, or just after it, with the unpatched library's. */
static void registers_with_flags(void)
{
	for (int round = 0; round < 7; round++) {
		hook->wanted[SYS_getpid] = round == 6 ? DN_WANT_IF_OURS : round != 2;
		verdict = round == 4 ? DN_ANSWERED : round == 5 ? DN_PASS_THEN : DN_PASS;
		watched = call_address + (verdict == DN_PASS ? 0 : 2);
		memset(&at_call, 0, sizeof(at_call));
		step_through(call_with_six_arguments, watch_registers);
		if (round == 1) {
			native = at_call;
			CHECK(hook->install() == 0);
			hook->dispatch = scramble;
		}
		if (round > 1)
			check_state();
	}
	CHECK(hook->calls[SYS_getpid] == 3);
}

static void registers(void)
{
	flags = strtol(guest_arguments[0], NULL, 16) & STATUS_FLAGS;
	registers_with_flags();
}

#ifdef __GLIBC__
#include <sys/stat.h>
#include <unwind.h>

static void *landmark;
static unsigned steps, lost;

static _Unwind_Reason_Code seek_landmark(struct _Unwind_Context *context, void *found)
{
	*(bool *)found |= _Unwind_GetIP(context) == (uintptr_t)landmark;
	return _URC_NO_REASON;
}

static void unwind(mcontext_t *machine)
{
	bool found = false;

	(void)machine;
	if (!landmark)
		return;
	_Unwind_Backtrace(seek_landmark, &found);
	steps++;
	lost += !found;
}

static enum dn_verdict vary(struct dn_syscall *call)
{
	return call->number == SYS_dup	   ? DN_ANSWERED
	       : call->number == SYS_close ? DN_PASS_THEN
					   : DN_PASS;
}

/* glibc's read without cancellation, whose instruction has to move. */
extern ssize_t __read_nocancel(int fd, void *buffer, size_t size);

static void call_variously(void)
{
	struct stat status;

	landmark = __builtin_return_address(0);
	CHECK(read(-1, &status, 1) == -1 && __read_nocancel(-1, &status, 1) == -1);
	CHECK(stat("/", &status) == 0 && syscall(SYS_getppid) > 0);
	CHECK(dup(0) == SYS_dup && close(-1) == -1);
	landmark = NULL;
}

static void unwinding(void)
{
	hook->dispatch = vary;
	hook->wanted[SYS_read] = DN_WANT_IF_OURS;
	step_through(call_variously, unwind);
	CHECK(steps > 500 && lost == 0);
}
#endif

const struct scenario step_scenarios[] = {
	SCENARIO(registers),
#ifdef __GLIBC__
	SCENARIO(unwinding),
#endif
	{0},
};
