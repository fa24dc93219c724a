/* What interrupted work leaves, and the trash.
 *
 * An import that is taken for dead may be alive. It publishes by renaming entries out of its
 * directory, and so do we discard them: each goes one way or the other, whole. Its name goes first,
 * so that it cannot finish.
 *
 * Only entries of our own form are touched, in case the store's directory was somebody's.
 */
#include "engine/pathname.h"
#include "image/store/internal.h"

static int tolerated(int status)
{
	return status == -ENOENT || status == -ESTALE || status == -ENOTEMPTY ? 0 : status;
}

static bool is_token(const char *name)
{
	return dn_digits_lead(name, TOKEN_DIGITS) && !name[TOKEN_DIGITS];
}

static int staged_discard(const struct dn_image_store *store, const struct union_ref *dir,
			  const struct union_dirent *entry)
{
	UNION_REF(trash, store->layer);
	int status;

	if (entry->type != S_IFDIR)
		return DN_CALL(dir->layer, unlink, dir->node, entry->name);
	status = image_store_dir(store, STORE_TRASH, true, &trash);
	return status ? status
		      : DN_CALL(dir->layer, rename, dir->node, entry->name, trash.node,
				image_token_make(store).text, 0);
}

int image_work_discard(const struct dn_image_store *store, const char *token)
{
	union_autolisting struct union_listing staged = {0};
	UNION_REF(work, store->layer);
	UNION_REF(dir, store->layer);
	int status = image_store_dir(store, STORE_WORK, false, &work);

	if (!status)
		status = union_ref_lookup(&dir, work.node, token);
	if (!status)
		status = tolerated(DN_CALL(dir.layer, unlink, dir.node, WORK_NAME));
	if (!status)
		status = union_listing_read(&staged, dir.layer, dir.node);
	UNION_EACH(entry, &staged) {
		if (!status)
			status = tolerated(staged_discard(store, &dir, entry));
	}
	return tolerated(status ? status : DN_CALL(work.layer, rmdir, work.node, token));
}

static int work_sweep(const struct dn_image_store *store, const struct union_ref *work,
		      const char *name)
{
	UNION_REF(dir, store->layer);
	int status = is_token(name) ? union_ref_lookup(&dir, work->node, name) : -ENOENT;

	if (!status && image_token_abandoned(store, name, dir.attr.mtime.tv_sec))
		status = image_work_discard(store, name);
	return status;
}

/* An empty claim is spared while its collector may yet fill it. */
static int trash_sweep(const struct dn_image_store *store, const struct union_ref *trash,
		       const char *name)
{
	bool claim = dn_digits_lead(name, DN_DIGEST_DIGITS) && name[DN_DIGEST_DIGITS] == '.';
	const char *token = claim ? name + DN_DIGEST_DIGITS + 1 : name;
	UNION_REF(dir, store->layer);
	int status = is_token(token) ? union_ref_lookup(&dir, trash->node, name) : -ENOENT;

	if (!status && claim && !image_token_abandoned(store, token, dir.attr.mtime.tv_sec))
		status = image_dir_is_empty(&dir);
	if (status)
		return status < 0 ? status : 0;
	return image_tree_remove(trash, name);
}

static int sweep(const struct dn_image_store *store, const char *path,
		 int (*each)(const struct dn_image_store *, const struct union_ref *, const char *))
{
	union_autolisting struct union_listing listing = {0};
	UNION_REF(dir, store->layer);
	int status = image_store_list(store, path, &dir, &listing);

	UNION_EACH(entry, &listing) {
		if (!status && entry->type == S_IFDIR)
			status = tolerated(each(store, &dir, entry->name));
	}
	return status;
}

int image_litter_sweep(const struct dn_image_store *store)
{
	int status = sweep(store, STORE_WORK, work_sweep);

	return status ? status : sweep(store, STORE_TRASH, trash_sweep);
}
