#include "container/user.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "common/cleanup.h"
#include "engine/pathname.h"

enum {
	DATABASE_BYTES_MAX = 16 << 20,
	RACE_TRIES = 64,
};

struct account {
	struct dn_pathname name; /* empty if it is not listed */
	uint32_t uid, gid;
	json_t *groups;
};

int dn_root_find_file(int root, const char *path, struct stat *info)
{
	const struct open_how how = {.flags = O_PATH | O_CLOEXEC,
				     .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
	dn_autoclose int found = -1;
	int tries = 0;

	/* A mount or a rename anywhere on the host makes the kernel doubt a "..". */
	do
		found = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
	while (found < 0 && errno == EAGAIN && ++tries < RACE_TRIES);
	if (found < 0 || fstat(found, info) < 0)
		return -errno;
	return S_ISREG(info->st_mode) ? dn_take_fd(&found) : -EINVAL;
}

static FILE *database_open(int root, const char *path)
{
	struct stat info = {0};
	dn_autoclose int found = dn_root_find_file(root, path, &info);

	/* The files of /proc and /sys, which may never end, claim to be empty. */
	if (found < 0 || !info.st_size || info.st_size > DATABASE_BYTES_MAX)
		return NULL;
	return fopen(dn_pathname("/proc/self/fd/%d", found).text, "re");
}

static bool number_parse(const char *text, uint32_t *number)
{
	unsigned long long value = strtoull(text, NULL, 10);

	if (!*text || text[strspn(text, "0123456789")] || value > INT32_MAX)
		return false;
	*number = (uint32_t)value;
	return true;
}

/* These return whether the name means anything. */

static bool user_find(int root, const char *name, struct account *account)
{
	bool known = number_parse(name, &account->uid);
	FILE *file = database_open(root, "/etc/passwd");

	for (const struct passwd *entry; file && (entry = fgetpwent(file));) {
		if (known ? entry->pw_uid != account->uid : strcmp(entry->pw_name, name))
			continue;
		account->name = dn_pathname("%s", entry->pw_name);
		account->uid = entry->pw_uid;
		account->gid = entry->pw_gid;
		known = true;
		break;
	}
	if (file)
		fclose(file);
	return known;
}

static bool group_find(int root, const char *name, struct account *account)
{
	bool known = number_parse(name, &account->gid);
	FILE *file = known ? NULL : database_open(root, "/etc/group");

	for (const struct group *entry; file && !known && (entry = fgetgrent(file));) {
		known = !strcmp(entry->gr_name, name);
		if (known)
			account->gid = entry->gr_gid;
	}
	if (file)
		fclose(file);
	return known;
}

static void memberships_add(int root, struct account *account)
{
	FILE *file = *account->name.text ? database_open(root, "/etc/group") : NULL;

	for (const struct group *entry; file && (entry = fgetgrent(file));)
		for (char **member = entry->gr_mem; *member; member++)
			if (entry->gr_gid != account->gid && !strcmp(*member, account->name.text))
				json_array_append_new(account->groups, json_integer(entry->gr_gid));
	if (file)
		fclose(file);
}

int dn_user_resolve(int root, const char *spec, json_t **user, struct dn_error *error)
{
	struct dn_pathname name = dn_pathname("%.*s", (int)strcspn(spec, ":"), spec);
	const char *colon = strchr(spec, ':'), *group = colon && colon[1] ? colon + 1 : NULL;
	json_auto_t *groups = json_array();
	struct account account = {.groups = groups};

	if (*spec && *spec != ':' && !user_find(root, name.text, &account))
		return dn_fail(error, -EINVAL,
			       "the container's /etc/passwd has no user '%.80s'; name another with "
			       "--user, or give a number",
			       name.text);
	if (group && !group_find(root, group, &account))
		return dn_fail(error, -EINVAL,
			       "the container's /etc/group has no group '%.80s'; name another with "
			       "--user, or give a number",
			       group);
	if (!group)
		memberships_add(root, &account);
	/* Also among the others, or a set-group-id program would shed it. */
	json_array_insert_new(groups, 0, json_integer(account.gid));
	*user = json_pack("{sI, sI, sO}", "uid", (json_int_t)account.uid, "gid",
			  (json_int_t)account.gid, "additionalGids", groups);
	return *user ? 0 : dn_fail(error, -ENOMEM, "out of memory");
}
