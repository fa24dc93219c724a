/* The state files: JSON objects that carry a version, and are replaced whole or not at all. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "common/error.h"

enum {
	DN_STORE_VERSION = 2, /* the newest that we read */
	DN_TOKEN_BYTES = 33,
};

/* Durable once it has returned. Only the owner can read the file. Takes content's reference, and
 * gives -ENOMEM for NULL. One writer per path at a time. The version is 1, unless content has one:
 * it should where an older Danaus would take the file for something else. */
int dn_store_write(const char *path, json_t *content, struct dn_error *error);

/* The caller owns *content. */
int dn_store_read(const char *path, json_t **content, struct dn_error *error);

/* Explains that a file that was read does not hold what it should. Returns -EBADMSG. */
int dn_store_damaged(const char *path, const char *detail, struct dn_error *error);

/* Whether JSON can carry text, which it can if that is UTF-8. */
bool dn_store_accepts(const char *text);
/* If it cannot, puts question marks for all but ASCII. */
void dn_store_make_acceptable(char *text);

/* 128 random bits, in hexadecimal. */
void dn_store_make_token(char token[DN_TOKEN_BYTES]);
