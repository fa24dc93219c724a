#include "tree.h"

#include <stdio.h>

enum {
	FILE_BYTES_MAX = 9000
};

struct path {
	char text[64];
};

struct step {
	struct dn_layer *layer;
	struct tree_file *file, *other;
	struct path dir, path, other_path;
	uint64_t seed;
	bool again;
};

struct census {
	const struct tree_file *files;
	size_t count;
};

static struct path dir_path(const char *root, size_t file)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%s/dir%zu", root, file % TREE_DIRS);
	return path;
}

static struct path file_path(const char *root, size_t file)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%s/dir%zu/%zu", root, file % TREE_DIRS, file);
	return path;
}

static void bytes_fill(const struct tree_file *file, uint8_t *bytes)
{
	for (size_t i = 0; i < file->size; i++)
		bytes[i] = file->seed + i + i / 251;
}

void tree_prepare(struct dn_layer *layer, const char *root)
{
	for (size_t i = 0; i < TREE_DIRS; i++)
		put_dir(layer, dir_path(root, i).text);
}

static bool step_remove(const struct step *step)
{
	int status = unlink_path(step->layer, step->path.text);
	bool expected = status == (step->file->ino ? 0 : -ENOENT);

	step->file->ino = 0;
	return expected || (step->again && (!status || status == -ENOENT));
}

static bool step_grow(struct step *step)
{
	struct tree_file *file = step->file;
	uint8_t bytes[FILE_BYTES_MAX];
	size_t from = file->size;

	file->size += draw(&step->seed, FILE_BYTES_MAX - from);
	bytes_fill(file, bytes);
	return write_path(step->layer, step->path.text, bytes + from, file->size - from, from) ==
	       (ssize_t)(file->size - from);
}

static bool step_replace(struct step *step)
{
	struct dn_attr attr;

	if (!step_remove(step) || mknod_path(step->layer, step->path.text, S_IFREG | 0644) ||
	    stat_path(step->layer, step->path.text, &attr))
		return false;
	*step->file = (struct tree_file){.ino = attr.ino, .seed = step->seed};
	return draw(&step->seed, 4) ? step_grow(step) : true;
}

/* A link and an unlink are a rename too, onto a name that is free. */
static bool step_move(const struct step *step, bool by_link)
{
	const char *from = step->path.text, *to = step->other_path.text;
	int status = by_link ? link_path(step->layer, from, to) : 0;

	if (!status || (step->again && status == -EEXIST))
		status = by_link ? unlink_path(step->layer, from)
				 : rename_path(step->layer, from, to, 0);
	*step->other = *step->file;
	step->file->ino = 0;
	return !status || (step->again && status == -ENOENT);
}

static bool path_sync(struct dn_layer *layer, const char *path)
{
	struct dn_node *node;
	struct dn_attr attr;

	if (lookup_path(layer, path, &node, &attr))
		return false;

	int status = DN_CALL(layer, fsync, node);

	DN_CALL(layer, put, node);
	return !status;
}

static bool step_take(struct step *step)
{
	uint64_t kind = draw(&step->seed, 200);

	if (kind < 50)
		return step_remove(step);
	if (kind < 130 || !step->file->ino)
		return step_replace(step);
	if (kind < 180 || step->other == step->file)
		return step_grow(step);
	if (kind < 196)
		return step_move(step, kind % 2 && !step->other->ino);
	return path_sync(step->layer, kind % 2 ? step->path.text : step->dir.text);
}

bool tree_step(struct tree *tree, struct dn_layer *layer, const char *root, bool again)
{
	uint64_t number = tree->finished, seed = dn_mix(number) + strlen(root);
	struct tree_file *files = tree->files[(number + 1) % 2];
	size_t one = draw(&seed, TREE_FILES), other = draw(&seed, TREE_FILES);
	struct step step = {layer,
			    &files[one],
			    &files[other],
			    dir_path(root, one),
			    file_path(root, one),
			    file_path(root, other),
			    seed,
			    again};

	memcpy(files, tree->files[number % 2], sizeof(tree->files[0]));

	bool agreed = step_take(&step);

	tree->finished = number + 1;
	return agreed;
}

static int entry_check(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct census *census = context;

	census->count++;
	return type != S_IFREG || ino != census->files[strtoul(name, NULL, 10) % TREE_FILES].ino;
}

static void assert_file_matches(const struct tree_file *file, struct dn_layer *layer,
				const char *path)
{
	uint8_t bytes[FILE_BYTES_MAX];
	struct dn_attr attr = attr_at(layer, path);

	assert_int_equal(attr.ino, file->ino);
	assert_int_equal(attr.nlink, 1);
	bytes_fill(file, bytes);
	assert_file_bytes(layer, path, bytes, file->size);
}

static void assert_listing_matches(const struct tree_file *files, struct dn_layer *layer,
				   const char *root, size_t number)
{
	struct dn_node *dir = node_at(layer, dir_path(root, number).text);
	struct census census = {files, 0};

	assert_ok(DN_CALL(layer, list, dir, entry_check, &census));
	DN_CALL(layer, put, dir);
	for (size_t i = number; i < TREE_FILES; i += TREE_DIRS)
		census.count -= files[i].ino != 0;
	assert_int_equal(census.count, 0);
}

/* One directory is listed before its names are looked up, and the others after. */
void assert_tree_matches(const struct tree *tree, struct dn_layer *layer, const char *root)
{
	const struct tree_file *files = tree->files[tree->finished % 2];

	assert_listing_matches(files, layer, root, 0);
	for (size_t i = 0; i < TREE_FILES; i++) {
		if (files[i].ino)
			assert_file_matches(&files[i], layer, file_path(root, i).text);
		else
			assert_missing(layer, file_path(root, i).text);
	}
	for (size_t i = 1; i < TREE_DIRS; i++)
		assert_listing_matches(files, layer, root, i);
}
