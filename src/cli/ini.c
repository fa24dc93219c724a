/* Not inih, which drops a section that has no key, and cuts a long one's name short. */
#include "cli/ini.h"

#include <ctype.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "engine/store.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

/* The last two are a word processor's. */
static const char *const quotes[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};

static size_t prefix_length(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? 0 : strlen(prefix);
}

static size_t blank_length(const char *text)
{
	return *text == ' ' || *text == '\t' ? 1 : prefix_length(text, NO_BREAK_SPACE);
}

static char *trim(char *text)
{
	while (blank_length(text))
		text += blank_length(text);

	char *end = text;

	for (char *at = text; *at; at += blank_length(at) ?: 1)
		if (!blank_length(at))
			end = at + 1;
	*end = '\0';
	return text;
}

static bool is_comment(const char *text)
{
	return *text == '#' || *text == ';';
}

/* A comment begins a line, or follows a blank. */
static char *comment_cut(char *text)
{
	char *end = text;

	while (*end && !((end == text || blank_length(end)) && is_comment(end + blank_length(end))))
		end++;
	*end = '\0';
	return trim(text);
}

/* Returns NULL if a quotation is not closed, or anything but a comment follows it. */
static char *unquote(char *text)
{
	text = trim(text);
	for (size_t i = 0; i < DN_COUNT(quotes); i++) {
		char *inside = text + prefix_length(text, quotes[i][0]);
		char *end = strstr(inside, quotes[i][1]);

		if (inside == text)
			continue;
		if (!end || *comment_cut(end + strlen(quotes[i][1])))
			return NULL;
		*end = '\0';
		return inside;
	}
	return comment_cut(text);
}

/* "Ceph  Conf", "ceph_conf" and "--ceph-conf" are one key. */
static char *words_join(char *text)
{
	char *to = text;

	for (const char *at = text; *at; at += blank_length(at) ?: 1) {
		if (!blank_length(at) && *at != '_' && *at != '-')
			*to++ = (char)tolower((unsigned char)*at);
		else if (to > text && to[-1] != '-')
			*to++ = '-';
	}
	*to = '\0';
	return text;
}

static const char *section_parse(char *line, json_t *entry)
{
	char *end = strrchr(line, ']');

	/* A comment may have a bracket too. */
	for (char *at = strchr(line, ']'); at && at < end; at = strchr(at + 1, ']'))
		if (is_comment(at + 1 + strspn(at + 1, " \t")))
			end = at;
	if (!end || *comment_cut(end + 1))
		return "a section's line must end with ']'";
	*end = '\0';

	char *kind = trim(line + 1), *rest = kind;

	while (*rest && *rest != '.' && !blank_length(rest))
		rest++;

	char *name = unquote(rest + (*rest == '.'));

	if (!name)
		return "a quotation mark is not closed where the name ends";
	if (*name)
		json_object_set_new(entry, "name", json_string(name));
	*rest = '\0';
	json_object_set_new(entry, "section", json_string(words_join(kind)));
	return NULL;
}

/* Returns what is wrong with it, or NULL. */
static const char *line_parse(char *line, json_t *entry)
{
	char *equals = line + strcspn(line, "=#;"), *value = NULL;

	if (!dn_store_accepts(line))
		return "this line is not UTF-8; save the file in that encoding";
	if (*line == '[')
		return section_parse(line, entry);
	if (*equals == '=' && !(value = unquote(equals + 1)))
		return "a quotation mark is not closed where the value ends";
	if (value)
		json_object_set_new(entry, "value", json_string(value));
	*equals = '\0';
	json_object_set_new(entry, "key", json_string(words_join(trim(line))));
	return NULL;
}

static int lines_parse(const char *file, char *text, json_t *entries, struct dn_error *error)
{
	for (int number = 1; *text; number++) {
		char *line = text, *end = text + strcspn(text, "\r\n");

		text = end + (prefix_length(end, "\r\n") ?: *end != '\0');
		*end = '\0';
		/* Files that were joined have one in the middle. */
		line = trim(line + prefix_length(line, BYTE_ORDER_MARK));
		if (!*line || is_comment(line))
			continue;

		json_t *entry = json_pack("{si}", "line", number);
		const char *trouble = line_parse(line, entry);

		json_array_append_new(entries, entry);
		if (trouble)
			return dn_fail(error, -EINVAL, "%s:%d: %s", file, number, trouble);
	}
	return 0;
}

static ssize_t file_load(const char *file, char *bytes, size_t room)
{
	dn_autoclose int fd = open(file, O_RDONLY | O_CLOEXEC);
	size_t size = 0;
	ssize_t got = fd;

	while (fd >= 0 && size < room && (got = read(fd, bytes + size, room - size)) > 0)
		size += got;
	return got < 0 ? -errno : (ssize_t)size;
}

/* Notepad's "Unicode". Returns the size in UTF-8, or -1. */
static ssize_t utf16_decode(char *bytes, size_t size, char *text)
{
	iconv_t decoder = iconv_open("UTF-8", "UTF-16");
	size_t room = 2 * size;
	char *end = text;

	if ((intptr_t)decoder == -1)
		return -1;

	size_t result = iconv(decoder, &bytes, &size, &end, &room);

	iconv_close(decoder);
	return result == SIZE_MAX ? -1 : end - text;
}

int dn_ini_read(const char *file, json_t **entries, struct dn_error *error)
{
	static char bytes[DN_INI_BYTES_MAX + 2], decoded[2 * sizeof(bytes)];
	ssize_t size = file_load(file, bytes, DN_INI_BYTES_MAX + 1);
	char *text = bytes;

	if (size < 0)
		return dn_fail(error, (int)size, "cannot read the configuration %.200s: %s", file,
			       strerror((int)-size));
	if (size > DN_INI_BYTES_MAX)
		return dn_fail(error, -EFBIG,
			       "%s is larger than %d bytes, which is the most for a configuration",
			       file, DN_INI_BYTES_MAX);
	bytes[size] = '\0';
	if (prefix_length(bytes, "\xff\xfe") || prefix_length(bytes, "\xfe\xff"))
		size = utf16_decode(bytes, size, text = decoded);
	if (size < 0 || memchr(text, '\0', size))
		return dn_fail(error, -EILSEQ, "%s is not text; save it as UTF-8", file);
	text[size] = '\0';
	*entries = json_array();
	return lines_parse(file, text, *entries, error);
}
