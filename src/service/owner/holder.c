/* Saying who holds a tree, for reports. */
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>

#include "libservices/path.h"
#include "service/owner/internal.h"

static json_t *holder_describe(struct dn_owner *owner, struct dn_node *dir, const char *epoch)
{
	json_auto_t *record = NULL;

	if (owner_record_read(owner, dir, epoch, &record) < 0 ||
	    !strcmp(owner_record_text(record, "owner"), owner->id))
		return NULL;
	return json_pack("{ss, ss}", "pool", owner_record_text(record, "pool"), "host",
			 owner_record_text(record, "host"));
}

json_t *dn_owner_other_holder(struct dn_owner *owner, const char *path)
{
	struct dn_layer *backend = owner->config.backend;
	json_t *holder = NULL;
	struct dn_node *dir;
	struct dn_attr attr;

	if (dn_path_open_dir(backend, path, false, &dir, &attr) < 0)
		return NULL;

	char *names = malloc(XATTR_LIST_MAX);
	ssize_t size = names ? DN_CALL(backend, listxattr, dir, names, XATTR_LIST_MAX) : 0;

	for (ssize_t at = 0; !holder && at < size; at += (ssize_t)strlen(names + at) + 1)
		if (!strncmp(names + at, RECORD_PREFIX, strlen(RECORD_PREFIX)))
			holder = holder_describe(owner, dir, names + at + strlen(RECORD_PREFIX));
	free(names);
	DN_CALL(backend, put, dir);
	return holder;
}
