#include "common/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

void dn_log(const char *format, ...)
{
	int saved = errno;
	char text[2048], stamp[32];
	time_t now = time(NULL);
	struct tm utc;
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	strftime(stamp, sizeof(stamp), "%FT%TZ", gmtime_r(&now, &utc));
	dprintf(STDERR_FILENO, "%s [%d] %s\n", stamp, getpid(), text);
	errno = saved;
}
