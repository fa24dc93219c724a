/* Names as text, whatever bytes they hold. */
#pragma once

#include <stddef.h>

/* Writes a backslash as \\, and as \xNN each byte that is not UTF-8 or could drive a terminal or
 * reorder a line. Nothing is lost if there is room for four times the name. Returns text. */
char *dn_escape(const char *name, char *text, size_t size);

/* The length of the character at the start of text if it may be printed, or else 0. */
size_t dn_printable_length(const char *text);
