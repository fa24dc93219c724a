#include "engine/mountinfo.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

/* Takes the next field, in which the kernel writes spaces and the like as \ooo. */
static const char *field_take(char **rest)
{
	char *field = strsep(rest, " \n"), *to = field;

	if (!field)
		return "";
	for (const char *from = field; *from; from++) {
		if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
			*to++ = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 |
				       (from[3] - '0'));
			from += 3;
		} else {
			*to++ = *from;
		}
	}
	*to = '\0';
	return field;
}

static dev_t dev_parse(const char *text)
{
	char *colon;
	unsigned long major_number = strtoul(text, &colon, 10);

	return *colon ? makedev(major_number, strtoul(colon + 1, NULL, 10)) : 0;
}

static struct dn_mountinfo line_parse(char *rest)
{
	struct dn_mountinfo mount;

	field_take(&rest); /* its id */
	field_take(&rest); /* its parent's */
	mount.dev = dev_parse(field_take(&rest));
	mount.root = field_take(&rest);
	mount.point = field_take(&rest);
	while (rest && strcmp(field_take(&rest), "-"))
		continue;
	mount.type = field_take(&rest);
	mount.source = field_take(&rest);
	mount.options = field_take(&rest);
	return mount;
}

int dn_mountinfo_scan(const char *file, dn_mountinfo_visitor *visit, void *context)
{
	FILE *stream = fopen(file, "re");
	char *line = NULL;
	size_t room = 0;

	if (!stream)
		return -errno;
	while (getline(&line, &room, stream) > 0) {
		struct dn_mountinfo mount = line_parse(line);

		visit(context, &mount);
	}
	free(line);
	fclose(stream);
	return 0;
}
