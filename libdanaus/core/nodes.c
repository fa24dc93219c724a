#include "core/nodes.h"

#include <errno.h>
#include <sys/stat.h>

#include "core/cache.h"

static const struct dn_cache_map *map_for(const struct dn_found *found)
{
	return found->is_fresh ? NULL : dn_cache_get();
}

static const struct dn_view *view_for(const struct dn_found *found)
{
	const struct dn_cache_map *map = map_for(found);

	return map ? map->view : NULL;
}

long dn_node_ask(struct dn_found *found, struct dn_question *question)
{
	if (!question->request.node)
		question->request.node = found->node;

	long result = dn_ask(question);

	found->was_asked = true;
	found->was_refused = result == DN_HAND_OVER;
	return result;
}

/* Apart, as is the next, to keep the question off the stack of a call that hits. */
static __attribute__((noinline)) long ask_name(dn_node_id dir, const char *name, size_t length,
					       struct dn_found *found)
{
	struct dn_question question = {.request = {.op = DN_OP_LOOKUP, .node = dir},
				       .names = {{name, length}}};
	long result = dn_node_ask(found, &question);

	found->info = result < 0 ? (struct dn_node_info){0} : question.reply.info;
	found->node = found->info.id;
	found->type = found->info.attr.mode & S_IFMT;
	return result;
}

static __attribute__((noinline)) long ask_attributes(struct dn_found *found)
{
	struct dn_question question = {.request.op = DN_OP_GETATTR};
	long result = dn_node_ask(found, &question);

	if (result >= 0)
		found->info = question.reply.info;
	return result;
}

long dn_node_lookup(dn_node_id dir, const char *name, size_t length, struct dn_found *found)
{
	const struct dn_view *view = view_for(found);

	if (!view || !dn_view_lookup(view, dir, name, length, &found->node, &found->type))
		return ask_name(dir, name, length, found);
	if (found->node)
		return 0;
	found->type = 0;
	return -ENOENT;
}

long dn_node_describe(struct dn_found *found)
{
	if (found->info.id == found->node)
		return 0;

	const struct dn_cache_map *map = map_for(found);
	struct dn_view_file file;

	if (!map || !dn_cache_file(map, found->node, &file))
		return ask_attributes(found);
	found->info = file.info;
	return 0;
}

long dn_node_readlink(struct dn_found *found, char *target, size_t size)
{
	const struct dn_view *view = view_for(found);
	struct dn_view_file file;
	long length = -1;

	if (view && dn_view_file(view, found->node, &file))
		length = dn_view_readlink(view, &file, target, size);
	if (length >= 0)
		return length;

	struct dn_question question = {
		.request.op = DN_OP_READLINK, .answer = target, .answer_size = size};

	length = dn_node_ask(found, &question);
	return length < 0 ? length : (long)dn_min(length, size);
}
