#include "fixture.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/faulty.h"
#include "support/scratch.h"

static const struct dn_credentials credentials[] = {
	[ROOT] = {.capabilities = UINT64_MAX},
	[USER] = {.uid = USER_ID, .gid = USER_ID, .group_count = 1, .groups = {USER_GROUP}},
};

static int drop_attrs(struct dn_kernel *kernel, dn_node_id node)
{
	struct table *t = DN_CONTAINER(kernel, struct table, kernel);

	(void)node;
	t->attrs_dropped++;
	return t->drop_result;
}

static bool in_no_group(struct dn_call *call, uint32_t gid)
{
	(void)call, (void)gid;
	return false;
}

struct dn_call call_of(struct table *t, enum who who)
{
	struct dn_call call = {
		.files = t->files, .request = ++t->requests, .in_group = in_no_group};

	if (who != KERNEL) {
		call.identity = t->clients[who].identity;
		call.session = t->clients[who].session;
	}
	return call;
}

static void client_start(struct table *t, enum who who)
{
	struct client *client = &t->clients[who];
	struct dn_call admission = call_of(t, KERNEL);

	assert_int_equal(
		dn_identity_open(t->files, who, &credentials[who], client->ring, &client->identity),
		0);
	assert_int_equal(dn_region_open(&client->view, dn_identity_view_fd(client->identity),
					DN_REGION_PUBLISHED),
			 0);
	if (!client->session)
		dn_session_start(client->identity, &(struct dn_process){0}, &client->session);
	admission.uid = credentials[who].uid;
	dn_kernel_admit(&admission);
}

void table_start(struct table *t)
{
	struct dn_kernel_mount described;

	t->below = scratch_layer(t->path);
	t->layer = faulty_create(t->below);
	t->layer->stable = !t->shared;
	assert_int_equal(dn_files_open(t->keeper, &t->files, NULL), 0);
	assert_int_equal(dn_files_mount_add(t->files, 0,
					    &(struct dn_mount_spec){.layer = t->layer,
								    .path = "/mnt",
								    .resume = t->root}),
			 0);
	client_start(t, ROOT);
	client_start(t, USER);
	dn_files_recover(t->files);
	dn_kernel_connect(t->files, 0, &t->kernel);
	dn_kernel_describe(t->files, 0, &described);
	t->root = described.root;
}

void table_stop(struct table *t)
{
	dn_files_close(t->files);
	dn_region_close(&t->clients[ROOT].view);
	dn_region_close(&t->clients[USER].view);
	assert_int_equal(faulty_references(t->layer), 0);
	DN_CALL(t->layer, destroy);
	DN_CALL(t->below, destroy);
}

int table_setup(void **state)
{
	struct table *t = *state = calloc(1, sizeof(*t));

	t->path = scratch_create();
	chmod(t->path, 0777);
	t->keeper = dn_keeper_create(-1);
	t->kernel.drop_attrs = drop_attrs;
	for (int who = ROOT; who <= USER; who++)
		assert_int_equal(dn_ring_server_create(credentials[who].uid, &t->clients[who].ring),
				 0);
	table_start(t);
	return 0;
}

int table_teardown(void **state)
{
	struct table *t = *state;
	struct dn_files_stats stats;

	dn_files_mount_close(t->files, 0, true);
	dn_files_mount_remove(t->files, 0);
	dn_files_get_stats(t->files, &stats);
	assert_int_equal(stats.nodes + stats.handles, 0);
	assert_int_equal(hidden_count(t), 0);
	table_stop(t);
	for (int who = ROOT; who <= USER; who++)
		dn_ring_server_destroy(t->clients[who].ring);
	dn_keeper_destroy(t->keeper);
	scratch_remove(t->path);
	free(t);
	return 0;
}

struct dn_node_info walk(struct table *t, enum who who, const char *path)
{
	struct dn_node_info info;
	char copy[256], *rest = strcpy(copy, path);

	assert_int_equal(CALL(t, who, getattr, t->root, 0, &info), 0);
	for (char *name; (name = strtok_r(rest, "/", &rest));)
		assert_int_equal(CALL(t, who, lookup, info.id, name, &info), 0);
	return info;
}

dn_handle_id open_path(struct table *t, enum who who, const char *path, uint32_t flags)
{
	struct dn_opened opened;

	assert_int_equal(CALL(t, who, open, walk(t, who, path).id, flags, &opened), 0);
	return opened.handle;
}

void assert_reads(struct table *t, enum who who, struct dn_file_ref file, const char *text)
{
	char found[256] = "";

	assert_int_equal(CALL(t, who, read, file, found, sizeof(found) - 1, 0), strlen(text));
	assert_string_equal(found, text);
}

void set_mode(struct table *t, const char *path, uint32_t mode, uint32_t uid, uint32_t gid)
{
	struct dn_attr attr = {.mode = mode, .uid = uid, .gid = gid};
	struct dn_node_info info = walk(t, ROOT, path);

	assert_int_equal(CALL(t, ROOT, setattr, NODE(info.id), &attr,
			      DN_SET_MODE | DN_SET_UID | DN_SET_GID, &info),
			 0);
}

int hidden_count(struct table *t)
{
	char pattern[512];
	glob_t found = {0};

	snprintf(pattern, sizeof(pattern), "%s/" DN_RESERVED_PREFIX "*/*", t->path);
	glob(pattern, 0, NULL, &found);

	int count = (int)found.gl_pathc;

	globfree(&found);
	return count;
}

struct dn_session_page *page_of(struct table *t, enum who who)
{
	const struct client *client = &t->clients[who];

	return &dn_ring_server_segment(client->ring)->sessions[dn_session_slot(client->session)];
}

const struct dn_view *view_of(struct table *t, enum who who)
{
	return t->clients[who].view.base;
}
