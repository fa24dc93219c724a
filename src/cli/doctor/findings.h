/* What `danaus doctor` finds: an array of objects with check, verdict, text and remedy. */
#pragma once

#include <jansson.h>

#include "engine/backend.h"

enum dn_verdict {
	DN_SOUND,
	DN_WARNING, /* Danaus works, but more slowly or with less */
	DN_FAILURE,
};

/* remedy is NULL if nothing is wrong, or if the text has it. */
void dn_findings_add(json_t *findings, const char *check, enum dn_verdict verdict,
		     const char *remedy, const char *format, ...)
	__attribute__((format(printf, 5, 6)));

/* The checks. None leaves anything behind. runtime may be NULL. */
void dn_doctor_fuse(json_t *findings);
void dn_doctor_host(json_t *findings, const char *runtime);
void dn_doctor_backend(json_t *findings, const struct dn_backend_config *backend);
