/* Which processor this is, for the choice of a way to copy. It needs no C library. */
#pragma once

#include <stdbool.h>
#ifdef __x86_64__
#include <cpuid.h>

/* We ask late, and once in each file that calls this, as a hypervisor takes its time. */
static inline bool dn_processor_is_zen5(void)
{
	const unsigned zen5_family = 0x1a;
	static _Atomic unsigned family;
	unsigned known = family, version = 0, ignored;

	if (!known) {
		__get_cpuid(1, &version, &ignored, &ignored, &ignored);
		family = known = (version >> 8 & 0xf) + (version >> 20 & 0xff);
	}
	return known == zen5_family;
}
#else
static inline bool dn_processor_is_zen5(void)
{
	return false;
}
#endif
