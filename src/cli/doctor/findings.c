#include "cli/doctor/findings.h"

#include <stdarg.h>

#include "engine/store.h"

void dn_findings_add(json_t *findings, const char *check, enum dn_verdict verdict,
		     const char *remedy, const char *format, ...)
{
	static const char *const verdicts[] = {"ok", "warning", "failed"};
	struct dn_error found;
	va_list args;

	va_start(args, format);
	vsnprintf(found.text, sizeof(found.text), format, args);
	va_end(args);
	dn_store_make_acceptable(found.text);
	json_array_append_new(findings,
			      json_pack("{ss, ss, ss, ss?}", "check", check, "verdict",
					verdicts[verdict], "text", found.text, "remedy", remedy));
}
