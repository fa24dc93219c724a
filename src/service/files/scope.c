#include "service/files/scope.h"

#include <sys/sysmacros.h>

#include "common/cleanup.h"

static bool is_contained(const struct dn_identity *identity)
{
	return identity->kept->credentials.contained;
}

static struct dn_kept_scope *scope_at(const struct dn_identity *identity, uint32_t slot)
{
	return &identity->files->kept->scopes[identity->slot][slot];
}

/* The grant's place, or else the end of the list. */
static size_t grant_find(const struct dn_kept_scope *scope, uint64_t grant)
{
	size_t at = 0;

	while (at < DN_SCOPE_MOUNTS && scope->grants[at] && scope->grants[at] != grant)
		at++;
	return at;
}

static uint64_t grant_of(const struct dn_call *call, dev_t dev)
{
	return (uint64_t)call->session << 32 | minor(dev);
}

void dn_scope_clear(struct dn_identity *identity, uint32_t slot)
{
	for (size_t i = 0; is_contained(identity) && i < DN_SCOPE_MOUNTS; i++)
		scope_at(identity, slot)->grants[i] = 0;
}

/* The session is the client's word, and may be anything. */
static bool session_find(const struct dn_call *call, struct dn_process *process)
{
	return call->session && dn_session_at(call->identity, dn_session_slot(call->session),
					      process) == call->session;
}

static void grants_add(const struct dn_call *call, const dev_t *devices, size_t count)
{
	DN_GUARD(&call->identity->lock);
	struct dn_kept_scope *scope = scope_at(call->identity, dn_session_slot(call->session));

	/* The slot may be another's by now. */
	if (!session_find(call, &(struct dn_process){0}))
		return;
	for (size_t i = 0; i < count; i++) {
		size_t at = grant_find(scope, grant_of(call, devices[i]));

		if (at < DN_SCOPE_MOUNTS)
			scope->grants[at] = grant_of(call, devices[i]);
	}
}

void dn_scope_survey(const struct dn_call *call)
{
	dev_t devices[DN_SCOPE_MOUNTS];
	struct dn_process process;

	if (!is_contained(call->identity))
		return;
	pthread_mutex_lock(&call->identity->lock);

	bool found = session_find(call, &process);

	pthread_mutex_unlock(&call->identity->lock);
	if (found)
		grants_add(call, devices,
			   call->files->list_mounts(&process, devices, DN_COUNT(devices)));
}

bool dn_scope_has(const struct dn_call *call, const struct dn_mount *mount)
{
	uint32_t slot = dn_session_slot(call->session);

	if (!is_contained(call->identity))
		return true;
	if (!call->session || slot >= DN_SESSIONS_MAX || !dn_mount_has_kernel(mount))
		return false;

	const struct dn_kept_scope *scope = scope_at(call->identity, slot);
	size_t at = grant_find(scope, grant_of(call, mount->dev));

	return at < DN_SCOPE_MOUNTS && scope->grants[at] == grant_of(call, mount->dev);
}

/* A container's mounts are on one account, so its first will do. */
dn_account dn_scope_account(const struct dn_identity *identity, uint32_t slot)
{
	uint64_t grant = is_contained(identity) ? scope_at(identity, slot)->grants[0] : 0;

	for (uint32_t i = 0; grant && i < DN_MOUNTS_MAX; i++) {
		const struct dn_mount *mount = &identity->files->mounts[i];

		if (mount->state == DN_MOUNT_OPEN && minor(mount->dev) == (uint32_t)grant)
			return dn_account_of_slot(i);
	}
	return DN_ACCOUNT_POOL;
}

bool dn_scope_allows(const struct dn_call *call, const struct dn_mount *mount)
{
	if (dn_likely(dn_scope_has(call, mount)))
		return true;
	dn_scope_survey(call);
	return dn_scope_has(call, mount);
}

void dn_sessions_set_mount_lister(struct dn_files *files, dn_mount_lister *list)
{
	files->list_mounts = list;
}
