#include "core/table.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* A slot is 0, or names a file by its index plus one and, in the high half, its generation. */
enum {
	SLOT_FILE = (1 << 15) - 1,
	SLOT_HELD = 1 << 15,
};

struct dn_table dn_light_table, dn_borrowed_table;

static struct dn_file files[DN_TABLE_FILES];
static _Atomic uint64_t taken[DN_TABLE_FILES / 64];
static uint64_t orphans[DN_COUNT(taken)];

static struct dn_file *file_of(uint32_t slot)
{
	return slot ? &files[(slot & SLOT_FILE) - 1] : NULL;
}

static uint32_t slot_of(const struct dn_file *file)
{
	return file ? (uint32_t)file->generation << 16 | (dn_file_index(file) + 1) : 0;
}

uint32_t dn_file_index(const struct dn_file *file)
{
	return (uint32_t)(file - files);
}

static struct dn_file *blank(struct dn_file *file)
{
	file->generation++;
	file->node = 0;
	file->is_borrowed = file->is_orphan = false;
	/* Relaxed: no other thread uses the file yet. */
	atomic_store_explicit(&file->handle, 0, memory_order_relaxed);
	atomic_store_explicit(&file->position, &file->own_position, memory_order_relaxed);
	atomic_store_explicit(&file->own_position, 0, memory_order_relaxed);
	/* Pairs with try_reference(); whoever finds the file alive may be the one to release it. */
	atomic_store_explicit(&file->references, 1, memory_order_release);
	return file;
}

struct dn_file *dn_file_new(void)
{
	for (size_t word = 0; word < DN_COUNT(taken); word++) {
		uint64_t bits = atomic_load(&taken[word]);

		while (~bits)
			if (atomic_compare_exchange_weak(&taken[word], &bits, bits | (bits + 1)))
				return blank(&files[word * 64 + __builtin_ctzll(~bits)]);
	}
	return NULL;
}

long dn_file_put(struct dn_file *file)
{
	if (atomic_fetch_sub(&file->references, 1) != 1)
		return 0;

	uint32_t index = dn_file_index(file);
	long result = file->is_orphan ? 0 : dn_file_release(file);

	atomic_fetch_and(&taken[index / 64], ~((uint64_t)1 << index % 64));
	return result;
}

static bool try_reference(struct dn_file *file)
{
	uint32_t count = atomic_load(&file->references);

	while (count)
		if (atomic_compare_exchange_weak(&file->references, &count, count + 1))
			return true;
	return false;
}

static struct dn_file *get(struct dn_table *table, int fd)
{
	for (uint32_t slot; (slot = dn_table_slot(table, fd));) {
		struct dn_file *file = file_of(slot);

		if (!try_reference(file))
			continue;
		if ((dn_table_slot(table, fd) | SLOT_HELD) == (slot | SLOT_HELD))
			return file;
		dn_file_put(file);
	}
	return NULL;
}

dn_node_id dn_table_peek_readable(int fd)
{
	uint32_t slot = dn_table_slot(&dn_light_table, fd);
	const struct dn_file *file = file_of(slot);

	if (!file || file->type != S_IFREG || (file->flags & O_ACCMODE) == O_WRONLY)
		return 0;

	dn_node_id node = file->node;

	/* The file is reused only after the slot has changed; without the fence we could read its
	 * next node, and yet find the slot as it was. */
	atomic_thread_fence(memory_order_acquire);
	return dn_table_slot(&dn_light_table, fd) == slot ? node : 0;
}

static int next(struct dn_table *table, int fd)
{
	for (int end = atomic_load(&table->end); fd < end; fd++)
		if (dn_table_slot(table, fd))
			return fd;
	return -1;
}

static void shrink(struct dn_table *table)
{
	atomic_fetch_sub(&table->count, 1);
	atomic_store_explicit(&table->has_shrunk, true, memory_order_relaxed);
}

static void set(struct dn_table *table, int fd, struct dn_file *file)
{
	if (file) {
		int end = atomic_load(&table->end);

		while (end <= fd && !atomic_compare_exchange_weak(&table->end, &end, fd + 1))
			;
		atomic_fetch_add(&file->references, 1);
		atomic_fetch_add(&table->count, 1);
	}

	struct dn_file *before = file_of(atomic_exchange(&table->slots[fd], slot_of(file)));

	if (before) {
		shrink(table);
		dn_file_put(before);
	}
}

bool dn_table_take(int fd, struct dn_file **file)
{
	uint32_t slot = dn_table_slot(&dn_light_table, fd);

	do
		if (slot & SLOT_HELD)
			return false;
	while (slot && !atomic_compare_exchange_weak(&dn_light_table.slots[fd], &slot, 0));
	if (slot)
		shrink(&dn_light_table);
	*file = file_of(slot);
	return true;
}

bool dn_table_hold(int fd, const struct dn_file *file)
{
	uint32_t slot = slot_of(file);

	return atomic_compare_exchange_strong(&dn_light_table.slots[fd], &slot, slot | SLOT_HELD);
}

struct dn_file *dn_table_get(int fd)
{
	return get(&dn_light_table, fd);
}

bool dn_table_any_light(void)
{
	return atomic_load(&dn_light_table.count) > 0;
}

int dn_table_next_light(int fd)
{
	return next(&dn_light_table, fd);
}

void dn_table_set(int fd, struct dn_file *file)
{
	set(&dn_light_table, fd, file);
}

struct dn_file *dn_table_get_borrowed(int fd)
{
	return get(&dn_borrowed_table, fd);
}

bool dn_table_is_borrowed_as(int fd, const struct dn_file *file)
{
	return dn_table_slot(&dn_borrowed_table, fd) == slot_of(file);
}

bool dn_table_any_borrowed(void)
{
	return atomic_load(&dn_borrowed_table.count) > 0;
}

int dn_table_next_borrowed(int fd)
{
	return next(&dn_borrowed_table, fd);
}

void dn_table_set_borrowed(int fd, struct dn_file *file)
{
	set(&dn_borrowed_table, fd, file);
}

static bool judge(uint32_t index, uint32_t descriptors)
{
	const struct dn_file *file = &files[index];

	if (file->is_borrowed || file->is_orphan)
		return false;
	if (!descriptors)
		orphans[index / 64] |= (uint64_t)1 << index % 64;
	return descriptors && file->references > descriptors;
}

bool dn_table_find_orphans(void)
{
	static uint32_t descriptors[DN_TABLE_FILES];
	bool has_surplus = false;
	uint32_t end = 0;

	for (int fd = 0; (fd = next(&dn_light_table, fd)) >= 0; fd++) {
		uint32_t number = dn_table_slot(&dn_light_table, fd) & SLOT_FILE;

		if (number)
			descriptors[number - 1]++;
		end = dn_max(end, number);
	}
	for (uint32_t word = 0; word < DN_COUNT(taken); word++) {
		orphans[word] = 0;
		for (uint64_t bits = taken[word]; bits; bits &= bits - 1) {
			uint32_t index = word * 64 + __builtin_ctzll(bits);

			has_surplus |= judge(index, descriptors[index]);
		}
	}
	memset(descriptors, 0, end * sizeof(*descriptors));
	return has_surplus;
}

void dn_table_release_orphans(void)
{
	for (uint32_t word = 0; word < DN_COUNT(orphans); word++) {
		for (uint64_t bits = orphans[word]; bits; bits &= bits - 1) {
			struct dn_file *file = &files[word * 64 + __builtin_ctzll(bits)];

			file->is_orphan = true;
			dn_file_release(file);
		}
	}
}

bool dn_table_has_shrunk(void)
{
	return dn_light_table.has_shrunk && atomic_exchange(&dn_light_table.has_shrunk, false);
}

void dn_table_note_shrinking(void)
{
	dn_light_table.has_shrunk = true;
}

/* Marks the files that are kept as taken, with a reference for each descriptor. */
static void inherit(struct dn_table *table, bool (*keep)(struct dn_file *file))
{
	table->count = 0;
	for (int fd = 0; (fd = next(table, fd)) >= 0; fd++) {
		struct dn_file *file = file_of(table->slots[fd]);

		if (!file || (!file->references && !file->is_borrowed && !keep(file))) {
			table->slots[fd] = 0;
			continue;
		}
		file->references++;
		taken[dn_file_index(file) / 64] |= (uint64_t)1 << dn_file_index(file) % 64;
		table->slots[fd] = slot_of(file);
		table->count++;
	}
}

void dn_table_inherit(bool (*keep)(struct dn_file *file))
{
	for (size_t word = 0; word < DN_COUNT(taken); word++) {
		if (!taken[word])
			continue;
		for (uint64_t bits = taken[word]; bits; bits &= bits - 1)
			files[word * 64 + __builtin_ctzll(bits)].references = 0;
		taken[word] = 0;
	}
	inherit(&dn_light_table, keep);
	inherit(&dn_borrowed_table, keep);
}
