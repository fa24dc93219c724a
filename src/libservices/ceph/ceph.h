/* The ceph libservice: a directory of CephFS, through libcephfs's low-level API. */
#pragma once

#include "common/error.h"
#include "libservices/layer.h"

/* A NULL string takes Ceph's own default. */
struct dn_ceph_config {
	const char *path; /* the directory of the filesystem that becomes the layer's root */
	const char *conf;
	const char *id;
	const char *keyring;
	const char *fs;
	const char *args; /* options between spaces, which override conf */
	/* Random and private to the pool. A session that a dead process left under this name is
	 * evicted, so that we need not wait for it to time out. */
	const char *session;
	bool create;		   /* make path if it is missing and the key allows */
	unsigned timeout_s;	   /* give up connecting after this long; 0 waits for ever */
	unsigned dentries_max;	   /* that libcephfs remembers; 0 leaves it to ceph.conf */
	unsigned idle_handles_max; /* 0 for the default, 1024 */
	/* Called, perhaps by several threads, when the session turns out to be lost. A client
	 * cannot tell which of its last calls took effect, so this should end the process, and
	 * leave them to recovery. Without it, calls give -EIO from then on. */
	void (*evicted)(void *context);
	void *evicted_context;
};

/* libcephfs's threads take the calling thread's cores.
 *
 * libcephfs cannot be interrupted, so after -ETIMEDOUT the attempt lingers in a thread. It may yet
 * evict a session of that name, and exit handlers would free what it uses: report the failure,
 * and _exit(). */
int dn_ceph_create(const struct dn_ceph_config *config, struct dn_layer **layer,
		   struct dn_error *error);

/* As in `ceph tell mds.N client ls`. */
uint64_t dn_ceph_client_id(struct dn_layer *layer);

/* Changes dentries_max, for which 0 now gives Ceph's own default. It waits for no stuck call. */
void dn_ceph_limit_dentries(struct dn_layer *layer, unsigned count);

/* Ends the session that config names, if there is one: its client can never write again. Waits for
 * the cluster without limit. Gives -EPERM if the session is another Ceph user's. */
int dn_ceph_evict(const struct dn_ceph_config *config, struct dn_error *error);

/* Anybody may read it through the layer, in decimal. */
#define DN_CEPH_QUOTA_XATTR "ceph.quota.max_bytes"

/* Of a directory of a ceph libservice itself; 0 lifts it. Gives -EACCES if the key may not. */
int dn_ceph_set_quota(struct dn_layer *layer, struct dn_node *dir, uint64_t bytes);

enum dn_ceph_file {
	DN_CEPH_SETTINGS, /* a configuration or a key, or a directory of them */
	DN_CEPH_LOG,
	DN_CEPH_SOCKET_DIR,
};

/* Names the files of this host that a client may use, whether they exist or not. It touches no
 * network, but may leave threads. */
typedef void dn_ceph_file_visitor(void *context, const char *path, enum dn_ceph_file kind);
void dn_ceph_files_visit(const struct dn_ceph_config *config, dn_ceph_file_visitor *visit,
			 void *context);
