/* The loader calls an empty function around every change, for a debugger to put a breakpoint on.
 * Where padding follows it, there is room for a jump to us instead. Where there is none, or a
 * debugger came first, new objects are found only when somebody looks for them.
 */
#include "preload/hook_loader.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/util.h"
#include "preload/hook_entry.h"
#include "preload/hook_process.h"

static _Atomic uint64_t generation;

uint64_t dn_loader_generation(void)
{
	/* Pairs with the increment below; without it a walk of the list could miss the change. */
	return atomic_load_explicit(&generation, memory_order_acquire);
}

#ifdef __x86_64__

void dn_hook_loader_event(void)
{
	atomic_fetch_add_explicit(&generation, 1, memory_order_release);
	if (dn_process_get()->debug->r_state == RT_CONSISTENT && dn_hook_objects_changed())
		dn_dispatch(&(struct dn_syscall){.number = SYS_getpid});
}

/* Returns the address of the function's ret, if four bytes of padding follow it; or NULL. */
static uint8_t *find_room(uint8_t *function)
{
	static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};
	/* ret, and how the assemblers' long no-ops and traps begin */
	static const uint8_t padded[][DN_JUMP_BYTES] = {
		{0xc3, 0x66, 0x66, 0x2e, 0x0f},
		{0xc3, 0x66, 0x2e, 0x0f, 0x1f},
		{0xc3, 0xcc, 0xcc, 0xcc, 0xcc},
	};

	if (!memcmp(function, endbr64, sizeof(endbr64)))
		function += sizeof(endbr64);
	for (size_t i = 0; i < DN_COUNT(padded); i++)
		if (!memcmp(function, padded[i], DN_JUMP_BYTES))
			return function;
	return NULL;
}

void dn_loader_watch(void)
{
	uintptr_t function = dn_process_get()->debug->r_brk;
	uint8_t *jump = dn_is_within_reach(function) ? find_room(dn_pointer(function)) : NULL;
	uint32_t distance = (uintptr_t)dn_hook_enter_loader - ((uintptr_t)jump + DN_JUMP_BYTES);

	if (!jump ||
	    dn_protect((uintptr_t)jump, DN_JUMP_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC) < 0)
		return;
	jump[0] = 0xe9;
	memcpy(jump + 1, &distance, sizeof(distance));
	dn_protect((uintptr_t)jump, DN_JUMP_BYTES, PROT_READ | PROT_EXEC);
	generation = 1;
}

#endif
