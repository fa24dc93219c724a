/* Extended attributes. Changes go straight to the backend.
 *
 * One listing tells us every name that is absent, which answers most questions; small values are
 * kept as they are asked for. Two attributes depend on what is written back: the backend drops
 * security.capability at a write or a change of owner, and an access ACL mirrors the mode.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "libservices/cache/pending.h"

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"
#define CAPABILITY "security.capability"

enum {
	/* For each file, as there may be tens of thousands. */
	NAMES_BYTES_MAX = 512,
	VALUES_BYTES_MAX = 512,
};

struct value {
	struct value *next;
	const char *name; /* among the names */
	size_t size;
	char bytes[];
};

struct xattrs {
	struct value *values;
	size_t values_bytes;
	size_t size;
	char names[];
};

/* Shared by the files that have none, and by those with too many to keep. Never written. */
static struct xattrs none, too_many;

void cache_xattrs_forget(struct node *node)
{
	struct xattrs *xattrs = node->xattrs;

	node->xattrs = NULL;
	node->xattrs_version++;
	if (!xattrs || xattrs == &none || xattrs == &too_many)
		return;
	for (struct value *value; (value = xattrs->values); free(value))
		xattrs->values = value->next;
	free(xattrs);
}

void cache_xattrs_clear(struct node *node)
{
	node->xattrs = &none;
}

static const char *name_find(const struct xattrs *xattrs, const char *name)
{
	for (size_t at = 0; at < xattrs->size; at += strlen(xattrs->names + at) + 1) {
		if (!strcmp(xattrs->names + at, name))
			return xattrs->names + at;
	}
	return NULL;
}

/* Returns the node's names, or NULL if the backend must be asked. Lets go of the lock at times. */
static struct xattrs *names_load(struct node *node)
{
	char names[NAMES_BYTES_MAX];
	uint64_t version = node->xattrs_version;

	if (node->xattrs)
		return node->xattrs == &too_many ? NULL : node->xattrs;
	node_unlock(node);

	ssize_t size = LOWER(node, listxattr, names, sizeof(names));

	node_lock(node);
	if (node->xattrs || version != node->xattrs_version)
		return NULL;
	if (size == -ERANGE || size == -EOPNOTSUPP) {
		node->xattrs = &too_many;
		return NULL;
	}
	if (!size) {
		node->xattrs = &none;
	} else if (size > 0 && (node->xattrs = calloc(1, sizeof(struct xattrs) + size))) {
		node->xattrs->size = size;
		memcpy(node->xattrs->names, names, size);
	}
	return node->xattrs;
}

/* A backend may answer for other names without listing them, or refuse them. */
static bool is_listed_if_present(const char *name)
{
	static const char *const prefixes[] = {"security.", "system.posix_acl_", "trusted.",
					       "user."};

	for (size_t i = 0; i < DN_COUNT(prefixes); i++) {
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
			return true;
	}
	return false;
}

static bool known_absent(struct node *node, const char *name)
{
	const struct xattrs *xattrs = is_listed_if_present(name) ? names_load(node) : NULL;

	return xattrs && !name_find(xattrs, name);
}

static ssize_t answer(void *buffer, size_t room, const void *bytes, size_t size)
{
	if (room && room < size)
		return -ERANGE;
	if (room)
		memcpy(buffer, bytes, size);
	return (ssize_t)size;
}

static const struct value *value_find(const struct node *node, const char *name)
{
	const struct value *value = node->xattrs ? node->xattrs->values : NULL;

	while (value && strcmp(value->name, name))
		value = value->next;
	return value;
}

static void value_keep(struct node *node, const char *name, const void *bytes, size_t size)
{
	struct xattrs *xattrs = node->xattrs;
	struct value *value;

	if (!xattrs || value_find(node, name) || !(name = name_find(xattrs, name)) ||
	    xattrs->values_bytes + size > VALUES_BYTES_MAX ||
	    !(value = malloc(sizeof(*value) + size)))
		return;
	*value = (struct value){xattrs->values, name, size};
	memcpy(value->bytes, bytes, size);
	xattrs->values = value;
	xattrs->values_bytes += size;
}

/* Brings the backend's access ACL into step with our mode. */
static int mode_send(struct node *node)
{
	if (!node->record || !(node->record->fields & DN_SET_MODE) ||
	    !(node->unsent_fields & DN_SET_MODE || node->sending || node->exclusive))
		return 0;

	int status = cache_node_exclude(node);

	if (status < 0)
		return status;
	status = cache_flush_attrs(node, DN_SET_MODE);
	cache_node_admit(node);
	return status;
}

ssize_t cache_getxattr(struct node *node, const char *name, void *value, size_t size)
{
	DN_GUARD(&node->file.lock);

	if (known_absent(node, name))
		return -ENODATA;

	ssize_t result = strcmp(name, ACCESS_ACL) ? 0 : mode_send(node);
	const struct value *kept = value_find(node, name);
	uint64_t version = node->xattrs_version;

	if (result < 0)
		return result;
	if (kept)
		return answer(value, size, kept->bytes, kept->size);
	node_unlock(node);
	result = LOWER(node, getxattr, name, value, size);
	node_lock(node);
	if (size && result >= 0 && version == node->xattrs_version)
		value_keep(node, name, value, result);
	return result;
}

ssize_t cache_listxattr(struct node *node, char *names, size_t size)
{
	node_lock(node);

	const struct xattrs *xattrs = names_load(node);
	ssize_t result = xattrs ? answer(names, size, xattrs->names, xattrs->size) : 0;

	node_unlock(node);
	return xattrs ? result : LOWER(node, listxattr, names, size);
}

/* With the node's lock: the backend has made a change, or may have. */
static void change_note(struct node *node, int status)
{
	cache_xattrs_forget(node);
	if (!status)
		cache_ctime_move(node);
}

/* Sets the access ACL, which changes the mode; excluded, so that no older mode is on its way. */
static int acl_set(struct node *node, const void *value, size_t size, int flags)
{
	struct dn_attr lower;

	DN_GUARD(&node->file.lock);

	int status = cache_node_exclude(node);

	if (status < 0)
		return status;
	/* An empty value removes the ACL, and leaves the mode as the backend has it. */
	if (size <= sizeof(uint32_t))
		status = cache_flush_attrs(node, DN_SET_MODE);
	node_unlock(node);
	if (!status)
		status = LOWER(node, setxattr, ACCESS_ACL, value, size, flags);
	if (!status)
		status = LOWER(node, getattr, &lower);
	node_lock(node);
	if (!status) {
		node->attr.mode = (node->attr.mode & ~ACCESSPERMS) | (lower.mode & ACCESSPERMS);
		cache_record_update(node, DN_SET_MODE);
	}
	change_note(node, status);
	cache_node_admit(node);
	return status;
}

static int xattr_set(struct node *node, const char *name, const void *value, size_t size, int flags)
{
	/* Committed, as our successor would otherwise repeat the writes that drop it. */
	int status = strcmp(name, CAPABILITY) ? 0 : cache_flush_node(node, false);

	if (!status)
		status = LOWER(node, setxattr, name, value, size, flags);

	DN_GUARD(&node->file.lock);

	change_note(node, status);
	return status;
}

int cache_setxattr(struct node *node, const char *name, const void *value, size_t size, int flags)
{
	if (!strcmp(name, ACCESS_ACL))
		return acl_set(node, value, size, flags);
	if (!node->directory || strcmp(name, DEFAULT_ACL))
		return xattr_set(node, name, value, size, flags);

	/* The files that were made before must not inherit it. */
	int status = cache_deliver_bar(node, false) ?: xattr_set(node, name, value, size, flags);

	cache_deliver_unbar(node);
	return status;
}

int cache_removexattr(struct node *node, const char *name)
{
	DN_GUARD(&node->file.lock);

	/* Removing an ACL that is not there succeeds. */
	if (strcmp(name, ACCESS_ACL) && strcmp(name, DEFAULT_ACL) && known_absent(node, name))
		return -ENODATA;
	node_unlock(node);

	int status = LOWER(node, removexattr, name);

	node_lock(node);
	change_note(node, status);
	return status;
}

uint64_t cache_xattrs_before_make(struct node *dir)
{
	DN_GUARD(&dir->file.lock);

	return known_absent(dir, DEFAULT_ACL) ? dir->xattrs_version : UINT64_MAX;
}

void cache_xattrs_after_make(struct node *node, struct node *dir, uint64_t before)
{
	node_lock(dir);

	bool bare = dir->xattrs_version == before;

	node_unlock(dir);

	DN_GUARD(&node->file.lock);

	if (bare && !node->xattrs && !node->xattrs_version)
		node->xattrs = &none;
}

void cache_xattrs_sent(struct node *node, uint32_t fields)
{
	const struct xattrs *xattrs = node->xattrs;

	if (!xattrs || (fields & DN_SET_MODE && name_find(xattrs, ACCESS_ACL)) ||
	    (fields & (DN_SET_SIZE | DN_SET_UID | DN_SET_GID) && name_find(xattrs, CAPABILITY)))
		cache_xattrs_forget(node);
}
