/* Printing reports. Each is made as JSON first, so that its two forms say the same. */
#pragma once

#include <jansson.h>

/* These return the exit status. */
int dn_report_json(const json_t *report);

/* One of a stream. */
void dn_report_line(const json_t *report);

/* rows is an array of arrays of strings, the headings first. Takes its reference. */
int dn_report_table(json_t *rows);

/* These take the arrays that the service reports. */
int dn_report_mounts(const json_t *mounts);
int dn_report_services(const json_t *services);

/* Cells for a table: "-" for null. The caller owns them. */
json_t *dn_report_text(const json_t *object, const char *key);
json_t *dn_report_size(const json_t *object, const char *key);
json_t *dn_report_time(double time_us);
json_t *dn_report_backend(const json_t *pool);
json_t *dn_report_scheduler(const json_t *pool);
