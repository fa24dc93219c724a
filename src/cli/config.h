/* A configuration file: each section stands for a command, and its keys are that one's options. So
 * the commands check the values, and whatever they gain, the file does too. */
#pragma once

#include "cli/command.h"

struct dn_section {
	struct dn_arguments arguments; /* its name is the second operand */
	struct dn_origin origin;
	char *operands[3];
};

struct dn_config {
	json_t *strings;
	struct dn_section *sections; /* the pool's, then services and mounts as they are written */
	size_t count;
};

#define dn_config_auto __attribute__((cleanup(dn_config_free))) struct dn_config

/* Checks the syntax and the keys, and spells the values as options. Returns 0, or complains and
 * returns DN_EXIT_USAGE. */
int dn_config_read(const char *file, const char *pool, struct dn_config *config);
void dn_config_free(struct dn_config *config);

/* Of a section's command: "pool", "service" or "mount". */
const char *dn_section_kind(const struct dn_section *section);

/* config_values.c: returns the value as its option takes it, which the caller owns; or complains,
 * and returns NULL. A flag that is off gives null. value is NULL for a key that stands alone. */
json_t *dn_config_spell(const struct dn_origin *origin, int line, const struct dn_option *option,
			const char *value);

/* A path that is relative to the file. The caller owns it. */
json_t *dn_config_path(const struct dn_origin *origin, const char *prefix, const char *path);

/* Returns DN_EXIT_USAGE. */
int dn_config_refuse(const struct dn_origin *origin, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
