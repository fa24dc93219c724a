#include "preload/hook_object.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>

#include "common/util.h"
#include "preload/hook.h"
#include "preload/hook_process.h"
#include "ring/sys.h"

enum {
	NOTES_BYTES_MAX = 256,
	BUILD_ID_BYTES_MIN = 8,
	HASH_CHUNK_BYTES = 32 << 10,
	FRONT_BYTES = 1024,
};

int dn_hook_peek(void *to, uintptr_t from, size_t size)
{
	struct iovec local = {to, size};
	struct iovec remote = {dn_pointer(from), size};
	long copied = dn_sys(SYS_process_vm_readv, dn_sys(SYS_gettid), &local, 1, &remote, 1);

	if (from && (copied == -EPERM || copied == -ENOSYS)) {
		memcpy(to, dn_pointer(from), size); /* a filter leaves no other way */
		return 0;
	}
	return copied == (long)size ? 0 : -EFAULT;
}

static int read_headers(struct dn_object *object, uintptr_t address, size_t count)
{
	if (count > DN_OBJECT_HEADERS_MAX)
		return -ENOEXEC;
	object->header_count = count;
	return dn_hook_peek(object->headers, address, count * sizeof(Elf64_Phdr));
}

int dn_object_open(struct dn_object *object, const struct link_map *link)
{
	const struct dn_process *process = dn_process_get();
	Elf64_Ehdr file = {0};
	int status = -ENOEXEC;

	object->base = link->l_addr;
	if (!link->l_prev && process->headers)
		status = read_headers(object, (uintptr_t)process->headers, process->header_count);
	else if (dn_hook_peek(&file, object->base, sizeof(file)) == 0 &&
		 !memcmp(file.e_ident, ELFMAG, SELFMAG))
		status = read_headers(object, object->base + file.e_phoff, file.e_phnum);
	if (status < 0)
		return status;
	/* An object need not begin at its base, so these may have been another's headers. */
	for (unsigned i = 0; i < object->header_count; i++)
		if (object->headers[i].p_type == PT_DYNAMIC &&
		    object->base + object->headers[i].p_vaddr == (uintptr_t)link->l_ld)
			return 0;
	return -ENOEXEC;
}

void dn_key_absorb(struct dn_plan_key *key, const void *bytes, size_t size)
{
	const char *from = bytes;
	uint64_t words[DN_COUNT(key->id)];

	for (size_t at = 0; at < size; at += sizeof(words)) {
		if (size - at >= sizeof(words)) {
			memcpy(words, from + at, sizeof(words));
		} else {
			memset(words, 0, sizeof(words));
			memcpy(words, from + at, size - at);
		}
		for (size_t i = 0; i < DN_COUNT(words); i++)
			key->id[i] = dn_mix(key->id[i] + words[i] + 1);
	}
}

static bool absorb_build_id(const struct dn_object *object, const Elf64_Phdr *header,
			    struct dn_plan_key *key)
{
	uint8_t notes[NOTES_BYTES_MAX];
	size_t size = dn_min(header->p_filesz, sizeof(notes));
	size_t unit = header->p_align == 8 ? 8 : 4;
	Elf64_Nhdr note;

	if (header->p_type != PT_NOTE ||
	    dn_hook_peek(notes, object->base + header->p_vaddr, size) < 0)
		return false;
	for (size_t at = 0; at + sizeof(note) <= size;) {
		memcpy(&note, notes + at, sizeof(note));

		size_t id = dn_round_up(at + sizeof(note) + note.n_namesz, unit);

		if (note.n_type == NT_GNU_BUILD_ID && note.n_descsz >= BUILD_ID_BYTES_MIN &&
		    id + note.n_descsz <= size && !memcmp(notes + at + sizeof(note), "GNU", 4)) {
			dn_key_absorb(key, notes + id, note.n_descsz);
			return true;
		}
		at = dn_round_up(id + note.n_descsz, unit);
	}
	return false;
}

static int absorb_code(const struct dn_object *object, struct dn_plan_key *key)
{
	void *chunk = dn_scratch_get(HASH_CHUNK_BYTES);
	int status = chunk ? 0 : -ENOMEM;

	for (unsigned i = 0; i < object->header_count; i++) {
		const Elf64_Phdr *header = &object->headers[i];
		size_t total = dn_segment_is_code(header) ? header->p_filesz : 0;

		for (size_t at = 0; at < total && status == 0; at += HASH_CHUNK_BYTES) {
			size_t size = dn_min(total - at, HASH_CHUNK_BYTES);

			status = dn_hook_peek(chunk, object->base + header->p_vaddr + at, size);
			dn_key_absorb(key, chunk, size);
		}
	}
	dn_scratch_put(chunk, HASH_CHUNK_BYTES);
	return status;
}

int dn_object_key(const struct dn_object *object, enum dn_plan_kind kind, struct dn_plan_key *key)
{
	*key = (struct dn_plan_key){.version = DN_PLAN_VERSION, .kind = kind};
	for (unsigned i = 0; i < object->header_count; i++)
		if (dn_segment_is_code(&object->headers[i]))
			key->code_bytes += object->headers[i].p_filesz;
	/* Backwards, because linkers put the build id after their other notes. */
	for (unsigned i = object->header_count; i-- > 0;)
		if (absorb_build_id(object, &object->headers[i], key))
			return 0;
	return absorb_code(object, key);
}

/* The beginning of an object, as it is in its file and as it was loaded. */
struct front {
	union {
		Elf64_Ehdr header;
		uint8_t stored[FRONT_BYTES];
	};
	uint8_t loaded[FRONT_BYTES];
};

static bool front_has_build_id(const struct dn_object *object)
{
	for (unsigned i = 0; i < object->header_count; i++)
		if (object->headers[i].p_offset + object->headers[i].p_filesz <= FRONT_BYTES &&
		    absorb_build_id(object, &object->headers[i], &(struct dn_plan_key){0}))
			return true;
	return false;
}

/* From the first executable section to the last; empty if the file does not say. */
static struct dn_span read_code_sections(long fd, const Elf64_Ehdr *file)
{
	struct dn_span span = {UINT64_MAX, 0};

	for (unsigned i = 0; i < file->e_shnum; i++) {
		Elf64_Shdr section = {0};
		uint64_t offset = file->e_shoff + (uint64_t)i * file->e_shentsize;

		if (dn_sys(SYS_pread64, fd, &section, sizeof(section), offset) != sizeof(section))
			return (struct dn_span){0};
		if (section.sh_flags & SHF_EXECINSTR) {
			span.start = dn_min(span.start, section.sh_addr);
			span.end = dn_max(span.end, section.sh_addr + section.sh_size);
		}
	}
	return span;
}

/* Some linkers put headers, code and constants in one segment, and megabytes of tables are sure to
 * hold something that reads as a system call. Only the file's sections tell them apart. */
struct dn_span dn_object_code(const struct dn_object *object, const Elf64_Phdr *segment,
			      const char *path)
{
	struct dn_span whole = {segment->p_vaddr, segment->p_vaddr + segment->p_filesz}, code = {0};

	if (segment->p_offset || !front_has_build_id(object))
		return whole;

	struct front *front = dn_scratch_get(sizeof(*front));
	long fd = dn_sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	/* The path may lead to another build by now. */
	if (front && fd >= 0 &&
	    dn_sys(SYS_pread64, fd, front->stored, FRONT_BYTES, 0) == FRONT_BYTES &&
	    dn_hook_peek(front->loaded, object->base + whole.start, FRONT_BYTES) == 0 &&
	    !memcmp(front->stored, front->loaded, FRONT_BYTES))
		code = read_code_sections(fd, &front->header);
	if (fd >= 0)
		dn_sys(SYS_close, fd);
	dn_scratch_put(front, sizeof(*front));
	code.start = dn_max(code.start, whole.start);
	code.end = dn_min(code.end, whole.end);
	return code.start < code.end ? code : whole;
}
