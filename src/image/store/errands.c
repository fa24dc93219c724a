/* Tokens, directories and notes. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "engine/pathname.h"
#include "engine/store.h"
#include "image/store/internal.h"
#include "libservices/cache/crew.h"

#define ID_DIGITS ((size_t)16)

struct token image_token_make(const struct dn_image_store *store)
{
	char random[DN_TOKEN_BYTES];
	struct token token;

	dn_store_make_token(random);
	snprintf(token.text, sizeof(token.text), "%016" PRIx64 "%016" PRIx64 "%.16s",
		 store->pool_id, store->run_id, random);
	return token;
}

bool image_token_abandoned(const struct dn_image_store *store, const char *token, time_t changed)
{
	struct token ours = image_token_make(store);

	if (!strncmp(token, ours.text, ID_DIGITS) && strncmp(token, ours.text, 2 * ID_DIGITS))
		return true;
	return time(NULL) - changed > SILENCE_S;
}

static int gone_as_absent(int status)
{
	return status == -ESTALE ? -ENOENT : status;
}

static int descend(struct union_ref *dir, const char *name, bool create)
{
	UNION_REF(parent, dir->layer);
	int status;

	parent.node = union_ref_take(dir);
	status = union_ref_lookup(dir, parent.node, name);
	if (status == -ENOENT && create) {
		status = union_ref_make(dir, parent.node, name, S_IFDIR | 0700);
		if (status == -EEXIST)
			status = union_ref_lookup(dir, parent.node, name);
	}
	if (status || S_ISDIR(dir->attr.mode))
		return gone_as_absent(status);
	union_ref_drop(dir);
	return -ENOTDIR;
}

int image_dir_open(struct union_ref *dir, const char *top, const char *path, bool create)
{
	struct dn_pathname whole = dn_pathname("%s/%s", top, path);
	struct dn_node *root = NULL;
	int status = *whole.text ? DN_CALL(dir->layer, root, &root, &dir->attr) : -ENAMETOOLONG;

	union_ref_drop(dir);
	dir->node = status ? NULL : root;
	for (char *rest = whole.text, *name; !status && (name = strtok_r(rest, "/", &rest));)
		status = !strcmp(name, ".") || !strcmp(name, "..") || strlen(name) > NAME_MAX
				 ? -EINVAL
				 : descend(dir, name, create);
	return status;
}

int image_store_dir(const struct dn_image_store *store, const char *path, bool create,
		    struct union_ref *dir)
{
	return image_dir_open(dir, store->shared ? "" : DN_IMAGES_HOME, path, create);
}

int image_store_list(const struct dn_image_store *store, const char *path, struct union_ref *dir,
		     struct union_listing *listing)
{
	int status = image_store_dir(store, path, false, dir);

	if (!status)
		status = gone_as_absent(union_listing_read(listing, dir->layer, dir->node));
	return status == -ENOENT ? 0 : status;
}

static int entry_refuse(void *context, const char *name, uint64_t ino, uint32_t type)
{
	(void)context, (void)name, (void)ino, (void)type;
	return -ENOTEMPTY;
}

int image_dir_is_empty(const struct union_ref *dir)
{
	int status = DN_CALL(dir->layer, list, dir->node, entry_refuse, NULL);

	return status == -ENOTEMPTY ? 0 : status ? gone_as_absent(status) : 1;
}

int image_note_read(const struct union_ref *dir, const char *name, json_t **note)
{
	UNION_REF(link, dir->layer);
	char text[PATH_MAX];
	ssize_t length = union_ref_lookup(&link, dir->node, name);

	if (!length)
		length = S_ISLNK(link.attr.mode)
				 ? DN_CALL(link.layer, readlink, link.node, text, sizeof(text))
				 : -EUCLEAN;
	if (length < 0)
		return gone_as_absent((int)length);
	*note = json_loadb(text, length, 0, NULL);
	return *note ? 0 : -EUCLEAN;
}

int image_note_write(const struct union_ref *dir, const char *name, json_t *note)
{
	char *text = json_dumps(note, JSON_COMPACT);
	const struct dn_new_file link = {
		.mode = S_IFLNK | 0777, .uid = dir->attr.uid, .gid = dir->attr.gid, .target = text};
	struct dn_node *node;
	struct dn_attr attr;
	int status = !text ? -ENOMEM
		     : strlen(text) < PATH_MAX
			     ? DN_CALL(dir->layer, make, dir->node, name, &link, &node, &attr)
			     : -ENAMETOOLONG;

	if (!status)
		DN_CALL(dir->layer, put, node);
	free(text);
	json_decref(note);
	return gone_as_absent(status);
}

/* One directory of a tree that is being removed. */
struct clearing {
	struct crew *crew;
	struct union_ref dir;
	struct union_dirent **entries;
	_Atomic int status;
};

static int dir_remove(struct crew *crew, const struct union_ref *parent, const char *name);

static void entry_remove(void *context, size_t index)
{
	struct clearing *clearing = context;
	const struct union_dirent *entry = clearing->entries[index];
	const struct union_ref *dir = &clearing->dir;
	int status = entry->type == S_IFDIR ? dir_remove(clearing->crew, dir, entry->name)
					    : DN_CALL(dir->layer, unlink, dir->node, entry->name);

	if (status && gone_as_absent(status) != -ENOENT)
		clearing->status = status;
}

static int dir_clear(struct clearing *clearing)
{
	union_autolisting struct union_listing listing = {0};
	int status = union_listing_read(&listing, clearing->dir.layer, clearing->dir.node);
	size_t count = 0;

	if (status || !listing.used_bytes)
		return status;
	clearing->entries =
		calloc(listing.used_bytes / sizeof(struct union_dirent) + 1, sizeof(void *));
	if (!clearing->entries)
		return -ENOMEM;
	UNION_EACH(entry, &listing)
		clearing->entries[count++] = entry;
	cache_crew_share(clearing->crew, count, entry_remove, clearing);
	free(clearing->entries);
	return clearing->status;
}

static int dir_remove(struct crew *crew, const struct union_ref *parent, const char *name)
{
	struct clearing clearing = {.crew = crew, .dir.layer = parent->layer};
	int status = union_ref_lookup(&clearing.dir, parent->node, name);

	if (!status)
		status = dir_clear(&clearing);
	union_ref_drop(&clearing.dir);
	return status ? status : DN_CALL(parent->layer, rmdir, parent->node, name);
}

int image_tree_remove(const struct union_ref *dir, const char *name)
{
	struct crew crew;
	int status;

	cache_crew_init(&crew, "dn-image-rm");
	status = gone_as_absent(dir_remove(&crew, dir, name));
	cache_crew_destroy(&crew);
	return status == -ENOENT ? 0 : status;
}

int image_store_failed(const struct dn_image_store *store, int status, const char *verb,
		       struct dn_error *error)
{
	bool denied = status == -EACCES || status == -EPERM || status == -EROFS;

	if (status == -EUCLEAN)
		return dn_fail(error, status,
			       "the image store of pool '%s' has a damaged record; remove the "
			       "image and import it again",
			       store->pool);
	return dn_fail(error, status, "cannot %s the image store of pool '%s': %s; %s", verb,
		       store->pool, strerror(-status),
		       denied && store->shared ? "use a pool whose key may do that"
					       : "check its backend");
}
