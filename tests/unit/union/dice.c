#include "dice.h"

#include <inttypes.h>
#include <sys/sysmacros.h>

#include "libservices/union/format.h"

uint64_t draw(struct model *model, uint64_t limit)
{
	model->state += 0x2545f4914f6cdd1dU;
	return dn_mix(dn_mix(model->state)) % limit;
}

/* Most often at or next to the edge of a block or a page. */
uint64_t draw_offset(struct model *model)
{
	uint64_t units[] = {1, DN_PAGE_BYTES, BLOCK}, unit = PICK(model, units);

	return draw(model, FILE_BYTES / unit) * unit + (draw(model, 3) ? 0 : draw(model, 3));
}

const char *draw_name(struct model *model, bool in_lower)
{
	const char *names[] = {"a",
			       "b",
			       "c",
			       "d",
			       model->long_name,
			       ".wh~.wh.a",
			       ".wh.a",
			       ".wh..wh..opq",
			       UNION_CONTROL_NAME};

	return names[draw(model, in_lower || draw(model, 4) ? 6 : DN_COUNT(names))];
}

const char *draw_xattr(struct model *model, bool in_lower)
{
	static const char *const names[] = {"user.a", "trusted.b", (UNION_RECORD_XATTR "~"),
					    UNION_RECORD_XATTR, "user.overlay.opaque"};

	return names[draw(model, in_lower ? 4 : DN_COUNT(names))];
}

struct dn_new_file draw_file(struct model *model, bool in_lower)
{
	static const uint32_t types[] = {S_IFREG, S_IFREG, S_IFREG, S_IFREG, S_IFDIR, S_IFDIR,
					 S_IFDIR, S_IFDIR, S_IFLNK, S_IFIFO, S_IFCHR, S_IFSOCK};
	uint32_t type = PICK(model, types);

	return (struct dn_new_file){.mode = type | (type == S_IFLNK ? 0777 : draw(model, 02000)),
				    .uid = draw(model, 3),
				    .gid = draw(model, 3),
				    .rdev = type == S_IFCHR ? makedev(0, in_lower + draw(model, 2))
							    : 0,
				    .target = type == S_IFLNK ? draw_name(model, false) : NULL};
}

static void fill_file(struct model *model, const char *lower, const char *path, unsigned depth)
{
	struct dn_layer *layers[] = {model->layers[PLAIN], model->rig->disk};
	const char *tops[] = {"", lower}, *xattr = draw_xattr(model, true);
	struct dn_new_file file = draw_file(model, true);
	uint64_t hole = draw(model, 4) ? 0 : draw_offset(model), size = draw_offset(model);
	const uint8_t *bytes = model->noise + draw(model, BLOCK);
	bool twin = !S_ISDIR(file.mode) && !draw(model, 3);
	uint64_t serial = draw(model, UINT32_MAX);

	for (size_t i = 0; i < 2; i++) {
		const char *at = format("%s%s", tops[i], path);

		assert_ok(make_path(layers[i], at, &file));
		if (S_ISREG(file.mode))
			assert_int_equal(write_path(layers[i], at, bytes, size, hole), size);
		if (S_ISREG(file.mode) && serial % 2)
			put_xattr(layers[i], at, xattr, "lower");
		if (twin)
			assert_ok(link_path(layers[i], at, format("%s/%" PRIu64, tops[i], serial)));
	}
	if (S_ISDIR(file.mode))
		fill(model, lower, path, depth + 1);
}

static void fill_merged(struct model *model, const char *lower, const char *path,
			const struct dn_attr *attr, unsigned depth)
{
	struct dn_new_file file = {.mode = attr->mode, .uid = attr->uid, .gid = attr->gid};

	assert_ok(make_path(model->rig->disk, format("%s%s", lower, path), &file));
	if (!draw(model, 5)) {
		remove_tree(model->layers[PLAIN], path);
		assert_ok(make_path(model->layers[PLAIN], path, &file));
		if (draw(model, 2))
			put_file(model->rig->disk, format("%s%s/.wh..wh..opq", lower, path), "");
		else
			put_xattr(model->rig->disk, format("%s%s", lower, path),
				  "trusted.overlay.opaque", "y");
	}
	fill(model, lower, path, depth + 1);
}

static void fill_name(struct model *model, const char *lower, const char *dir, unsigned depth)
{
	struct dn_layer *plain = model->layers[PLAIN], *disk = model->rig->disk;
	const char *name = draw_name(model, true);
	char path[PATH_MAX];
	struct dn_attr attr;
	bool exists;

	snprintf(path, sizeof(path), "%s/%s", dir, name);
	if (!stat_path(disk, format("%s%s", lower, path), &attr) ||
	    !stat_path(disk, format("%s%s/.wh.%.200s", lower, dir, name), &attr))
		return;
	exists = !stat_path(plain, path, &attr);
	if (exists && S_ISDIR(attr.mode) && draw(model, 8)) {
		fill_merged(model, lower, path, &attr, depth);
		return;
	}
	if (exists)
		remove_tree(plain, path);
	if (exists && !S_ISDIR(attr.mode) && !draw(model, 3)) {
		put_device(disk, format("%s%s", lower, path), 0);
		return;
	}
	if (exists && S_ISDIR(attr.mode) && name == model->long_name) {
		put_device(disk, format("%s%s", lower, path), 0);
		return;
	}
	if (exists && S_ISDIR(attr.mode))
		put_file(disk, format("%s%s/.wh.%s", lower, dir, name), "");
	if (!exists || draw(model, 3) || !S_ISDIR(attr.mode))
		fill_file(model, lower, path, depth);
}

void fill(struct model *model, const char *lower, const char *dir, unsigned depth)
{
	for (unsigned i = 0; depth < 3 && i < 6 - 2 * depth; i++)
		fill_name(model, lower, dir, depth);
}
