#include "engine/formats.h"

#include <errno.h>

#include "engine/handover.h"
#include "libservices/cache/ledger.h"
#include "ring/attach.h"
#include "ring/segment.h"
#include "service/files/kept.h"

/* Sizes go with each version, so that a change of layout counts even if nobody raised that. */
static const struct format {
	enum dn_format bit;
	const char *name, *meaning;
	size_t version, sizes[3];
} formats[] = {
	{DN_FORMAT_DAEMONS,
	 "daemons",
	 "supervisor",
	 DN_HANDOVER_VERSION,
	 {sizeof(struct dn_pulse)}},
	{DN_FORMAT_FILES,
	 "files",
	 "record of open files",
	 DN_KEPT_VERSION,
	 {sizeof(struct dn_kept), sizeof(struct dn_kept_node), sizeof(struct dn_intent)}},
	{DN_FORMAT_CACHE,
	 "cache",
	 "cache",
	 LEDGER_FORMAT,
	 {LEDGER_ENTRY_BYTES, sizeof(struct dn_page_index), sizeof(struct dn_page_block)}},
	{DN_FORMAT_RINGS,
	 "rings",
	 "ring protocol",
	 DN_PROTOCOL_VERSION,
	 {sizeof(struct dn_ring_segment), sizeof(struct dn_request),
	  sizeof(struct dn_attach_reply)}},
};

static json_t *format_value(const struct format *format)
{
	return json_sprintf("%zu (%zu %zu %zu)", format->version, format->sizes[0],
			    format->sizes[1], format->sizes[2]);
}

static int list_read(const struct dn_pool *pool, json_t **list, struct dn_error *error)
{
	struct dn_pathname path = dn_pool_state_file(pool, DN_POOL_FORMATS);
	json_auto_t *content = NULL;
	int status = dn_store_read(path.text, &content, error);

	if (status < 0)
		return status;
	*list = json_incref(json_object_get(content, "formats"));
	return json_is_object(*list) ? 0 : dn_store_damaged(path.text, "it lists nothing", error);
}

int dn_formats_compare(const struct dn_pool *pool, struct dn_error *error)
{
	json_auto_t *list = NULL;
	int differing = 0, status = list_read(pool, &list, error);

	if (status < 0)
		return status;
	for (size_t i = 0; i < DN_COUNT(formats); i++) {
		json_auto_t *ours = format_value(&formats[i]);
		const json_t *theirs = json_object_get(list, formats[i].name);

		if (theirs && !json_equal(ours, theirs))
			differing |= formats[i].bit;
		json_object_del(list, formats[i].name);
	}
	return differing | (json_object_size(list) ? DN_FORMAT_UNKNOWN : 0);
}

int dn_formats_record(const struct dn_pool *pool, unsigned except, struct dn_error *error)
{
	json_auto_t *list = json_object(), *present = NULL;

	for (size_t i = 0; i < DN_COUNT(formats); i++)
		if (!(except & formats[i].bit) &&
		    json_object_set_new(list, formats[i].name, format_value(&formats[i])) < 0)
			return dn_fail(error, -ENOMEM, "out of memory");
	/* Every restart comes here, and must need neither a sync nor free space. */
	if (!list_read(pool, &present, NULL) && json_equal(list, present))
		return 0;
	return dn_store_write(dn_pool_state_file(pool, DN_POOL_FORMATS).text,
			      json_pack("{sO}", "formats", list), error);
}

const char *dn_formats_name(unsigned set)
{
	for (size_t i = 0; i < DN_COUNT(formats); i++)
		if (set & formats[i].bit)
			return formats[i].meaning;
	return "kept state";
}
