/* The kept state. A service dies in the midst of its work, the input damages the memory that it
 * leaves, and the next must either refuse that or serve from it without a fault.
 *
 * An input is the mount's shape, some patches, and requests for the second service. A patch names a
 * region, and a place among those of its lines that hold anything, so no layout is known here.
 */
#include <unistd.h>

#include "common/attr.h"
#include "service.h"

enum {
	PATCHES_MAX = 8,
	LINES_MAX = 1024,
	LINE_BYTES = 128,
	STEPS_MAX = 64,
};

enum how {
	SET_BYTE,
	SET_WORD,
	SET_LONG,
	ADD_TO_WORD,
	FILL,
	COPY_LINE,
	TRUNCATE,
	HOWS,
};

struct patch {
	uint8_t region, how;
	uint16_t line;
	uint8_t offset;
	uint64_t value;
} __attribute__((packed));

struct damage {
	unsigned count;
	struct patch patches[PATCHES_MAX];
};

/* The ends of their names. File data is left alone: any bytes are valid there. */
static const char *const regions[] = {"files", "ledger", "index"};

const char fuzz_name[] = "kept";

static size_t lines_find(int fd, off_t lines[LINES_MAX])
{
	static const char zeros[LINE_BYTES];
	char page[DN_PAGE_BYTES];
	size_t count = 0;

	for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at += DN_PAGE_BYTES) {
		ssize_t size = pread(fd, page, sizeof(page), at);

		for (ssize_t i = 0; i + LINE_BYTES <= size && count < LINES_MAX; i += LINE_BYTES)
			if (memcmp(page + i, zeros, LINE_BYTES))
				lines[count++] = at + i;
	}
	return count;
}

static void patch_apply(int fd, const struct patch *patch, const off_t *lines, size_t count)
{
	off_t at = lines[patch->line % count] + patch->offset;
	union {
		uint8_t bytes[2 * LINE_BYTES + 1];
		uint32_t word;
		uint64_t value;
	} with = {.value = patch->value};
	size_t size = sizeof(with.word);

	switch (patch->how % HOWS) {
	case SET_BYTE:
		size = 1;
		break;
	case SET_LONG:
		size = sizeof(with.value);
		break;
	case ADD_TO_WORD:
		assert_true(pread(fd, &with.word, size, at - at % (off_t)size) >= 0);
		with.word += (int8_t)patch->value;
		break;
	case FILL:
		size = sizeof(with.bytes);
		memset(with.bytes, (uint8_t)patch->value, size);
		break;
	case COPY_LINE:
		size = sizeof(with.value);
		assert_true(pread(fd, &with.value, size,
				  lines[(patch->value >> 8) % count] + (patch->value & 0xf8)) >= 0);
		break;
	case TRUNCATE:
		assert_ok(ftruncate(fd, at));
		return;
	}
	at -= size > sizeof(with.value) ? 0 : at % (off_t)size;
	if (at + (off_t)size <= lseek(fd, 0, SEEK_END))
		assert_int_equal(pwrite(fd, with.bytes, size, at), size);
}

static void region_damage(void *context, const char *name, int fd)
{
	const struct damage *damage = context;
	const char *last = strrchr(name, '/') ? strrchr(name, '/') + 1 : name;
	off_t lines[LINES_MAX];
	size_t count = 0;

	for (unsigned i = 0; i < damage->count; i++) {
		if (strcmp(last, regions[damage->patches[i].region % DN_COUNT(regions)]))
			continue;
		count = count ? count : lines_find(fd, lines);
		assert_true(count > 0);
		patch_apply(fd, &damage->patches[i], lines, count);
	}
}

void fuzz_run(struct input *input)
{
	struct service *service = service_create(input);
	struct damage damage = {.count = input_byte(input) % (PATCHES_MAX + 1)};
	struct seed work = {.size = 0};
	unsigned steps = steps_seed(&work, true);

	input_take(input, damage.patches, damage.count * sizeof(struct patch));
	steps_run(service, &(struct input){work.bytes, work.size}, steps);
	service_die(service);
	service_kept_visit(service, region_damage, &damage);
	if (service_restart(service)) {
		steps_run(service, input, STEPS_MAX);
		steps_run(service, &(struct input){work.bytes, work.size}, steps);
	} else {
		assert_true(damage.count > 0);
	}
	service_destroy(service);
}

void fuzz_seeds(seed_sink *sink, void *context)
{
	for (uint64_t number = 0; number < 48; number++) {
		uint64_t random = dn_mix(dn_mix(number) + 1);
		struct patch patch = {number % DN_COUNT(regions), number % HOWS, (uint16_t)random,
				      (uint8_t)(random >> 16), dn_mix(random)};
		struct seed seed = {.size = 0};

		seed_add_byte(&seed, number < 2 * SHAPES ? number : random >> 32);
		seed_add_byte(&seed, number >= 2 * SHAPES);
		seed_add(&seed, &patch, number >= 2 * SHAPES ? sizeof(patch) : 0);
		sink(context, &seed);
	}
}
