/* The words of a profile, and its variables. Whatever is wrong ends the program with status 2, and
 * a message that names the line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
	TOKEN_MAX = 1024,
	VARIABLES_MAX = 64,
};

enum token_kind {
	TOKEN_END,
	TOKEN_WORD,
	TOKEN_QUOTED,
	TOKEN_VARIABLE,
	TOKEN_MARK
};

struct token {
	enum token_kind kind;
	unsigned line;
	char text[TOKEN_MAX];
};

/* Sizes drawn from a gamma distribution, or all equal to the mean if shape is 0. */
struct sizes {
	double shape;
	uint64_t mean, least;
};

struct variable {
	struct token name, value;
	struct sizes sizes; /* stands for the value if it has a shape */
};

struct scanner {
	const char *path;
	FILE *file;
	unsigned line;
	struct token taken, next;
	struct variable variables[VARIABLES_MAX];
	unsigned variable_count;
};

void scanner_open(struct scanner *scanner, const char *path);
void scanner_close(struct scanner *scanner);

/* Blames the line of the token last taken. */
_Noreturn void scanner_refuse(const struct scanner *scanner, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* The text lasts until the next token is taken. */
const char *scanner_take(struct scanner *scanner);

/* Takes the next token if it is this word or mark. */
bool scanner_accept(struct scanner *scanner, const char *text);
void scanner_expect(struct scanner *scanner, const char *text);

/* Takes "NAME =" if NAME is next. */
bool scanner_attribute(struct scanner *scanner, const char *name);
_Noreturn void scanner_refuse_attribute(struct scanner *scanner, const char *owner);

/* Each takes a value, or a variable that holds one. */
void scanner_text(struct scanner *scanner, char text[TOKEN_MAX]);
uint64_t scanner_number(struct scanner *scanner, uint64_t least, uint64_t most);
struct sizes scanner_sizes(struct scanner *scanner);

/* Takes what follows "set". */
void scanner_assign(struct scanner *scanner);
