/* A file table over a directory, with a ring client of root's, one of an ordinary user's, and a
 * stand-in for the kernel. */
#pragma once

#include <fcntl.h>

#include "common/region.h"
#include "ring/view.h"
#include "service/files/clients.h"
#include "service/files/kernel.h"
#include "support/layers.h"

enum who {
	ROOT,
	USER,
	KERNEL,
};

enum {
	USER_ID = 1000,
	USER_GROUP = 4242, /* supplementary */
};

struct client {
	struct dn_ring_server *ring;
	struct dn_identity *identity;
	struct dn_region view;
	uint32_t session;
};

struct table {
	char *path;
	struct dn_layer *below; /* the directory itself */
	struct dn_layer *layer; /* a faulty layer over it, which the table uses */
	struct dn_keeper *keeper;
	struct dn_files *files;
	struct client clients[2];
	struct dn_kernel kernel;
	_Atomic unsigned attrs_dropped;
	int drop_result;
	bool shared; /* from the next table_start() on, others may change the directory */
	dn_node_id root;
	_Atomic uint64_t requests;
};

int table_setup(void **state);
int table_teardown(void **state);
#define TABLE_TEST(name) cmocka_unit_test_setup_teardown(name, table_setup, table_teardown)

/* As a service that dies, and as its successor. */
void table_stop(struct table *t);
void table_start(struct table *t);

struct dn_call call_of(struct table *t, enum who who);

/* CALL(t, ROOT, remove, dir, "name", false) makes one whole call. */
#define CALL(t, who, operation, ...)                                                               \
	({                                                                                         \
		struct dn_call call_ = call_of(t, who);                                            \
		int64_t result_ = dn_call_##operation(&call_, ##__VA_ARGS__);                      \
		dn_call_finish(&call_);                                                            \
		result_;                                                                           \
	})

#define HANDLE(id) ((struct dn_file_ref){.handle = (id)})
#define NODE(id) ((struct dn_file_ref){.node = (id)})

struct dn_node_info walk(struct table *t, enum who who, const char *path);
dn_handle_id open_path(struct table *t, enum who who, const char *path, uint32_t flags);
void assert_reads(struct table *t, enum who who, struct dn_file_ref file, const char *text);
void set_mode(struct table *t, const char *path, uint32_t mode, uint32_t uid, uint32_t gid);

/* How many files are in the hidden directory. */
int hidden_count(struct table *t);

struct dn_session_page *page_of(struct table *t, enum who who);
const struct dn_view *view_of(struct table *t, enum who who);

int access_tests(void);
int paths_tests(void);
int recovery_tests(void);
int table_tests(void);
