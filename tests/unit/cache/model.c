#include "model.h"

#include <fcntl.h>

#define STEP_BYTES_MAX (300 * DN_KIB)

struct step {
	struct model *model;
	struct dn_layer *layer;
	struct dn_node *node;
	uint64_t seed;
	size_t offset, size;
	struct dn_audience audience;
};

void model_init(struct model *model, size_t capacity)
{
	*model = (struct model){.capacity = capacity, .bytes = calloc(1, capacity), .mode = 0644};
	assert_non_null(model->bytes);
}

void model_destroy(struct model *model)
{
	free(model->bytes);
}

static bool step_write(const struct step *step)
{
	struct model *model = step->model;
	uint8_t *bytes = model->bytes + step->offset;
	uint64_t words[67];

	for (size_t i = 0; i < DN_COUNT(words); i++)
		words[i] = dn_mix(step->seed + i);
	for (size_t at = 0; at < step->size; at += sizeof(words))
		memcpy(bytes + at, words, dn_min(sizeof(words), step->size - at));
	model->size = dn_max(model->size, step->offset + step->size);
	model->mtime = 0;
	return !step->layer || DN_CALL(step->layer, write, step->node, bytes, step->size,
				       step->offset, step->audience) == (ssize_t)step->size;
}

static bool step_read(const struct step *step)
{
	const struct model *model = step->model;
	size_t left = model->size - dn_min(step->offset, model->size);
	uint8_t bytes[STEP_BYTES_MAX];

	if (!step->layer)
		return true;

	ssize_t got = DN_CALL(step->layer, read, step->node, bytes, step->size, step->offset,
			      step->audience);

	return got == (ssize_t)dn_min(left, step->size) &&
	       !memcmp(bytes, model->bytes + step->offset, got);
}

static bool attr_set(const struct step *step, struct dn_attr attr, uint32_t fields)
{
	return !step->layer || !DN_CALL(step->layer, setattr, step->node, &attr, fields);
}

static bool step_truncate(const struct step *step)
{
	struct model *model = step->model;

	if (step->offset < model->size)
		memset(model->bytes + step->offset, 0, model->size - step->offset);
	model->size = step->offset;
	model->mtime = 0;
	return attr_set(step, (struct dn_attr){.size = step->offset}, DN_SET_SIZE);
}

static bool step_allocate(const struct step *step, int mode)
{
	if (mode)
		memset(step->model->bytes + step->offset, 0, step->size);
	else
		step->model->size = dn_max(step->model->size, step->offset + step->size);
	step->model->mtime = 0;
	return !step->layer ||
	       !DN_CALL(step->layer, fallocate, step->node, mode, step->offset, step->size);
}

static bool step_stamp(const struct step *step)
{
	struct model *model = step->model;

	model->mode = 0600 | (step->seed & 077);
	model->mtime = (time_t)(1 + step->seed % 1000000000);
	return attr_set(step, (struct dn_attr){.mode = model->mode, .mtime.tv_sec = model->mtime},
			DN_SET_MODE | DN_SET_MTIME);
}

bool model_step(struct model *model, struct dn_layer *layer, struct dn_node *node, uint64_t seed,
		uint32_t users)
{
	static const size_t sizes[] = {100, 2 * DN_PAGE_BYTES, STEP_BYTES_MAX};
	struct step step = {.model = model, .layer = layer, .node = node};
	uint64_t kind = draw(&seed, 200), uid = draw(&seed, users + 1);

	step.size = 1 + draw(&seed, sizes[draw(&seed, DN_COUNT(sizes))]);
	step.offset = draw(&seed, model->capacity - STEP_BYTES_MAX);
	if (draw(&seed, 2)) {
		step.offset -= step.offset % DN_PAGE_BYTES;
		step.size = dn_round_up(step.size, DN_PAGE_BYTES);
	}
	step.audience = uid ? user(uid) : DN_AUDIENCE_PRIVATE;
	step.seed = dn_mix(seed);
	if (kind < 100)
		return step_write(&step);
	if (kind < 180)
		return step_read(&step);
	if (kind < 183)
		return step_truncate(&step);
	if (kind < 190)
		return step_allocate(&step,
				     kind < 189 ? FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE : 0);
	if (kind < 199)
		return step_stamp(&step);
	return !layer || !DN_CALL(layer, fsync, node);
}

void assert_matches(const struct model *model, struct dn_layer *layer, const char *path)
{
	struct dn_attr attr = attr_at(layer, path);

	assert_int_equal(attr.size, model->size);
	assert_int_equal(attr.mode, S_IFREG | model->mode);
	if (model->mtime)
		assert_int_equal(attr.mtime.tv_sec, model->mtime);
	assert_file_bytes(layer, path, model->bytes, model->size);
}
