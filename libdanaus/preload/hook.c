/* Applying a plan to the C library.
 *
 * All that can fail comes before the first byte of the library changes. Its code stays executable
 * throughout, because a policy that forbids modified code would not let it become so again.
 */
#include "preload/hook.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "preload/hook_entry.h"
#include "preload/hook_loader.h"
#include "preload/hook_object.h"
#include "preload/hook_plan.h"
#include "preload/hook_process.h"
#include "ring/sys.h"

#ifdef __x86_64__

enum {
	PAGE_BYTES = 4096,
	POPULATE_WRITE = 23, /* for madvise(2), from Linux 5.14 */
};

struct library {
	struct dn_object object;
	const Elf64_Phdr *code;
	const struct dn_plan *plan;
};

static int open_library(struct library *library)
{
	const struct link_map *link = dn_process_get()->libc;
	struct dn_object *object = &library->object;

	if (!link || dn_object_open(object, link) < 0)
		return -ENOEXEC;
	library->code = NULL;
	for (unsigned i = 0; i < object->header_count; i++) {
		if (!dn_segment_is_code(&object->headers[i]))
			continue;
		if (library->code)
			return -ENOEXEC;
		library->code = &object->headers[i];
	}
	if (!library->code)
		return -ENOEXEC;
	return dn_is_within_reach(object->base) ? 0 : -ERANGE;
}

/* The library's variables stay out of the image: they are the program's business. */
static void describe_library(struct dn_draft *draft, void *context)
{
	const struct library *library = context;
	const struct dn_object *object = &library->object;

	draft->image.base = object->base;
	draft->image.code = library->code->p_vaddr;
	for (unsigned i = 0; i < object->header_count; i++) {
		const Elf64_Phdr *header = &object->headers[i];

		if (header->p_type == PT_GNU_EH_FRAME)
			draft->image.functions = header->p_vaddr;
		if (header->p_type == PT_GNU_RELRO ||
		    (header->p_type == PT_LOAD && !(header->p_flags & PF_W)))
			dn_draft_write(draft, header->p_vaddr,
				       dn_pointer(object->base + header->p_vaddr),
				       header->p_filesz);
	}
}

static bool is_wanted(const struct dn_plan_site *site)
{
	return site->number == DN_NUMBER_UNKNOWN ||
	       (site->number < DN_SYSCALLS_MAX && dn_dispatch_wanted[site->number]);
}

static uint8_t *window_of(const struct library *library, const struct dn_plan_site *site)
{
	return dn_pointer(library->object.base + site->window);
}

/* Returns the number of slots needed, or -errno. */
static int check_sites(const struct library *library)
{
	const struct dn_plan *plan = library->plan;
	const Elf64_Phdr *code = library->code;
	int count = 0;

	for (const struct dn_plan_site *site = plan->sites; site < plan->sites + plan->site_count;
	     site++) {
		if (!is_wanted(site))
			continue;
		if (site->form == DN_SITE_UNPATCHABLE)
			return -ENOTSUP;
		if (site->window < code->p_vaddr ||
		    site->window + site->window_bytes > code->p_vaddr + code->p_filesz ||
		    memcmp(window_of(library, site), site->original, site->window_bytes) != 0)
			return -ESTALE;
		count++;
	}
	return count ? count : -ENOEXEC;
}

static void add_distance(void *field, uintptr_t to, uintptr_t from)
{
	uint32_t distance;

	memcpy(&distance, field, sizeof(distance));
	distance += to - from;
	memcpy(field, &distance, sizeof(distance));
}

static void fill_slot(const struct library *library, const struct dn_plan_site *site,
		      struct dn_slot *slot)
{
	const char *entry = site->form == DN_SITE_RECHECK ? dn_hook_enter_recheck : dn_hook_enter;

	*slot = site->slot;
	add_distance(slot->code + site->entry_link, (uintptr_t)entry, (uintptr_t)slot);
	for (unsigned i = 0; i < site->link_count; i++)
		add_distance((char *)slot + site->links[i], library->object.base, (uintptr_t)slot);
}

static void patch_window(const struct library *library, const struct dn_plan_site *site,
			 struct dn_slot *slot)
{
	uint8_t *window = window_of(library, site);
	uint32_t distance = (uintptr_t)slot - (uintptr_t)(window + DN_JUMP_BYTES);

	memcpy(window, site->patched, site->window_bytes);
	memcpy(window + 1, &distance, sizeof(distance));
}

static void for_wanted_sites(const struct library *library,
			     void (*act)(const struct library *library,
					 const struct dn_plan_site *site, struct dn_slot *slot))
{
	struct dn_slot *slot = dn_hook_slots;

	for (uint32_t i = 0; i < library->plan->site_count; i++)
		if (is_wanted(&library->plan->sites[i]))
			act(library, &library->plan->sites[i], slot++);
}

/* It costs less than a fault for each page, and may fail. */
static void populate(uintptr_t start, size_t size)
{
	if (size > PAGE_BYTES)
		dn_sys(SYS_madvise, start, size, POPULATE_WRITE);
}

static void copy_pages(const struct library *library)
{
	uintptr_t start = 0, end = 0;

	for (uint32_t i = 0; i < library->plan->site_count; i++) {
		const struct dn_plan_site *site = &library->plan->sites[i];
		uintptr_t page = (uintptr_t)window_of(library, site) & -(uintptr_t)PAGE_BYTES;

		if (!is_wanted(site))
			continue;
		if (page > end) {
			populate(start, end - start);
			start = page;
		}
		end = page + PAGE_BYTES;
	}
	populate(start, end - start);
}

static int patch_code(const struct library *library)
{
	uintptr_t start = library->object.base + library->code->p_vaddr;
	size_t size = library->code->p_filesz;
	int status = dn_protect(start, size, PROT_READ | PROT_WRITE | PROT_EXEC);
	uint64_t all = ~(uint64_t)0;
	uint64_t blocked = 0;

	if (status < 0)
		return status;
	copy_pages(library);
	/* An earlier constructor may have installed a handler, which could meet half a patch. */
	dn_sys(SYS_rt_sigprocmask, SIG_SETMASK, &all, &blocked, sizeof(all));
	for_wanted_sites(library, patch_window);
	dn_protect(start, size, PROT_READ | PROT_EXEC);
	dn_loader_watch();
	dn_sys(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof(blocked));
	return 0;
}

static int apply(const struct library *library)
{
	int count = check_sites(library);

	if (count < 0)
		return count;

	size_t size = count * sizeof(struct dn_slot);
	int status = dn_protect((uintptr_t)dn_hook_slots, size, PROT_READ | PROT_WRITE);

	if (status < 0)
		return status;
	populate((uintptr_t)dn_hook_slots, size);
	for_wanted_sites(library, fill_slot);
	status = dn_protect((uintptr_t)dn_hook_slots, size, PROT_READ | PROT_EXEC);
	return status < 0 ? status : patch_code(library);
}

static int apply_file(struct library *library, int fd)
{
	struct stat file = {0};

	if (dn_sys(SYS_fstat, fd, &file) < 0 || (size_t)file.st_size < sizeof(struct dn_plan))
		return -EPROTO;

	long address = dn_sys(SYS_mmap, 0, file.st_size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd);

	if (address < 0)
		return (int)address;

	const struct dn_plan *plan = library->plan = dn_pointer(address);
	bool is_whole =
		plan->site_count <= DN_SLOTS &&
		(size_t)file.st_size == sizeof(*plan) + plan->site_count * sizeof(plan->sites[0]);
	int status = is_whole ? apply(library) : -EPROTO;

	dn_sys(SYS_munmap, address, file.st_size);
	return status;
}

int dn_hook_install(int socket)
{
	struct library library;
	struct dn_plan_key key;
	int status = dn_process_is_alone() ? open_library(&library) : -EBUSY;

	if (status == 0)
		status = dn_object_key(&library.object, DN_PLAN_LIBRARY, &key);
	if (status < 0)
		return status;

	int fd = dn_plan_fetch(socket, &key, describe_library, &library);

	if (fd < 0)
		return fd;
	status = apply_file(&library, fd);
	dn_sys(SYS_close, fd);
	return status;
}

#else

int dn_hook_install(int socket)
{
	(void)socket;
	return -ENOSYS;
}

#endif
