/* A whole pool from a configuration file, and the checks of its sections. Each function returns the
 * exit status. */
#pragma once

#include "cli/config.h"
#include "cli/settings.h"
#include "engine/pool.h"

/* A pool's config, with the strings that are not among the arguments. */
struct dn_draft {
	struct dn_pool_config config;
	char *cpus;
	struct dn_backend_strings backend;
	struct dn_pathname images;
};

#define dn_draft_auto __attribute__((cleanup(dn_draft_free))) struct dn_draft

/* These take their commands' arguments, and touch nothing. */
int dn_draft_fill(const struct dn_arguments *arguments, struct dn_draft *draft);
void dn_draft_free(struct dn_draft *draft);
int dn_service_check(const struct dn_arguments *arguments, const struct dn_pool_config *pool,
		     uint64_t *cache_bytes);
int dn_mount_check(const struct dn_arguments *arguments);

/* Reads the file and checks it. flags, which may be NULL, are those of `pool create`, and override
 * it. */
int dn_configured_read(const char *file, const char *pool, const struct dn_arguments *flags,
		       struct dn_config *config);

/* Then creates the pool with its services and mounts, or nothing. */
int dn_configured_create(const char *file, const char *pool, const struct dn_arguments *flags);
