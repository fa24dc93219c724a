#include "service/files/loaders.h"

#include "common/cleanup.h"
#include "common/clock.h"

/* A load whose libraries lie on another mount is never seen to end. */
#define LOAD_NS (30 * DN_NS_PER_S)

static struct dn_load *load_find(struct dn_loaders *loaders, uint32_t mount, uint32_t thread)
{
	for (size_t i = 0; thread && i < DN_LOADS_MAX; i++) {
		struct dn_load *load = &loaders->loads[i];

		if (load->thread == thread && load->mount == mount)
			return load;
	}
	return NULL;
}

static struct dn_load *load_oldest(struct dn_loaders *loaders)
{
	struct dn_load *oldest = loaders->loads;

	for (size_t i = 1; oldest->thread && i < DN_LOADS_MAX; i++) {
		struct dn_load *load = &loaders->loads[i];

		if (!load->thread || load->until_ns < oldest->until_ns)
			oldest = load;
	}
	return oldest;
}

/* Returns the name's place, or the count. */
static uint32_t name_find(const struct dn_load *load, uint32_t name)
{
	uint32_t place = 0;

	while (place < load->count && load->names[place] != name)
		place++;
	return place;
}

static void name_add(struct dn_load *load, uint32_t name)
{
	if (name && load->count < DN_LOAD_NAMES_MAX && name_find(load, name) == load->count)
		load->names[load->count++] = name;
}

/* Notes that the file has been loaded, and what it needs. Returns whether it was awaited. */
static bool load_advance(struct dn_load *load, const struct dn_linkage *file, bool even_unawaited)
{
	if (even_unawaited)
		name_add(load, file->name);

	uint32_t place = name_find(load, file->name);
	bool awaited = place >= load->loaded_count && place < load->count;

	if (awaited) {
		load->names[place] = load->names[load->loaded_count];
		load->names[load->loaded_count++] = file->name;
	}
	for (uint32_t i = 0; (awaited || even_unawaited) && i < file->need_count; i++)
		name_add(load, file->needs[i]);
	if (load->loaded_count == load->count)
		load->thread = 0;
	return awaited;
}

void dn_loaders_execute(struct dn_loaders *loaders, uint32_t mount, uint32_t thread,
			const struct dn_linkage *file)
{
	DN_GUARD(&loaders->lock);
	struct dn_load *load = load_find(loaders, mount, thread);

	if (file->interpreted) {
		load = load ? load : load_oldest(loaders);
		*load = (struct dn_load){
			.thread = thread, .mount = mount, .until_ns = dn_monotonic_ns() + LOAD_NS};
		load_advance(load, file, true);
	} else if (load && !load->has_loader) {
		load->has_loader = true;
		load_advance(load, file, true);
	} else if (load) {
		load->thread = 0;
	}
}

bool dn_loaders_open(struct dn_loaders *loaders, uint32_t mount, uint32_t thread,
		     const struct dn_linkage *file)
{
	DN_GUARD(&loaders->lock);
	struct dn_load *load = load_find(loaders, mount, thread);

	return load && load->has_loader && dn_monotonic_ns() < load->until_ns &&
	       load_advance(load, file, false);
}
