#include "scanner.h"

#include <ctype.h>
#include <err.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

#define FILE_SIZE_MAX (1024 * DN_GIB)

void scanner_refuse(const struct scanner *scanner, const char *format, ...)
{
	char message[2 * TOKEN_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	errx(2, "%s, line %u: %s", scanner->path, scanner->taken.line, message);
}

/* Returns the first character of a token, or EOF. */
static int blanks_skip(struct scanner *scanner)
{
	for (bool in_comment = false;;) {
		int c = getc(scanner->file);

		if (c == EOF && ferror(scanner->file))
			err(2, "cannot read %s", scanner->path);
		if (c == '\n')
			scanner->line++;
		in_comment = c == '#' || (in_comment && c != '\n');
		if (c == EOF || !(in_comment || isspace(c)))
			return c;
	}
}

static bool is_in_word(int c)
{
	return isalnum(c) || (c > 0 && strchr("/._-", c));
}

static _Noreturn void next_refuse(struct scanner *scanner, const char *why)
{
	scanner->taken.line = scanner->next.line;
	scanner_refuse(scanner, "%s", why);
}

static void next_scan(struct scanner *scanner)
{
	struct token *token = &scanner->next;
	int c = blanks_skip(scanner);
	size_t length = 0;

	*token = (struct token){.line = c == EOF ? scanner->taken.line : scanner->line};
	if (c == EOF)
		return;
	token->kind = c == '"'	      ? TOKEN_QUOTED
		      : c == '$'      ? TOKEN_VARIABLE
		      : is_in_word(c) ? TOKEN_WORD
				      : TOKEN_MARK;

	bool quoted = token->kind == TOKEN_QUOTED;

	if (!quoted)
		token->text[length++] = (char)c;
	if (token->kind == TOKEN_MARK)
		return;
	while (c = getc(scanner->file), quoted ? c != '"' : is_in_word(c)) {
		if (c == EOF || c == '\n')
			next_refuse(scanner, "the quotation does not end");
		if (c == '$' || c == '\\')
			next_refuse(scanner, "a quotation may have no variable or escape");
		if (length == TOKEN_MAX - 1)
			next_refuse(scanner, "a word is too long");
		token->text[length++] = (char)c;
	}
	if (!quoted)
		ungetc(c, scanner->file);
}

void scanner_open(struct scanner *scanner, const char *path)
{
	*scanner = (struct scanner){.path = path, .file = fopen(path, "re"), .line = 1};
	scanner->taken.line = 1;
	if (!scanner->file)
		err(2, "cannot open %s", path);
	next_scan(scanner);
}

void scanner_close(struct scanner *scanner)
{
	fclose(scanner->file);
}

const char *scanner_take(struct scanner *scanner)
{
	if (scanner->next.kind == TOKEN_END)
		scanner_refuse(scanner, "the profile ends within a statement");
	scanner->taken = scanner->next;
	next_scan(scanner);
	return scanner->taken.text;
}

bool scanner_accept(struct scanner *scanner, const char *text)
{
	if (scanner->next.kind == TOKEN_QUOTED || strcmp(scanner->next.text, text) != 0)
		return false;
	scanner_take(scanner);
	return true;
}

void scanner_expect(struct scanner *scanner, const char *text)
{
	if (!scanner_accept(scanner, text))
		scanner_refuse(scanner, "expected '%s', not '%s'", text, scanner_take(scanner));
}

bool scanner_attribute(struct scanner *scanner, const char *name)
{
	if (!scanner_accept(scanner, name))
		return false;
	scanner_expect(scanner, "=");
	return true;
}

void scanner_refuse_attribute(struct scanner *scanner, const char *owner)
{
	scanner_refuse(scanner, "unknown attribute '%s' of %s", scanner_take(scanner), owner);
}

static struct variable *variable_find(struct scanner *scanner, const char *name)
{
	for (unsigned i = 0; i < scanner->variable_count; i++)
		if (strcmp(scanner->variables[i].name.text, name) == 0)
			return &scanner->variables[i];
	return NULL;
}

static const struct token *value_take(struct scanner *scanner)
{
	const char *text = scanner_take(scanner);

	if (scanner->taken.kind == TOKEN_MARK)
		scanner_refuse(scanner, "expected a value, not '%s'", text);
	if (scanner->taken.kind != TOKEN_VARIABLE)
		return &scanner->taken;

	const struct variable *variable = variable_find(scanner, text);

	if (!variable)
		scanner_refuse(scanner, "%s is not set", text);
	if (variable->sizes.shape > 0)
		scanner_refuse(scanner, "%s is random, as only the size of files may be", text);
	return &variable->value;
}

void scanner_text(struct scanner *scanner, char text[TOKEN_MAX])
{
	memcpy(text, value_take(scanner)->text, TOKEN_MAX);
}

uint64_t scanner_number(struct scanner *scanner, uint64_t least, uint64_t most)
{
	static const char units[] = "kmg";
	const char *text = value_take(scanner)->text;
	char *end;
	uint64_t number = strtoull(text, &end, 10);
	const char *unit = *end ? strchr(units, *end) : NULL;
	unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;

	if (!isdigit((unsigned char)*text) || end[unit ? 1 : 0] || number > most >> shift ||
	    number << shift < least)
		scanner_refuse(scanner,
			       "expected a number from %" PRIu64 " to %" PRIu64 ", not '%s'", least,
			       most, text);
	return number << shift;
}

struct sizes scanner_sizes(struct scanner *scanner)
{
	const struct variable *variable = variable_find(scanner, scanner->next.text);

	if (!variable || variable->sizes.shape == 0)
		return (struct sizes){.mean = scanner_number(scanner, 0, FILE_SIZE_MAX)};
	scanner_take(scanner);
	return variable->sizes;
}

/* The shape is written in thousandths. */
static struct sizes distribution_take(struct scanner *scanner)
{
	struct sizes sizes = {.shape = 1.5};

	scanner_expect(scanner, "(");
	do {
		if (scanner_attribute(scanner, "type"))
			scanner_expect(scanner, "gamma");
		else if (scanner_attribute(scanner, "gamma"))
			sizes.shape = (double)scanner_number(scanner, 1000, 100000) / 1000;
		else if (scanner_attribute(scanner, "mean"))
			sizes.mean = scanner_number(scanner, 1, FILE_SIZE_MAX);
		else if (scanner_attribute(scanner, "min"))
			sizes.least = scanner_number(scanner, 0, FILE_SIZE_MAX);
		else
			scanner_refuse_attribute(scanner, "randvar");
	} while (scanner_accept(scanner, ","));
	scanner_expect(scanner, ")");
	if (!sizes.mean || sizes.mean < sizes.least)
		scanner_refuse(scanner, "randvar needs a mean, no less than its min");
	return sizes;
}

void scanner_assign(struct scanner *scanner)
{
	scanner_take(scanner);

	struct variable made = {.name = scanner->taken};

	if (made.name.kind != TOKEN_VARIABLE)
		scanner_refuse(scanner, "unknown statement 'set %s'", made.name.text);
	/* Filebench would change the statements before this one too. */
	if (variable_find(scanner, made.name.text))
		scanner_refuse(scanner, "%s is set twice", made.name.text);
	if (scanner->variable_count == VARIABLES_MAX)
		scanner_refuse(scanner, "there are more than %d variables", VARIABLES_MAX);
	scanner_expect(scanner, "=");
	if (scanner_accept(scanner, "randvar"))
		made.sizes = distribution_take(scanner);
	else
		made.value = *value_take(scanner);
	scanner->variables[scanner->variable_count++] = made;
}
