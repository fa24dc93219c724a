/* The auxiliary vector leads to the loader, the loader's symbols to its list of objects, and that
 * to everything else. Constructors cannot start from their arguments, because musl passes none.
 */
#include "preload/hook_process.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/util.h"
#include "preload/hook.h"
#include "ring/sys.h"

enum {
	PRCTL_GET_AUXV = 0x41555856, /* Linux 6.4 */
	AUXV_MAX = 64,
	PAGE_BYTES = 4096,
	/* A jump reaches 2 GiB; the rest is margin for the sizes of the two objects. */
	REACH_BYTES = 0x70000000,
};

static const void *dynamic_table(const struct link_map *object, Elf64_Sxword tag)
{
	for (const Elf64_Dyn *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
		uintptr_t address = entry->d_un.d_ptr;

		/* glibc relocates these in place, where it can; musl never does. */
		if (entry->d_tag == tag)
			return dn_pointer(address < object->l_addr ? object->l_addr + address
								   : address);
	}
	return NULL;
}

/* Narrows the search to the symbols from *first, and returns where they end. */
static uint32_t symbol_range(const struct link_map *object, const char *name, uint32_t *first)
{
	const uint32_t *table = dynamic_table(object, DT_GNU_HASH);
	uint32_t hash = 5381;

	*first = 0;
	if (!table) {
		table = dynamic_table(object, DT_HASH);
		return table ? table[1] : 0;
	}
	while (*name)
		hash = hash * 33 + (unsigned char)*name++;

	uint32_t bucket_count = table[0];
	uint32_t first_hashed = table[1];
	const uint32_t *buckets = table + 4 + 2 * (size_t)table[2];
	uint32_t last = bucket_count ? buckets[hash % bucket_count] : 0;

	if (!last)
		return 0;
	*first = last;
	while (!(buckets[bucket_count + last - first_hashed] & 1))
		last++;
	return last + 1;
}

static void *find_symbol(const struct link_map *object, const char *name)
{
	const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
	const char *names = dynamic_table(object, DT_STRTAB);
	uint32_t index;
	uint32_t end = symbol_range(object, name, &index);

	for (; symbols && names && index < end; index++)
		if (symbols[index].st_shndx != SHN_UNDEF &&
		    !strcmp(names + symbols[index].st_name, name))
			return dn_pointer(object->l_addr + symbols[index].st_value);
	return NULL;
}

/* For an object that the kernel mapped, whose ELF header is at base. */
static struct link_map describe(uintptr_t base)
{
	const Elf64_Ehdr *file = dn_pointer(base);
	struct link_map object = {.l_addr = base};

	if (!file || memcmp(file->e_ident, ELFMAG, SELFMAG) != 0 || file->e_type != ET_DYN)
		return object;

	const Elf64_Phdr *headers = dn_pointer(base + file->e_phoff);

	for (unsigned i = 0; i < file->e_phnum; i++)
		if (headers[i].p_type == PT_DYNAMIC)
			object.l_ld = dn_pointer(base + headers[i].p_vaddr);
	return object;
}

static void read_auxv(struct dn_process *found)
{
	Elf64_auxv_t vector[AUXV_MAX] = {0};
	uintptr_t values[AT_SYSINFO_EHDR + 1] = {0};

	if (dn_sys(SYS_prctl, PRCTL_GET_AUXV, vector, sizeof(vector)) < 0) {
		long fd = dn_sys(SYS_openat, AT_FDCWD, "/proc/self/auxv", O_RDONLY | O_CLOEXEC);

		if (fd < 0)
			return;
		dn_sys(SYS_read, fd, vector, sizeof(vector));
		dn_sys(SYS_close, fd);
	}
	for (size_t i = 0; i < AUXV_MAX && vector[i].a_type != AT_NULL; i++)
		if (vector[i].a_type < DN_COUNT(values))
			values[vector[i].a_type] = vector[i].a_un.a_val;
	found->vdso = values[AT_SYSINFO_EHDR];
	found->loader =
		values[AT_BASE] ? values[AT_BASE] : values[AT_PHDR] & -(uintptr_t)PAGE_BYTES;
	found->headers = values[AT_BASE] ? dn_pointer(values[AT_PHDR]) : NULL;
	found->header_count = values[AT_PHNUM];
}

static void explore(struct dn_process *found)
{
	read_auxv(found);

	struct link_map vdso = describe(found->vdso);
	struct link_map loader = describe(found->loader);
	struct r_debug **musl_debug = find_symbol(&loader, "_dl_debug_addr");

	found->clock_gettime = find_symbol(&vdso, "__vdso_clock_gettime");
	found->stack_start = find_symbol(&loader, "__libc_stack_end");
	found->debug = musl_debug ? *musl_debug : find_symbol(&loader, "_r_debug");
	for (const struct link_map *object = found->debug ? found->debug->r_map : NULL; object;
	     object = object->l_next) {
		found->initial_objects++;
		if (found->libc)
			continue;
		/* A program that names the variable has the one true copy of it. */
		if (!found->environment)
			found->environment = find_symbol(object, "__environ");
		if (musl_debug ? object->l_ld == loader.l_ld
			       : find_symbol(object, "gnu_get_libc_version") != NULL)
			found->libc = object;
	}
}

const struct dn_process *dn_process_get(void)
{
	static struct dn_process process;
	static atomic_bool explored;

	/* Pairs with the release below. Callers that race here store the same values. */
	if (!atomic_load_explicit(&explored, memory_order_acquire)) {
		struct dn_process found = {0};

		explore(&found);
		process = found;
		atomic_store_explicit(&explored, true, memory_order_release);
	}
	return &process;
}

bool dn_process_is_alone(void)
{
	struct stat tasks = {0};

	if (dn_sys(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks) == 0)
		return tasks.st_nlink == 3; /* two, and one for each thread */
	/* This changes nothing, and fails if there is another thread; but filters often deny it. */
	return dn_sys(SYS_unshare, CLONE_THREAD) == 0;
}

void *dn_scratch_get(size_t size)
{
	long address =
		dn_sys(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	return address < 0 ? NULL : dn_pointer(address);
}

void dn_scratch_put(void *scratch, size_t size)
{
	if (scratch)
		dn_sys(SYS_munmap, scratch, size);
}

int dn_protect(uintptr_t start, size_t size, int protection)
{
	return (int)dn_sys(SYS_mprotect, start - start % PAGE_BYTES, size + start % PAGE_BYTES,
			   protection);
}

bool dn_is_within_reach(uintptr_t address)
{
	intptr_t distance = (intptr_t)(address - (uintptr_t)dn_is_within_reach);

	return distance > -REACH_BYTES && distance < REACH_BYTES;
}

static char **environment(const struct dn_process *process)
{
	if (process->environment && *process->environment)
		return *process->environment;
	if (!process->stack_start)
		return NULL;

	/* glibc sets environ in its constructor. Until then: argc, the arguments, NULL. */
	long *stack = *process->stack_start;

	return (char **)(stack + 1 + stack[0] + 1);
}

const char *dn_hook_getenv(const char *name)
{
	size_t length = strlen(name);

	for (char **entry = environment(dn_process_get()); entry && *entry; entry++)
		if (!strncmp(*entry, name, length) && (*entry)[length] == '=')
			return *entry + length + 1;
	return NULL;
}

int dn_hook_clock_gettime(clockid_t clock, struct timespec *time)
{
	const struct dn_process *process = dn_process_get();

	if (process->clock_gettime)
		return process->clock_gettime(clock, time);
	return (int)dn_sys(SYS_clock_gettime, clock, time);
}
