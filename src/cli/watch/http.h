/* As much of an HTTP server as a scraper needs: one page, and one request to a connection.
 *
 * It is not a library's because every `danaus exec` would pay for loading that, and its TLS.
 */
#pragma once

#include <stdio.h>

#include "common/error.h"

/* Writes the page. Returns 0 or -errno. */
typedef int dn_http_page(void *context, FILE *stream, struct dn_error *error);

/* address is HOST:PORT, [IPV6]:PORT, or :PORT for loopback. Returns a socket, or -EINVAL if it is
 * none of those, or another -errno. *bound, for people, has the port that a 0 was given. */
int dn_http_listen(const char *address, struct dn_error *bound, struct dn_error *error);

/* Serves the page at path, until the process is interrupted. */
void dn_http_serve(int listener, const char *path, dn_http_page *page, void *context);
