/* The options that a pool and a filesystem service have in common.
 *
 * Each function returns 0, or complains and returns DN_EXIT_USAGE. One whose option was not given
 * changes nothing.
 */
#pragma once

#include "cli/ceph_env.h"
#include "cli/command.h"
#include "engine/backend.h"
#include "engine/pathname.h"

enum {
	DN_SETTING_MEMORY,
	DN_SETTING_CACHE,
	DN_SETTING_DIRTY,
	DN_SETTING_WRITEBACK_AGE,
	DN_SETTING_BACKEND,
	DN_SETTING_CEPH_CONF,
	DN_SETTING_CEPH_ID,
	DN_SETTING_CEPH_KEYRING,
	DN_SETTING_CEPH_FS,
	DN_SETTINGS /* a command's own options follow */
};

// clang-format off
#define DN_CEPH_OPTIONS(first) \
	[first] = {"ceph-conf", "FILE", "the cluster's ceph.conf"}, \
	[(first) + 1] = {"ceph-id", "ID", "the cephx user, without \"client.\""}, \
	[(first) + 2] = {"ceph-keyring", "FILE", "that user's keyring"}, \
	[(first) + 3] = {"ceph-fs", "NAME", "which of the cluster's filesystems"}
// clang-format on

/* The help for the other three is the command's. */
#define DN_SETTING_OPTIONS                                                                         \
	[DN_SETTING_DIRTY] = {"dirty", "SIZE", "changes that may wait (default: half the cache)"}, \
	[DN_SETTING_WRITEBACK_AGE] = {"writeback-age", "SECONDS",                                  \
				      "how long a change may wait (default: 5)"},                  \
	DN_CEPH_OPTIONS(DN_SETTING_CEPH_CONF)

/* The strings of a backend that are not on the command line. */
struct dn_backend_strings {
	struct dn_pathname path, conf, keyring;
	struct dn_ceph_env env;
};

/* Takes an option's dir:PATH or ceph:PATH. */
int dn_settings_take_place(const struct dn_arguments *arguments, int option,
			   struct dn_backend_config *backend, struct dn_pathname *path);

/* Takes the --ceph- options, or refuses them if nothing is on Ceph. What they leave out comes from
 * the environment, unless the backend already has a pool's settings. */
int dn_settings_take_ceph(const struct dn_arguments *arguments, bool on_ceph,
			  struct dn_backend_config *backend, struct dn_backend_strings *strings);

int dn_settings_take_size(const struct dn_arguments *arguments, int option, uint64_t least_bytes,
			  uint64_t *bytes);

/* Takes --memory, of at least least_bytes, and --cache. Without the second, the cache is half of
 * the first, if that is given.
 */
int dn_settings_take_sizes(const struct dn_arguments *arguments, uint64_t least_bytes,
			   uint64_t *memory_bytes, uint64_t *cache_bytes);

int dn_settings_take_writeback(const struct dn_arguments *arguments, uint64_t cache_bytes,
			       struct dn_writeback_config *writeback);

/* Takes seconds, with or without a fraction. */
int dn_settings_take_time(const struct dn_arguments *arguments, int option, unsigned least_ms,
			  unsigned most_ms, unsigned *time_ms);
