/* The requests that keep containers' records in the backend. src/container sends them. */
#include <errno.h>
#include <string.h>

#include "container/catalog.h"
#include "container/layout.h"
#include "container/record.h"
#include "engine/units.h"
#include "service/control.h"
#include "service/fs.h"
#include "service/stack.h"

static const char *name_of(const struct dn_control_call *call)
{
	const char *name = json_string_value(json_object_get(call->request, "name"));

	return name && dn_name_valid(name) ? name : NULL;
}

static int explain(struct dn_control_call *call, int status, const char *action)
{
	const char *pool = call->service->pool.name, *name = name_of(call);

	if (status == -ENOENT)
		return dn_fail(&call->error, status,
			       "there is no container '%s'; see `danaus ps %s`", name, pool);
	if (status == -EEXIST)
		return dn_fail(&call->error, status,
			       "the name '%s' is taken; choose another, or run `danaus rm %s %s`",
			       name, pool, name);
	if (status < 0)
		return dn_fail(&call->error, status,
			       "cannot %s container '%s' in the backend's " DN_CONTAINERS_PATH
			       ": %s; check the backend",
			       action, name, strerror(-status));
	return 0;
}

int dn_request_container_add(struct dn_control_call *call)
{
	const json_t *record = json_object_get(call->request, "record");

	if (!name_of(call) || !json_is_object(record))
		return dn_control_malformed(call);
	return explain(call, dn_catalog_add(call->service->backend, name_of(call), record), "make");
}

/* records is an object of them, by name. */
static int holders_add(struct dn_control_call *call, json_t *records)
{
	const char *name;
	struct dn_fs *fs;
	json_t *record;
	int status = dn_fs_get(call->service, NULL, &fs, &call->error);

	if (status < 0)
		return status;
	json_object_foreach(records, name, record) {
		json_t *holder = dn_owner_other_holder(&fs->owner, dn_container_upper(name).text);

		json_object_set_new(record, "holder", holder ? holder : json_null());
	}
	dn_fs_put(call->service, fs);
	return 0;
}

int dn_request_container_get(struct dn_control_call *call)
{
	const char *name = name_of(call);

	if (!name)
		return dn_control_malformed(call);

	int status = dn_catalog_get(call->service->backend, name, &call->result);

	if (status < 0 || !json_is_true(json_object_get(call->request, "with_holder")))
		return explain(call, status, "read");

	json_auto_t *records = json_pack("{sO}", name, call->result);

	return holders_add(call, records);
}

int dn_request_container_list(struct dn_control_call *call)
{
	call->result = json_object();

	int status = dn_catalog_list(call->service->backend, call->result);

	if (status < 0)
		return dn_fail(&call->error, status,
			       "cannot list the backend's " DN_CONTAINERS_PATH
			       ": %s; check the backend",
			       strerror(-status));
	return holders_add(call, call->result);
}

/* While its upper layer is open, no pool runs the container. One that starts it later reads the
 * record again once it has mounted the layer. */
static int container_condemn(struct dn_control_call *call, const char *name)
{
	struct dn_pathname upper = dn_container_upper(name);
	const struct dn_tree tree = {.path = upper.text, .consistency = DN_EXCLUSIVE};
	struct dn_stack stack = {0};
	struct dn_error reason;
	int status = dn_stack_open(call->service, &stack, &tree, "`danaus rm`", false, &reason);

	if (status < 0 && status != -ENOENT && status != -ENOTDIR)
		return dn_fail(&call->error, status, "cannot remove container '%s': %s", name,
			       reason.text);
	status = dn_catalog_condemn(call->service->backend, name);
	dn_stack_close(call->service, &stack);
	return explain(call, status, "remove");
}

/* With "id", it spares a container that has another. */
int dn_request_container_remove(struct dn_control_call *call)
{
	const json_t *wanted = json_object_get(call->request, "id");
	const char *name = name_of(call);
	json_auto_t *record = NULL;

	if (!name)
		return dn_control_malformed(call);

	int status = dn_catalog_get(call->service->backend, name, &record);
	const json_t *id = json_object_get(record, "id");

	if (!status && wanted && id && !json_equal(id, wanted))
		status = -ENOENT;
	if (status < 0)
		return explain(call, status, "read");
	status = dn_container_record_check_version(name, record, &call->error);
	if (!status)
		status = container_condemn(call, name);
	if (status < 0)
		return status;
	return explain(call, dn_catalog_remove(call->service->backend, name), "remove");
}
