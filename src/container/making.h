/* Making a container's record from an image and a command line. */
#pragma once

#include "container/record.h"

/* What is NULL is left to the image. Everything is borrowed. */
struct dn_container_wishes {
	const char *image;
	const char *entrypoint;
	json_t *command; /* may be empty */
	json_t *env;	 /* to add */
	json_t *volumes; /* as in a record */
	const char *user, *workdir, *network;
	struct dn_terms terms;
	bool preload, terminal, interactive, remove_at_exit;
};

/* The caller owns *record. It changes nothing. */
int dn_container_record_make(const struct dn_pool *pool, const char *name,
			     const struct dn_container_wishes *wishes, json_t **record,
			     struct dn_error *error);

/* Takes "TERM", "SIGTERM", "SIGRTMIN+3" or "15". Returns the number, or -EINVAL. */
int dn_signal_parse(const char *text);
