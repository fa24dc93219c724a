#include "profile.h"

#include <string.h>

#include "common/util.h"

enum {
	HAS_SLOT = 1,
	HAS_TRANSFER = 2,
	HAS_FILESET = 4,
	MAY_HAVE_FILESET = 8
};

static const struct {
	const char *word;
	unsigned attributes;
} step_forms[] = {
	[STEP_CREATE] = {"createfile", HAS_SLOT | HAS_FILESET},
	[STEP_OPEN] = {"openfile", HAS_SLOT | HAS_FILESET},
	[STEP_CLOSE] = {"closefile", HAS_SLOT},
	[STEP_SYNC] = {"fsync", HAS_SLOT},
	[STEP_READ] = {"read", HAS_SLOT | HAS_TRANSFER | MAY_HAVE_FILESET},
	[STEP_WRITE] = {"write", HAS_SLOT | HAS_TRANSFER | MAY_HAVE_FILESET},
	[STEP_READ_WHOLE] = {"readwholefile", HAS_SLOT | HAS_TRANSFER | MAY_HAVE_FILESET},
	[STEP_WRITE_WHOLE] = {"writewholefile", HAS_SLOT | HAS_TRANSFER | MAY_HAVE_FILESET},
	[STEP_APPEND] = {"appendfilerand", HAS_SLOT | HAS_TRANSFER | MAY_HAVE_FILESET},
	[STEP_DELETE] = {"deletefile", HAS_FILESET},
	[STEP_STAT] = {"statfile", HAS_FILESET},
	[STEP_FLOW] = {"a defined flowop", 0},
};

static void room_check(struct scanner *scanner, unsigned count, unsigned most, const char *what)
{
	if (count == most)
		scanner_refuse(scanner, "there are more than %u %s", most, what);
}

static struct fileset *fileset_find(struct profile *profile, const char *name)
{
	for (unsigned i = 0; i < profile->fileset_count; i++)
		if (strcmp(profile->filesets[i].name, name) == 0)
			return &profile->filesets[i];
	return NULL;
}

static void fileset_attribute_read(struct scanner *scanner, struct fileset *set)
{
	if (scanner_attribute(scanner, "name"))
		scanner_text(scanner, set->name);
	else if (scanner_attribute(scanner, "path"))
		scanner_text(scanner, set->parent);
	else if (scanner_attribute(scanner, "entries"))
		set->count = (unsigned)scanner_number(scanner, 1, 1 << 24);
	else if (scanner_attribute(scanner, "dirwidth"))
		set->width = (unsigned)scanner_number(scanner, 2, 1 << 24);
	else if (scanner_attribute(scanner, "dirgamma"))
		set->regular = scanner_number(scanner, 0, 0) == 0;
	else if (scanner_attribute(scanner, "size"))
		set->sizes = scanner_sizes(scanner);
	else if (scanner_attribute(scanner, "prealloc"))
		set->made_percent = (unsigned)scanner_number(scanner, 0, 100);
	else if (scanner_accept(scanner, "readonly"))
		set->read_only = true;
	else if (scanner_accept(scanner, "reuse"))
		set->reused = true;
	else
		scanner_refuse_attribute(scanner, "fileset");
}

static void fileset_read(struct scanner *scanner, struct profile *profile)
{
	room_check(scanner, profile->fileset_count, FILESETS_MAX, "filesets");

	struct fileset *set = &profile->filesets[profile->fileset_count];

	do
		fileset_attribute_read(scanner, set);
	while (scanner_accept(scanner, ","));
	if (!*set->name || !*set->parent || !set->count || !set->width || !set->regular)
		scanner_refuse(scanner,
			       "a fileset needs name, path, entries, dirwidth and dirgamma=0");
	/* The folder of that name is removed, with all that it holds. */
	if (strchr(set->name, '/') || *set->name == '.')
		scanner_refuse(scanner, "'%s' cannot be a fileset's name", set->name);
	if (fileset_find(profile, set->name))
		scanner_refuse(scanner, "fileset '%s' is defined twice", set->name);
	profile->fileset_count++;
}

static void step_kind_read(struct scanner *scanner, struct profile *profile, struct step *step)
{
	for (step->kind = 0; step->kind < STEP_FLOW; step->kind++)
		if (scanner_accept(scanner, step_forms[step->kind].word))
			return;
	for (step->flow = profile->flows; step->flow < profile->flows + profile->flow_count;
	     step->flow++)
		if (!step->flow->threads && scanner_accept(scanner, step->flow->name))
			return;
	scanner_refuse(scanner, "unknown flowop '%s'", scanner_take(scanner));
}

static void step_attribute_read(struct scanner *scanner, struct profile *profile, struct step *step)
{
	unsigned has = step_forms[step->kind].attributes;
	char text[TOKEN_MAX];

	if (scanner_attribute(scanner, "name")) {
		scanner_text(scanner, text);
	} else if (scanner_attribute(scanner, "iters")) {
		step->repeats = scanner_number(scanner, 1, INT32_MAX);
	} else if (has & HAS_SLOT && scanner_attribute(scanner, "fd")) {
		step->slot = (unsigned)scanner_number(scanner, 1, SLOTS - 1);
	} else if (has & HAS_TRANSFER && scanner_attribute(scanner, "iosize")) {
		step->transfer_bytes = scanner_number(scanner, 1, DN_GIB);
	} else if (has & (HAS_FILESET | MAY_HAVE_FILESET) &&
		   scanner_attribute(scanner, "filesetname")) {
		scanner_text(scanner, text);
		step->fileset = fileset_find(profile, text);
		if (!step->fileset)
			scanner_refuse(scanner, "there is no fileset '%s'", text);
	} else {
		scanner_refuse_attribute(scanner, step_forms[step->kind].word);
	}
}

static struct step step_read(struct scanner *scanner, struct profile *profile)
{
	scanner_expect(scanner, "flowop");

	struct step step = {.line = scanner->taken.line, .repeats = 1};

	step_kind_read(scanner, profile, &step);
	do
		step_attribute_read(scanner, profile, &step);
	while (scanner_accept(scanner, ","));

	unsigned has = step_forms[step.kind].attributes;
	const char *missing = has & HAS_SLOT && !step.slot		   ? "fd"
			      : has & HAS_TRANSFER && !step.transfer_bytes ? "iosize"
			      : has & HAS_FILESET && !step.fileset	   ? "filesetname"
									   : NULL;

	if (missing)
		scanner_refuse(scanner, "%s needs %s", step_forms[step.kind].word, missing);
	return step;
}

static void flow_read(struct scanner *scanner, struct profile *profile, bool of_threads)
{
	room_check(scanner, profile->flow_count, FLOWS_MAX, "threads and defined flowops");

	struct flow *flow = &profile->flows[profile->flow_count];

	flow->threads = of_threads;
	do {
		if (scanner_attribute(scanner, "name"))
			scanner_text(scanner, flow->name);
		else if (of_threads && scanner_attribute(scanner, "instances"))
			flow->threads = (unsigned)scanner_number(scanner, 1, 1024);
		else if (of_threads && scanner_attribute(scanner, "memsize"))
			flow->memory_bytes = scanner_number(scanner, 1, 16 * DN_GIB);
		else
			scanner_refuse_attribute(scanner, of_threads ? "thread" : "define flowop");
	} while (scanner_accept(scanner, ","));
	scanner_expect(scanner, "{");
	do {
		room_check(scanner, flow->step_count, STEPS_MAX, "flowops in a row");

		struct step step = step_read(scanner, profile);
		uint64_t bytes = step.flow ? step.flow->transfer_most_bytes : step.transfer_bytes;

		if (flow->memory_bytes && bytes > flow->memory_bytes)
			scanner_refuse(scanner, "iosize is more than the thread's memsize");
		flow->transfer_most_bytes = dn_max(flow->transfer_most_bytes, bytes);
		flow->steps[flow->step_count++] = step;
	} while (!scanner_accept(scanner, "}"));
	profile->flow_count++;
}

static bool has_threads(const struct profile *profile)
{
	for (unsigned i = 0; i < profile->flow_count; i++)
		if (profile->flows[i].threads)
			return true;
	return false;
}

static void process_read(struct scanner *scanner, struct profile *profile)
{
	char name[TOKEN_MAX];

	if (has_threads(profile))
		scanner_refuse(scanner, "there may be only one process");
	do {
		if (scanner_attribute(scanner, "name"))
			scanner_text(scanner, name);
		else if (scanner_attribute(scanner, "instances"))
			scanner_number(scanner, 1, 1);
		else
			scanner_refuse_attribute(scanner, "process");
	} while (scanner_accept(scanner, ","));
	scanner_expect(scanner, "{");
	do {
		scanner_expect(scanner, "thread");
		flow_read(scanner, profile, true);
	} while (!scanner_accept(scanner, "}"));
}

static void definition_read(struct scanner *scanner, struct profile *profile)
{
	if (scanner_accept(scanner, "fileset"))
		fileset_read(scanner, profile);
	else if (scanner_accept(scanner, "flowop"))
		flow_read(scanner, profile, false);
	else if (scanner_accept(scanner, "process"))
		process_read(scanner, profile);
	else
		scanner_refuse(scanner, "unknown statement 'define %s'", scanner_take(scanner));
}

static void command_read(struct scanner *scanner, struct profile *profile)
{
	struct command command = {.kind = COMMAND_CREATE};

	if (scanner_accept(scanner, "echo"))
		command.kind = COMMAND_ECHO;
	else if (scanner_accept(scanner, "system"))
		command.kind = COMMAND_SYSTEM;
	else if (!scanner_accept(scanner, "create"))
		scanner_refuse(scanner, "unknown statement '%s'", scanner_take(scanner));
	if (command.kind == COMMAND_CREATE)
		scanner_expect(scanner, "files");
	else
		scanner_text(scanner, command.text);
	room_check(scanner, profile->command_count, COMMANDS_MAX, "commands");
	profile->commands[profile->command_count++] = command;
}

void profile_read(struct profile *profile, const char *path)
{
	static struct scanner scanner;

	scanner_open(&scanner, path);
	while (!scanner_accept(&scanner, "run")) {
		if (scanner.next.kind == TOKEN_END)
			scanner_refuse(&scanner, "the profile does not end with 'run'");
		if (scanner_accept(&scanner, "set"))
			scanner_assign(&scanner);
		else if (scanner_accept(&scanner, "define"))
			definition_read(&scanner, profile);
		else
			command_read(&scanner, profile);
	}
	profile->seconds = (unsigned)scanner_number(&scanner, 1, 1000000);
	if (!has_threads(profile))
		scanner_refuse(&scanner, "there is no process to run");
	if (scanner.next.kind != TOKEN_END)
		scanner_refuse(&scanner, "'%s' comes after 'run'", scanner_take(&scanner));
	scanner_close(&scanner);
}
