#include "engine/units.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

static const char prefixes[] = "KMGT";

/* Returns the unit's power of two, or -EINVAL. */
static int unit_parse(const char *unit)
{
	if (!*unit || !strcasecmp(unit, "B"))
		return 0;

	const char *prefix = strchr(prefixes, toupper((unsigned char)*unit++));

	if (!prefix || (*unit && strcasecmp(unit, "B") && strcasecmp(unit, "iB")))
		return -EINVAL;
	return 10 * (int)(prefix - prefixes + 1);
}

int dn_size_parse(const char *text, uint64_t *bytes)
{
	size_t whole = strspn(text, DIGITS);
	size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
	int shift = unit_parse(text + whole + (fraction ? fraction + 1 : 0));

	if (!whole || shift < 0 || (fraction && !shift))
		return -EINVAL;

	long double value = strtold(text, NULL) * (long double)((uint64_t)1 << shift);

	if (value >= 0x1p62L)
		return -ERANGE;
	*bytes = (uint64_t)value;
	return 0;
}

struct dn_size_text dn_size_format(uint64_t bytes)
{
	struct dn_size_text made;
	double value = (double)bytes;
	int steps = 0;

	for (; value >= 1024 && prefixes[steps]; steps++)
		value /= 1024;
	snprintf(made.text, sizeof(made.text), "%.4g%.*s", value, steps > 0,
		 prefixes + (steps ? steps - 1 : 0));
	return made;
}

static int cpu_parse(const char **text)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return -EINVAL;

	unsigned long cpu = strtoul(*text, &end, 10);

	*text = end;
	return cpu < CPU_SETSIZE ? (int)cpu : -ERANGE;
}

int dn_cpus_parse(const char *text, cpu_set_t *cpus)
{
	CPU_ZERO(cpus);
	for (;; text++) {
		int first = cpu_parse(&text), last = first;

		if (first >= 0 && *text == '-') {
			text++;
			last = cpu_parse(&text);
		}
		if (last < 0)
			return last;
		if (last < first)
			return -EINVAL;
		for (int cpu = first; cpu <= last; cpu++)
			CPU_SET(cpu, cpus);
		if (*text != ',')
			return *text ? -EINVAL : 0;
	}
}

char *dn_cpus_format(const cpu_set_t *cpus)
{
	char text[5 * CPU_SETSIZE + 1] = "", *end = text;

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		int first = cpu;

		if (!CPU_ISSET(cpu, cpus))
			continue;
		while (cpu + 1 < CPU_SETSIZE && CPU_ISSET(cpu + 1, cpus))
			cpu++;
		end += sprintf(end, "%s%d", end == text ? "" : ",", first);
		if (cpu > first)
			end += sprintf(end, "-%d", cpu);
	}
	return strdup(text);
}

bool dn_name_valid(const char *name)
{
	if (!isalnum((unsigned char)*name) || strlen(name) > DN_NAME_MAX)
		return false;
	for (; *name; name++)
		if (!isalnum((unsigned char)*name) && !strchr("_.-", *name))
			return false;
	return true;
}
