/* An image's configuration is not trusted to have the types that it should. */
#include "container/making.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "container/layout.h"
#include "image/client.h"

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

int dn_signal_parse(const char *text)
{
	const char *name = text + (strncasecmp(text, "SIG", 3) ? 0 : 3);
	int base = !strncasecmp(name, "RTMIN", 5)   ? SIGRTMIN
		   : !strncasecmp(name, "RTMAX", 5) ? SIGRTMAX
						    : 0;
	char *end;
	long number = strtol(base ? name + 5 : text, &end, 10);

	if (!*end && number > -NSIG && number < NSIG && base + number > 0 && base + number < NSIG)
		return base + (int)number;
	for (int known = 1; known < NSIG; known++)
		if (sigabbrev_np(known) && !strcasecmp(name, sigabbrev_np(known)))
			return known;
	return -EINVAL;
}

static const char *text_choose(const char *wished, const json_t *config, const char *key)
{
	const char *text = wished ? wished : json_string_value(json_object_get(config, key));

	return text ? text : "";
}

static int words_add(json_t *words, const json_t *more)
{
	json_t *word;
	size_t i;

	json_array_foreach(more, i, word)
		if (!json_is_string(word) || json_array_append(words, word) < 0)
			return -EBADMSG;
	return !more || json_is_null(more) || json_is_array(more) ? 0 : -EBADMSG;
}

/* An image's Cmd holds arguments for its own Entrypoint, and so for no other. */
static int command_make(json_t *words, const json_t *config,
			const struct dn_container_wishes *wishes)
{
	int status = wishes->entrypoint
			     ? json_array_append_new(words, json_string(wishes->entrypoint))
			     : words_add(words, json_object_get(config, "Entrypoint"));

	if (status < 0)
		return status;
	if (wishes->entrypoint || json_array_size(wishes->command))
		return words_add(words, wishes->command);
	return words_add(words, json_object_get(config, "Cmd"));
}

static int variables_add(json_t *env, const json_t *more)
{
	json_t *variable;
	size_t i;

	json_array_foreach(more, i, variable) {
		const char *text = json_string_value(variable);

		if (text && *text != '=' && strchr(text, '=') &&
		    dn_env_set(env, json_incref(variable)) < 0)
			return -ENOMEM;
	}
	return 0;
}

static json_t *env_make(const char *name, const json_t *config,
			const struct dn_container_wishes *wishes)
{
	json_auto_t *env = json_pack("[s, s+, s*]", DEFAULT_PATH, "HOSTNAME=", name,
				     wishes->terminal ? DN_CONTAINER_TERM : NULL);

	if (variables_add(env, json_object_get(config, "Env")) < 0 ||
	    variables_add(env, wishes->env) < 0)
		return NULL;
	return json_incref(env);
}

int dn_container_record_make(const struct dn_pool *pool, const char *name,
			     const struct dn_container_wishes *wishes, json_t **record,
			     struct dn_error *error)
{
	dn_image_auto image = {0};
	char id[DN_TOKEN_BYTES];
	int status = dn_image_find(pool, wishes->image, &image, error);

	if (status < 0)
		return status;

	json_auto_t *command = json_array();
	json_auto_t *env = env_make(name, image.config, wishes);
	const char *workdir = text_choose(wishes->workdir, image.config, "WorkingDir");
	const char *stop = text_choose(NULL, image.config, "StopSignal");
	int stop_signal = *stop ? dn_signal_parse(stop) : SIGTERM;

	if (command_make(command, image.config, wishes) < 0 || stop_signal < 0)
		return dn_fail(error, -EBADMSG,
			       "the Entrypoint, Cmd or StopSignal of image '%s' makes no sense; "
			       "mend the image",
			       image.name);
	if (!json_array_size(command))
		return dn_fail(error, -EINVAL, "image '%s' names no command; give one after --",
			       image.name);
	dn_store_make_token(id);
	*record = dn_container_record_to_json(&(struct dn_container_record){
		.id = id,
		.image = image.name,
		.image_id = image.id,
		.created = time(NULL),
		.command = command,
		.env = env,
		.volumes = wishes->volumes,
		.user = text_choose(wishes->user, image.config, "User"),
		.workdir = dn_pathname("%s%s", *workdir == '/' ? "" : "/", workdir).text,
		.network = wishes->network ? wishes->network : DN_NETWORK_NONE,
		.terms = wishes->terms,
		.stop_signal = stop_signal,
		.preload = wishes->preload,
		.terminal = wishes->terminal,
		.interactive = wishes->interactive,
		.remove_at_exit = wishes->remove_at_exit});
	return *record ? 0 : dn_fail(error, -ENOMEM, "out of memory");
}
