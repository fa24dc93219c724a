/* A file's values are freer than a command line's: in case, in spaces, and in where paths begin. */
#include <ctype.h>
#include <errno.h>
#include <libgen.h>
#include <string.h>

#include "cli/config.h"
#include "cli/nearest.h"
#include "common/util.h"
#include "engine/pathname.h"
#include "engine/units.h"

#define DIGITS "0123456789"

/* Those that mean yes are at even places. */
static const char *const truths[] = {"true", "false", "yes", "no", "on", "off", "1", "0", NULL};
static const char *const backend_types[] = {"dir", "ceph", NULL};

static const struct choice {
	const char *key;
	const char *words[4];
} choices[] = {
	{"ipc", {"private", "host"}},
	{"scheduler", {"drr", "strict", "fifo"}},
	{"consistency", {"shared", "exclusive", "immutable"}},
};

struct reading {
	const struct dn_origin *origin;
	int line;
	const char *key, *value;
};

static json_t *suggest(const struct reading *reading, const char *right, const char *rest)
{
	dn_config_refuse(reading->origin, reading->line,
			 "bad value '%.200s' for '%s'; did you mean '%s%.200s'?", reading->value,
			 reading->key, right, rest);
	return NULL;
}

static int word_find(const char *const *words, const char *text)
{
	for (int i = 0; words[i]; i++)
		if (!strcasecmp(words[i], text))
			return i;
	return -1;
}

static json_t *word_spell(const struct reading *reading, const char *const *words)
{
	int found = word_find(words, reading->value);

	if (found < 0)
		return suggest(reading, dn_nearest_of(reading->value, words), "");
	if (words == truths)
		return found % 2 ? json_null() : json_string("");
	return json_string(words[found]);
}

json_t *dn_config_path(const struct dn_origin *origin, const char *prefix, const char *path)
{
	struct dn_pathname file = dn_pathname("%s", origin->file);

	if (*path == '/')
		return json_sprintf("%s%s", prefix, path);
	return json_sprintf("%s%s/%s", prefix, dirname(file.text), path)
		       ?: json_sprintf("%s%s", prefix, path);
}

/* TYPE:PATH, where the path alone may be quoted too. */
static json_t *place_spell(const struct reading *reading)
{
	const char *colon = strchr(reading->value, ':');

	if (!colon)
		return suggest(reading, "dir:", reading->value);

	struct dn_pathname type =
		dn_pathname("%.*s", (int)strcspn(reading->value, ": "), reading->value);
	const char *path = colon + 1 + strspn(colon + 1, " ");
	size_t length = strlen(path);
	bool is_quoted = length > 2 && strchr("\"'", *path) && path[length - 1] == *path;
	int found = word_find(backend_types, type.text);

	if (found < 0)
		return suggest(reading, dn_nearest_of(type.text, backend_types), colon);
	if (is_quoted)
		path = strndupa(path + 1, length - 2);
	return found || !*path ? json_sprintf("%s:%s", backend_types[found], path)
			       : dn_config_path(reading->origin, "dir:", path);
}

/* Drops the spaces, unless one stands between two digits. */
static struct dn_pathname spaces_drop(const char *text)
{
	struct dn_pathname made = {""};
	size_t used = 0;

	for (; *text; text++)
		if (!isblank((unsigned char)*text) ||
		    (used && isdigit((unsigned char)made.text[used - 1]) &&
		     isdigit((unsigned char)text[1])))
			made.text[used++] = *text;
	return made;
}

static json_t *size_spell(const struct reading *reading)
{
	struct dn_pathname text = spaces_drop(reading->value);
	uint64_t bytes;

	if (dn_size_parse(text.text, &bytes) != -EINVAL)
		return json_string(text.text);

	size_t length = strspn(text.text, DIGITS ".,");
	const char *unit = strpbrk(text.text + length, "KMGTkmgt");
	const char letter[] = {(char)toupper(unit ? *unit : 'M'), '\0'};

	text.text[length] = '\0';
	if (strchr(text.text, ','))
		*strchr(text.text, ',') = '.';
	if (dn_size_parse(dn_pathname("%s%s", text.text, letter).text, &bytes) < 0)
		return suggest(reading, "512M", "");
	return suggest(reading, text.text, letter);
}

static json_t *seconds_spell(const char *value)
{
	static const char *const units[] = {"s", "sec", "second", "seconds", NULL};
	struct dn_pathname text = spaces_drop(value);
	char *unit = text.text + strspn(text.text, DIGITS ".");

	if (unit > text.text && word_find(units, unit) >= 0)
		*unit = '\0';
	return json_string(text.text);
}

json_t *dn_config_spell(const struct dn_origin *origin, int line, const struct dn_option *option,
			const char *value)
{
	const struct reading reading = {origin, line, option->name, value ?: "true"};
	const char *form = option->value;

	if (!form)
		return word_spell(&reading, truths);
	if (!value || !*value || strlen(value) >= PATH_MAX) {
		dn_config_refuse(origin, line,
				 "'%s' needs a value of under %d bytes, as in '%s = %s'",
				 option->name, PATH_MAX, option->name, form);
		return NULL;
	}
	for (size_t i = 0; i < DN_COUNT(choices); i++)
		if (!strcmp(choices[i].key, option->name))
			return word_spell(&reading, choices[i].words);
	if (!strcmp(form, "TYPE:PATH"))
		return place_spell(&reading);
	if (!strcmp(form, "FILE"))
		return dn_config_path(origin, "", value);
	if (!strcmp(form, "SIZE"))
		return size_spell(&reading);
	if (!strcmp(form, "SECONDS"))
		return seconds_spell(value);
	return json_string(strstr(form, "LIST") ? spaces_drop(value).text : value);
}
