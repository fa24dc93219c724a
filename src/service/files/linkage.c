#include "service/files/linkage.h"

#include <elf.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "common/table.h"
#include "common/util.h"

enum {
	SEGMENTS_MAX = 32,
	TAGS_MAX = 128,
};

struct image {
	int fd;
	size_t segment_count;
	Elf64_Phdr segments[SEGMENTS_MAX];
};

/* Returns how many whole items there were. */
static size_t items_read(int fd, void *items, size_t item_size, size_t count, uint64_t offset)
{
	ssize_t got = pread(fd, items, item_size * count, (off_t)offset);

	return got < 0 ? 0 : got / item_size;
}

static void segments_read(struct image *image)
{
	Elf64_Ehdr header;

	if (items_read(image->fd, &header, sizeof(header), 1, 0) &&
	    !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_ident[EI_CLASS] == ELFCLASS64 &&
	    header.e_phentsize == sizeof(Elf64_Phdr))
		image->segment_count =
			items_read(image->fd, image->segments, sizeof(Elf64_Phdr),
				   dn_min(header.e_phnum, SEGMENTS_MAX), header.e_phoff);
}

static const Elf64_Phdr *segment_find(const struct image *image, uint32_t type)
{
	for (size_t i = 0; i < image->segment_count; i++) {
		if (image->segments[i].p_type == type)
			return &image->segments[i];
	}
	return NULL;
}

/* Hashes the string that is loaded at this address. Returns 0 if none is. */
static uint32_t name_at(const struct image *image, uint64_t address)
{
	char name[NAME_MAX + 1] = "";

	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		uint64_t within = address - segment->p_vaddr;

		if (segment->p_type == PT_LOAD && within < segment->p_filesz &&
		    items_read(image->fd, name, 1, NAME_MAX, segment->p_offset + within))
			return (uint32_t)dn_hash_name(0, name) | 1;
	}
	return 0;
}

static void names_read(const struct image *image, const Elf64_Phdr *dynamic,
		       struct dn_linkage *linkage)
{
	Elf64_Dyn tags[TAGS_MAX];
	size_t count =
		items_read(image->fd, tags, sizeof(*tags),
			   dn_min(dynamic->p_filesz / sizeof(*tags), TAGS_MAX), dynamic->p_offset);
	uint64_t strings = 0;

	for (size_t i = 0; i < count && tags[i].d_tag != DT_NULL; i++) {
		if (tags[i].d_tag == DT_STRTAB)
			strings = tags[i].d_un.d_ptr;
	}
	for (size_t i = 0; strings && i < count && tags[i].d_tag != DT_NULL; i++) {
		uint64_t address = strings + tags[i].d_un.d_val;
		uint32_t need;

		if (tags[i].d_tag == DT_SONAME)
			linkage->name = name_at(image, address);
		else if (tags[i].d_tag == DT_NEEDED && linkage->need_count < DN_NEEDS_MAX &&
			 (need = name_at(image, address)))
			linkage->needs[linkage->need_count++] = need;
	}
}

struct dn_linkage dn_linkage_read(int fd)
{
	struct image image = {.fd = fd};

	segments_read(&image);

	const Elf64_Phdr *dynamic = segment_find(&image, PT_DYNAMIC);
	struct dn_linkage linkage = {.interpreted = segment_find(&image, PT_INTERP) != NULL};

	if (dynamic)
		names_read(&image, dynamic, &linkage);
	return linkage;
}
