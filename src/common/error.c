#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

void dn_error_set(struct dn_error *error, const char *format, ...)
{
	struct dn_error made; /* an argument may be error->text itself */
	va_list args;

	if (!error)
		return;
	va_start(args, format);
	vsnprintf(made.text, sizeof(made.text), format, args);
	va_end(args);
	*error = made;
}
