/* A tree as text, so that two can be compared and the difference read. */
#include <inttypes.h>
#include <linux/limits.h>
#include <xxhash.h>

#include "rig.h"

struct name {
	char *text;
	uint64_t ino;
	uint32_t type;
};

struct names {
	struct name *items;
	size_t count;
};

struct walk {
	struct dn_layer *layer;
	unsigned details;
	FILE *out;
	struct names seen; /* the first path of each file */
};

static int collect(void *context, const char *text, uint64_t ino, uint32_t type)
{
	struct names *names = context;
	struct name *items = reallocarray(names->items, names->count + 1, sizeof(*items));

	assert_non_null(items);
	items[names->count++] = (struct name){strdup(text), ino, type};
	names->items = items;
	return 0;
}

static int compare(const void *a, const void *b)
{
	return strcmp(((const struct name *)a)->text, ((const struct name *)b)->text);
}

static void sort(struct names *names)
{
	if (names->count)
		qsort(names->items, names->count, sizeof(*names->items), compare);
}

static void forget(struct names *names)
{
	for (size_t i = 0; i < names->count; i++)
		free(names->items[i].text);
	free(names->items);
}

static void describe_xattrs(struct walk *walk, struct dn_node *node)
{
	static char buffer[XATTR_LIST_MAX];
	ssize_t bytes = DN_CALL(walk->layer, listxattr, node, buffer, sizeof(buffer));
	struct names names = {0};

	assert_true(bytes >= 0);
	for (ssize_t at = 0; at < bytes; at += strlen(buffer + at) + 1)
		collect(&names, buffer + at, 0, 0);
	sort(&names);
	for (size_t i = 0; i < names.count; i++) {
		const char *name = names.items[i].text;
		ssize_t size = DN_CALL(walk->layer, getxattr, node, name, buffer, sizeof(buffer));

		assert_true(size >= 0);
		fprintf(walk->out, " %s=%zd:%" PRIx64, name, size, XXH3_64bits(buffer, size));
	}
	forget(&names);
}

static void describe_contents(struct walk *walk, struct dn_node *node, const struct dn_attr *attr)
{
	char *bytes = malloc(attr->size + 1);
	ssize_t size = 0;

	assert_non_null(bytes);
	if (S_ISREG(attr->mode))
		size = DN_CALL(walk->layer, read, node, bytes, attr->size + 1, 0,
			       DN_AUDIENCE_PRIVATE);
	else if (S_ISLNK(attr->mode))
		size = DN_CALL(walk->layer, readlink, node, bytes, attr->size + 1);
	assert_int_equal(size, attr->size);
	fprintf(walk->out, " bytes=%zd:%" PRIx64 " rdev=%" PRIx64, size, XXH3_64bits(bytes, size),
		attr->rdev);
	free(bytes);
}

static void describe_identity(struct walk *walk, const char *path, const struct dn_attr *attr)
{
	assert_true(attr->ino);
	if (walk->details & DESCRIBE_INOS)
		fprintf(walk->out, " ino=%" PRIx64, attr->ino);
	for (size_t i = 0; i < walk->seen.count; i++) {
		if (walk->seen.items[i].ino == attr->ino) {
			fprintf(walk->out, " is=%s", walk->seen.items[i].text);
			return;
		}
	}
	collect(&walk->seen, path, attr->ino, 0);
}

static void describe_node(struct walk *walk, struct dn_node *node, const char *path)
{
	struct dn_attr attr = attr_of(walk->layer, node);
	struct names names = {0};

	fprintf(walk->out, "%s/ mode=%o owner=%u:%u links=%u", path, attr.mode, attr.uid, attr.gid,
		attr.nlink);
	if (walk->details & DESCRIBE_MTIMES)
		fprintf(walk->out, " mtime=%ld.%09ld", attr.mtime.tv_sec, attr.mtime.tv_nsec);
	describe_identity(walk, path, &attr);
	describe_xattrs(walk, node);
	if (S_ISDIR(attr.mode))
		assert_ok(DN_CALL(walk->layer, list, node, collect, &names));
	else
		describe_contents(walk, node, &attr);
	fputc('\n', walk->out);

	sort(&names);
	for (size_t i = 0; i < names.count; i++) {
		const struct name *name = &names.items[i];
		struct dn_node *child;
		char *child_path;

		assert_true(asprintf(&child_path, "%s/%s", path, name->text) > 0);
		assert_ok(DN_CALL(walk->layer, lookup, node, name->text, &child, &attr));
		assert_int_equal(attr.ino, name->ino);
		assert_int_equal(attr.mode & S_IFMT, name->type);
		describe_node(walk, child, child_path);
		DN_CALL(walk->layer, put, child);
		free(child_path);
	}
	forget(&names);
}

char *describe(struct dn_layer *layer, const char *path, unsigned details)
{
	struct dn_node *top = node_at(layer, path);
	char *text;
	size_t size;
	struct walk walk = {layer, details, open_memstream(&text, &size), {0}};

	describe_node(&walk, top, "");
	DN_CALL(layer, put, top);
	forget(&walk.seen);
	assert_ok(fclose(walk.out));
	return text;
}

void assert_same_tree(char *found, char *expected)
{
	size_t line = 0, at = 0;

	for (; found[at] && found[at] == expected[at]; at++) {
		if (found[at] == '\n')
			line = at + 1;
	}
	if (found[at] != expected[at])
		fail_msg("\n   found %.*s\nexpected %.*s", (int)strcspn(found + line, "\n"),
			 found + line, (int)strcspn(expected + line, "\n"), expected + line);
	free(found);
	free(expected);
}
