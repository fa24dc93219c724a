#include "engine/handover.h"

#include <string.h>
#include <unistd.h>

#include "common/log.h"

void dn_handover_report(const char *text)
{
	if (*text)
		dn_log("%s", text);
	if (write(DN_FD_REPORT, text, strlen(text) + 1) < 0)
		dn_log("the command that started the pool has gone");
	close(DN_FD_REPORT);
}
