/* cli/image.c runs this, with arguments that it has checked:
 *
 *   danaus-import POOL NAME SOURCE REF secure|insecure    REF may be empty
 *   danaus-import POOL NAME UPPER                         to commit
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/cleanup.h"
#include "engine/engine.h"
#include "engine/wait.h"
#include "image/import/import.h"
#include "image/wire.h"

static json_t *request_make(const struct image *image, const char *name)
{
	json_t *layers = json_array();

	for (size_t i = 0; i < image->layer_count; i++)
		json_array_append_new(
			layers, json_sprintf(DN_DIGEST_PREFIX "%s", image->layers[i].diff_id.hex));
	return json_pack("{ss, so, sO, so}", "name", name, "id",
			 json_sprintf(DN_DIGEST_PREFIX "%s", image->id.hex), "config",
			 image->config, "layers", layers);
}

/* A layer that the store has is verified all the same: a damaged source should not go unnoticed. */
static int layers_send(const struct image *image, int socket, struct dn_error *error)
{
	uint8_t missing[DN_LOWERS_MAX];
	uint64_t total_bytes = 0;
	int status = wire_receive(socket, missing, image->layer_count) ? -EPIPE : 0;

	for (size_t i = 0; i < image->layer_count; i++)
		total_bytes += image->layers[i].blob.size;
	progress_begin("Importing", total_bytes);
	for (size_t i = 0; !status && i < image->layer_count; i++) {
		if (image->layers[i].blob.fd >= 0)
			status = layer_send(&image->layers[i], missing[i] ? socket : -1, error);
		else if (missing[i])
			status = dn_fail(error, -ENOENT,
					 "the image beneath has gone from the store");
	}
	if (!status &&
	    wire_send(socket, &(struct wire_frame){.kind = WIRE_COMMIT}, sizeof(struct wire_frame)))
		return -EPIPE;
	return status;
}

static int import_try(const struct dn_pool *pool, const struct image *image, const char *name,
		      struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	int ends[2], status, answer;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return dn_fail(error, -errno, "cannot make a socket: %m");
	channel.timeout_ms = DN_FOR_EVER;
	status = dn_channel_post(&channel, "image-import", request_make(image, name), ends[1],
				 error);
	close(ends[1]);
	if (status) {
		close(ends[0]);
		return status;
	}
	status = layers_send(image, ends[0], error);
	close(ends[0]);
	/* Even after a failure of our own: the reply comes once the service has cleaned up. */
	answer = dn_channel_await(&channel, NULL, status && status != -EPIPE ? NULL : error);
	if (status == -EPIPE && !answer)
		return dn_fail(error, -EPROTO, "the service's reply makes no sense; see its log");
	return status && status != -EPIPE ? status : answer;
}

static int image_open(const struct dn_pool *pool, int count, char **words, struct image *image,
		      struct dn_error *error)
{
	if (count == 4)
		return commit_open(pool, words[3], image, error);
	if (!strncmp(words[3], DN_REGISTRY_PREFIX, strlen(DN_REGISTRY_PREFIX)))
		return pull_open(words[3], !strcmp(words[5], "insecure"), image, error);
	return source_open(words[3], &(struct choice){*words[4] ? words[4] : NULL, words[2]}, image,
			   error);
}

static int run(int count, char **words, struct image *image, struct dn_error *error)
{
	dn_pool_auto pool = DN_POOL_INIT;
	int status, tries = 0;

	if (count != 4 && count != 6)
		return dn_fail(error, -EINVAL, "this program is for `danaus image` to run");
	if ((status = dn_pool_open(&pool, words[1], error)))
		return status;
	if (!dn_pool_supervisor(&pool))
		return dn_pool_stopped(&pool, error);
	if ((status = dn_pool_take_cpus(&pool, error)) ||
	    (status = image_open(&pool, count, words, image, error)))
		return status;
	do
		status = import_try(&pool, image, words[2], error);
	while (dn_channel_retry(status, &tries));
	return status;
}

int main(int count, char **words)
{
	static struct image image;
	struct dn_error error;
	int status = run(count, words, &image, &error);

	progress_end();
	if (!status)
		return printf(DN_DIGEST_PREFIX "%s\n", image.id.hex) < 0 || fflush(stdout);
	/* It may quote the archive, which must not be able to drive the terminal. */
	for (char *at = error.text; *at; at++)
		*at = (unsigned char)*at < ' ' || *at == 0x7f ? '?' : *at;
	fprintf(stderr, "danaus: %s\n", error.text);
	return EXIT_FAILURE;
}
