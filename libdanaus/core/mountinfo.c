#include "core/mountinfo.h"

#include <string.h>

#include "common/util.h"

/* Ends the field at *text, and moves on. At the end of the text, fields are empty. */
static char *cut(char **text, char separator)
{
	char *field = *text;
	char *end = strchrnul(field, separator);

	*text = *end ? end + 1 : end;
	*end = 0;
	return field;
}

static bool parse_number(const char *text, uint32_t *number)
{
	uint64_t value = 0;
	const char *digit = text;

	for (; *digit >= '0' && *digit <= '9' && value <= UINT32_MAX; digit++)
		value = value * 10 + (*digit - '0');
	*number = (uint32_t)value;
	return digit != text && !*digit && value <= UINT32_MAX;
}

static bool is_octal(char digit)
{
	return digit >= '0' && digit <= '7';
}

/* The kernel writes spaces, tabs, newlines and backslashes as \ooo. */
static char *unescape(char *path)
{
	char *to = path;

	for (const char *from = path; *from; from++) {
		if (*from == '\\' && is_octal(from[1]) && is_octal(from[2]) && is_octal(from[3])) {
			*to++ = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 |
				       (from[3] - '0'));
			from += 3;
		} else {
			*to++ = *from;
		}
	}
	*to = 0;
	return path;
}

static void parse_options(char *text, struct dn_mountinfo *entry)
{
	static const struct {
		char name[12];
		uint32_t flag; /* 0 if it is exotic */
	} known[] = {
		{"ro", ST_RDONLY},
		{"nosuid", ST_NOSUID},
		{"nodev", ST_NODEV},
		{"noexec", ST_NOEXEC},
		{"noatime", ST_NOATIME},
		{"nodiratime", ST_NODIRATIME},
		{"relatime", ST_RELATIME},
		{"nosymfollow", 0},
		{"idmapped", 0},
		{"sync", 0},
		{"dirsync", 0},
	};

	while (*text) {
		const char *option = cut(&text, ',');

		for (size_t i = 0; i < DN_COUNT(known); i++) {
			if (strcmp(option, known[i].name))
				continue;
			entry->mount.options |= known[i].flag;
			entry->is_exotic |= !known[i].flag;
		}
	}
}

static bool parse_line(char *line, struct dn_mountinfo *entry)
{
	*entry = (struct dn_mountinfo){0};
	if (!parse_number(cut(&line, ' '), &entry->mount.id) ||
	    !parse_number(cut(&line, ' '), &entry->parent_id) ||
	    !parse_number(cut(&line, ':'), &entry->mount.dev_major) ||
	    !parse_number(cut(&line, ' '), &entry->mount.dev_minor))
		return false;
	entry->root = unescape(cut(&line, ' '));
	entry->path = unescape(cut(&line, ' '));
	if (*entry->path != '/')
		return false;
	if (!entry->path[1])
		entry->path++;

	char *options = cut(&line, ' ');

	while (*line && strcmp(cut(&line, ' '), "-"))
		;

	const char *type = cut(&line, ' ');

	cut(&line, ' ');
	entry->is_fuse = !strcmp(type, "fuse") || !strncmp(type, "fuse.", 5);
	if (entry->is_fuse) {
		parse_options(options, entry);
		parse_options(line, entry);
	}
	return *type;
}

bool dn_mountinfo_next(char **text, struct dn_mountinfo *entry)
{
	while (**text)
		if (parse_line(cut(text, '\n'), entry))
			return true;
	return false;
}
