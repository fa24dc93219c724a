/* The cluster of scripts/dev-ceph, which $DANAUS_DEV_CEPH names. */
#pragma once

#include <limits.h>

#include "libservices/ceph/ceph.h"
#include "support/layers.h"

/* A fresh directory under /tenant, for the restricted key, and a layer over it. */
struct tenant {
	struct dn_ceph_config config;
	struct dn_layer *layer;
	char path[64];
	char conf[PATH_MAX];
	char keyring[PATH_MAX];
};

/* Exits with an explanation if there is no cluster. */
const char *cluster_dir(void);

/* Fills in everything but the layer. The session is named after the directory. */
void tenant_describe(struct tenant *tenant);
void tenant_connect(struct tenant *tenant);
void tenant_disconnect(struct tenant *tenant);

/* For cmocka: *state is a connected tenant, whose directory is removed afterwards. */
int tenant_setup(void **state);
int tenant_teardown(void **state);

/* A client of the whole filesystem, with client.admin's key. It lasts until cluster_leave(). */
struct ceph_mount_info *admin_mount(void);

/* Runs a program to its end, and returns its wait status. Its output is stored, unless NULL. */
int program_run(const char *const *arguments, char *output, size_t size);

/* Writes a copy of the cluster's ceph.conf, with more at its end. */
void conf_derive(const char *path, const char *more);

/* Waits until every client has unmounted. Returns the suite's exit status. */
int cluster_leave(int failed);
