/* The daemons' log: one time-stamped line on standard error per event. */
#pragma once

/* For a failure that has no caller left to return to, and for events in a pool's life. */
void dn_log(const char *format, ...) __attribute__((format(printf, 1, 2)));
