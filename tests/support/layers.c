#include "support/layers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"
#include "libservices/path.h"

/* A path's last component, and the directory that holds it. */
struct place {
	struct dn_layer *layer;
	struct dn_node *dir;
	const char *name;
	int status;
};

static struct place place_find(struct dn_layer *layer, const char *path, bool create)
{
	const char *slash = strrchr(path, '/');
	struct place place = {.layer = layer, .name = slash ? slash + 1 : path};
	char parent[PATH_MAX];
	struct dn_attr attr;

	snprintf(parent, sizeof(parent), "%.*s", (int)(place.name - path), path);
	place.status = dn_path_open_dir(layer, parent, create, &place.dir, &attr);
	return place;
}

static void place_leave(struct place *place)
{
	if (!place->status)
		DN_CALL(place->layer, put, place->dir);
}

#define PLACE(variable, layer, path, create)                                                       \
	__attribute__((cleanup(place_leave))) struct place variable =                              \
		place_find(layer, path, create)

int lookup_path(struct dn_layer *layer, const char *path, struct dn_node **node,
		struct dn_attr *attr)
{
	PLACE(at, layer, path, false);

	if (at.status)
		return at.status;
	if (!*at.name)
		return dn_path_open_dir(layer, path, false, node, attr);
	return DN_CALL(layer, lookup, at.dir, at.name, node, attr);
}

/* Calls an operation on the node at path. */
#define CALL_AT(layer, path, operation, ...)                                                       \
	({                                                                                         \
		struct dn_node *found;                                                             \
		struct dn_attr ignored;                                                            \
		ssize_t result = lookup_path(layer, path, &found, &ignored);                       \
		if (!result) {                                                                     \
			result = DN_CALL(layer, operation, found, __VA_ARGS__);                    \
			DN_CALL(layer, put, found);                                                \
		}                                                                                  \
		result;                                                                            \
	})

int stat_path(struct dn_layer *layer, const char *path, struct dn_attr *attr)
{
	return CALL_AT(layer, path, getattr, attr);
}

static int make_at(const struct place *at, const struct dn_new_file *file)
{
	struct dn_node *node;
	struct dn_attr attr;
	int status = at->status ? at->status
				: DN_CALL(at->layer, make, at->dir, at->name, file, &node, &attr);

	if (!status)
		DN_CALL(at->layer, put, node);
	return status;
}

static struct dn_new_file own_file(uint32_t mode, const char *target)
{
	return (struct dn_new_file){
		.mode = mode, .uid = geteuid(), .gid = getegid(), .target = target};
}

int make_path(struct dn_layer *layer, const char *path, const struct dn_new_file *file)
{
	PLACE(at, layer, path, false);

	return make_at(&at, file);
}

int mknod_path(struct dn_layer *layer, const char *path, uint32_t mode)
{
	struct dn_new_file file = own_file(mode, NULL);

	return make_path(layer, path, &file);
}

int link_path(struct dn_layer *layer, const char *from, const char *to)
{
	PLACE(at, layer, to, false);

	return at.status ? at.status : CALL_AT(layer, from, link, at.dir, at.name);
}

int unlink_path(struct dn_layer *layer, const char *path)
{
	PLACE(at, layer, path, false);

	return at.status ? at.status : DN_CALL(layer, unlink, at.dir, at.name);
}

int rmdir_path(struct dn_layer *layer, const char *path)
{
	PLACE(at, layer, path, false);

	return at.status ? at.status : DN_CALL(layer, rmdir, at.dir, at.name);
}

int rename_path(struct dn_layer *layer, const char *from, const char *to, unsigned flags)
{
	PLACE(source, layer, from, false);
	PLACE(target, layer, to, false);

	if (source.status || target.status)
		return source.status ? source.status : target.status;
	return DN_CALL(layer, rename, source.dir, source.name, target.dir, target.name, flags);
}

int setattr_path(struct dn_layer *layer, const char *path, const struct dn_attr *attr,
		 uint32_t fields)
{
	return CALL_AT(layer, path, setattr, attr, fields);
}

int truncate_path(struct dn_layer *layer, const char *path, uint64_t size)
{
	return setattr_path(layer, path, &(struct dn_attr){.size = size}, DN_SET_SIZE);
}

ssize_t read_path(struct dn_layer *layer, const char *path, void *buffer, size_t size,
		  uint64_t offset)
{
	return CALL_AT(layer, path, read, buffer, size, offset, DN_AUDIENCE_PRIVATE);
}

ssize_t write_path(struct dn_layer *layer, const char *path, const void *buffer, size_t size,
		   uint64_t offset)
{
	return CALL_AT(layer, path, write, buffer, size, offset, DN_AUDIENCE_PRIVATE);
}

static void check(int status, const char *action, const char *path)
{
	if (status < 0)
		print_error("cannot %s %s: %s\n", action, path, strerror(-status));
	assert_ok(status);
}

struct dn_node *node_at(struct dn_layer *layer, const char *path)
{
	struct dn_node *node = NULL;
	struct dn_attr attr;

	check(lookup_path(layer, path, &node, &attr), "find", path);
	return node;
}

struct dn_attr attr_at(struct dn_layer *layer, const char *path)
{
	struct dn_attr attr = {0};

	check(stat_path(layer, path, &attr), "stat", path);
	return attr;
}

struct dn_attr attr_of(struct dn_layer *layer, struct dn_node *node)
{
	struct dn_attr attr = {0};

	assert_ok(DN_CALL(layer, getattr, node, &attr));
	return attr;
}

void put_dir(struct dn_layer *layer, const char *path)
{
	struct dn_node *dir;
	struct dn_attr attr;

	check(dn_path_open_dir(layer, path, true, &dir, &attr), "make", path);
	DN_CALL(layer, put, dir);
}

void put_bytes(struct dn_layer *layer, const char *path, const void *bytes, size_t size)
{
	PLACE(at, layer, path, true);
	struct dn_new_file file = own_file(S_IFREG | 0644, NULL);
	int status = make_at(&at, &file);

	check(status == -EEXIST ? truncate_path(layer, path, 0) : status, "make", path);
	if (size)
		assert_int_equal(write_path(layer, path, bytes, size, 0), size);
}

void put_file(struct dn_layer *layer, const char *path, const char *text)
{
	put_bytes(layer, path, text, strlen(text));
}

void put_symlink(struct dn_layer *layer, const char *path, const char *target)
{
	PLACE(at, layer, path, true);
	struct dn_new_file file = own_file(S_IFLNK | 0777, target);

	check(make_at(&at, &file), "make", path);
}

struct names {
	char **each;
	size_t count;
};

static int name_collect(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct names *names = context;
	char **grown = reallocarray(names->each, names->count + 1, sizeof(*grown));

	(void)ino;
	(void)type;
	if (!grown)
		return -ENOMEM;
	names->each = grown;
	return (grown[names->count++] = strdup(name)) ? 0 : -ENOMEM;
}

static int name_compare(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static struct names names_read(struct dn_layer *layer, const char *path)
{
	struct names names = {0};

	check(CALL_AT(layer, path, list, name_collect, &names), "list", path);
	if (names.count)
		qsort(names.each, names.count, sizeof(*names.each), name_compare);
	return names;
}

char *list_names(struct dn_layer *layer, const char *path)
{
	struct names names = names_read(layer, path);
	char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	assert_non_null(stream);
	for (size_t i = 0; i < names.count; i++) {
		fprintf(stream, "%s%s", i ? " " : "", names.each[i]);
		free(names.each[i]);
	}
	free(names.each);
	fclose(stream);
	return text;
}

void remove_tree(struct dn_layer *layer, const char *path)
{
	if (!S_ISDIR(attr_at(layer, path).mode)) {
		check(unlink_path(layer, path), "remove", path);
		return;
	}

	struct names names = names_read(layer, path);

	for (size_t i = 0; i < names.count; i++) {
		char child[PATH_MAX];

		snprintf(child, sizeof(child), "%s/%s", path, names.each[i]);
		free(names.each[i]);
		remove_tree(layer, child);
	}
	free(names.each);
	if (path[strspn(path, "/")])
		check(rmdir_path(layer, path), "remove", path);
}

uint8_t *pattern_create(size_t size, uint64_t seed)
{
	uint64_t *words = aligned_alloc(DN_PAGE_BYTES, dn_round_up(size + 1, DN_PAGE_BYTES));

	assert_non_null(words);
	for (size_t i = 0; i * sizeof(*words) < size; i++)
		words[i] = dn_mix(dn_mix(seed + 1) + i);
	return (uint8_t *)words;
}

void assert_node_holds(struct dn_layer *layer, struct dn_node *node, const void *bytes, size_t size)
{
	size_t room = dn_round_up(size + 1, DN_PAGE_BYTES), at = 0;
	uint8_t *found = pattern_create(room, UINT32_MAX);

	assert_int_equal(attr_of(layer, node).size, size);
	assert_int_equal(DN_CALL(layer, read, node, found, room, 0, DN_AUDIENCE_PRIVATE), size);
	if (size && memcmp(found, bytes, size)) {
		while (found[at] == ((const uint8_t *)bytes)[at])
			at++;
		fail_msg("byte %zu of %zu is %#x, not %#x", at, size, found[at],
			 ((const uint8_t *)bytes)[at]);
	}
	free(found);
}

void assert_file_bytes(struct dn_layer *layer, const char *path, const void *bytes, size_t size)
{
	struct dn_node *node = node_at(layer, path);

	assert_node_holds(layer, node, bytes, size);
	DN_CALL(layer, put, node);
}

void assert_file_holds(struct dn_layer *layer, const char *path, const char *text)
{
	assert_file_bytes(layer, path, text, strlen(text));
}

void assert_missing(struct dn_layer *layer, const char *path)
{
	struct dn_attr attr;
	int status = stat_path(layer, path, &attr);

	if (status != -ENOENT)
		fail_msg("%s should be missing: %s", path,
			 status ? strerror(-status) : "it exists");
}

void assert_lists(struct dn_layer *layer, const char *path, const char *names)
{
	char *found = list_names(layer, path);

	assert_string_equal(found, names);
	free(found);
}
