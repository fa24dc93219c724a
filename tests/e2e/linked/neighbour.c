/* usage: linked-neighbour list | probe ROOT...
 *
 * Asks for mounts by hand, as a program in a container might. `list` prints the roots that it is
 * told of and can use. `probe` counts which of the given ones it can use, twice. */
#include <inttypes.h>
#include <sys/vfs.h>

#include "client.h"

enum {
	ROOTS_MAX = 16
};

static bool is_served(struct client *client, dn_node_id root)
{
	return client_send(client, (struct dn_request){.op = DN_OP_GETATTR, .node = root}, NULL,
			   0) == 0;
}

static size_t roots_list(struct client *client, dn_node_id *roots)
{
	int64_t count = client_send(client, (struct dn_request){.op = DN_OP_MOUNTS}, NULL, 0);
	const char *next = client->call.payload;

	CHECK(count >= 0 && count <= ROOTS_MAX);
	for (int64_t i = 0; i < count; i++) {
		const struct dn_mount_entry *entry = (const struct dn_mount_entry *)next;

		roots[i] = entry->root;
		next += entry->size;
	}
	return count;
}

static void probe(struct client *client, char **others)
{
	dn_node_id roots[ROOTS_MAX];
	size_t count = roots_list(client, roots), served = 0, reached = 0, tried = 0;
	char line[80];

	for (size_t i = 0; i < count; i++)
		served += is_served(client, roots[i]);
	for (; others[tried]; tried++)
		reached += is_served(client, strtoull(others[tried], NULL, 10));
	CHECK(snprintf(line, sizeof(line), "%zu listed, %zu served, %zu of %zu others", count,
		       served, reached, tried) > 0);
	puts(line);
	CHECK(fflush(stdout) == 0);
}

int main(int argc, char **argv)
{
	static struct client client;
	dn_node_id roots[ROOTS_MAX];

	CHECK(argc > 1);
	client_join(&client);
	/* As the library does, for an ordinary user. */
	statfs("/", &(struct statfs){0});
	statfs("/data", &(struct statfs){0});
	if (!strcmp(argv[1], "probe")) {
		probe(&client, argv + 2);
		getchar();
		probe(&client, argv + 2);
		return EXIT_SUCCESS;
	}
	for (size_t i = 0, count = roots_list(&client, roots); i < count; i++)
		if (is_served(&client, roots[i]))
			printf("%" PRIu64 " ", roots[i]);
	putchar('\n');
	return EXIT_SUCCESS;
}
