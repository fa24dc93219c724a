#include "common/keeper.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/message.h"

/* A message is a name: with a descriptor to keep, or without one to drop. The end mark is "". */
struct entry {
	struct entry *next;
	int fd;
	char name[DN_KEEPER_NAME_MAX + 1];
};

struct dn_keeper {
	int supervisor;
	pthread_mutex_t lock;
	struct entry *entries; /* guarded by lock */
};

struct dn_keeper *dn_keeper_create(int supervisor)
{
	struct dn_keeper *keeper = calloc(1, sizeof(*keeper));

	if (!keeper)
		return NULL;
	keeper->supervisor = supervisor;
	pthread_mutex_init(&keeper->lock, NULL);
	return keeper;
}

static struct entry **entry_find(struct dn_keeper *keeper, const char *name)
{
	struct entry **link = &keeper->entries;

	while (*link && strcmp((*link)->name, name))
		link = &(*link)->next;
	return link;
}

static void entry_remove(struct entry **link)
{
	struct entry *entry = *link;

	if (!entry)
		return;
	*link = entry->next;
	close(entry->fd);
	free(entry);
}

static int entry_store(struct dn_keeper *keeper, const char *name, int *fd)
{
	struct entry *entry = malloc(sizeof(*entry));

	if (!entry)
		return -ENOMEM;
	entry_remove(entry_find(keeper, name));
	strcpy(entry->name, name);
	entry->fd = dn_take_fd(fd);
	entry->next = keeper->entries;
	keeper->entries = entry;
	return 0;
}

static int report(int socket, const char *name, int fd)
{
	return socket < 0 ? 0 : dn_message_send(socket, name, strlen(name) + 1, &fd, fd >= 0);
}

void dn_keeper_destroy(struct dn_keeper *keeper)
{
	while (keeper->entries)
		entry_remove(&keeper->entries);
	pthread_mutex_destroy(&keeper->lock);
	free(keeper);
}

int dn_keeper_put(struct dn_keeper *keeper, const char *name, int fd)
{
	if (!*name || strlen(name) > DN_KEEPER_NAME_MAX)
		return -EINVAL;

	dn_autoclose int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	if (copy < 0)
		return -errno;

	DN_GUARD(&keeper->lock);
	int status = report(keeper->supervisor, name, copy);

	return status < 0 ? status : entry_store(keeper, name, &copy);
}

int dn_keeper_get(struct dn_keeper *keeper, const char *name)
{
	DN_GUARD(&keeper->lock);
	struct entry *entry = *entry_find(keeper, name);

	return entry ? entry->fd : -ENOENT;
}

void dn_keeper_drop(struct dn_keeper *keeper, const char *name)
{
	DN_GUARD(&keeper->lock);

	report(keeper->supervisor, name, -1);
	entry_remove(entry_find(keeper, name));
}

static bool begins_with(const char *text, const char *prefix)
{
	return prefix && !strncmp(text, prefix, strlen(prefix));
}

void dn_keeper_sweep(struct dn_keeper *keeper, const char *prefix, const char *spare)
{
	DN_GUARD(&keeper->lock);

	for (struct entry **link = &keeper->entries; *link;) {
		if (!begins_with((*link)->name, prefix) || begins_with((*link)->name, spare)) {
			link = &(*link)->next;
			continue;
		}
		report(keeper->supervisor, (*link)->name, -1);
		entry_remove(link);
	}
}

int dn_keeper_hand_over(struct dn_keeper *keeper, int socket)
{
	DN_GUARD(&keeper->lock);

	for (struct entry *entry = keeper->entries; entry; entry = entry->next) {
		int status = report(socket, entry->name, entry->fd);

		if (status < 0)
			return status;
	}
	return report(socket, "", -1);
}

int dn_keeper_receive(struct dn_keeper *keeper, int socket)
{
	char name[DN_KEEPER_NAME_MAX + 1];
	dn_autoclose int fd = -1;
	size_t fd_count = 1;
	ssize_t size = dn_message_receive(socket, name, sizeof(name), &fd, &fd_count);

	if (size <= 0)
		return size ? (int)size : -EPIPE;
	if (name[size - 1])
		return -EPROTO;
	if (!*name)
		return 0;

	DN_GUARD(&keeper->lock);

	if (fd >= 0)
		return entry_store(keeper, name, &fd) < 0 ? -ENOMEM : 1;
	entry_remove(entry_find(keeper, name));
	return 1;
}
