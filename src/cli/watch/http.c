/* Each connection gets a process, with an alarm: no client can hold up another, or leave a leak. */
#include "cli/watch/http.h"

#include <netdb.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "engine/pathname.h"
#include "engine/wait.h"

enum {
	CLIENTS_MAX = 32,
	REQUEST_BYTES_MAX = 8192,
	REQUEST_PATIENCE_S = 5,
	ANSWER_PATIENCE_S = 60,
	REAP_PAUSE_MS = 1000,
	BUSY_PAUSE_MS = 20,
};

static int address_resolve(const char *address, struct addrinfo **found, struct dn_error *error)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : "";
	int bracket = *address == '[';

	if (!*port || port[strspn(port, "0123456789")] || strtoul(port, NULL, 10) > UINT16_MAX ||
	    (bracket && colon[-1] != ']'))
		return dn_fail(error, -EINVAL,
			       "bad address '%.200s'; write HOST:PORT, as in 127.0.0.1:9567",
			       address);

	struct dn_pathname host =
		dn_pathname("%.*s", (int)(colon - address) - 2 * bracket, address + bracket);
	int status = getaddrinfo(*host.text ? host.text : "127.0.0.1", port, &hints, found);

	return status ? dn_fail(error, -ENOENT, "cannot find the host '%.200s': %s", host.text,
				gai_strerror(status))
		      : 0;
}

static void bound_describe(int listener, struct dn_error *bound)
{
	struct sockaddr_storage name = {0};
	socklen_t size = sizeof(name);
	char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";

	if (!getsockname(listener, (struct sockaddr *)&name, &size))
		getnameinfo((struct sockaddr *)&name, size, host, sizeof(host), port, sizeof(port),
			    NI_NUMERICHOST | NI_NUMERICSERV);
	dn_error_set(bound, strchr(host, ':') ? "[%.200s]:%s" : "%.200s:%s", host, port);
}

int dn_http_listen(const char *address, struct dn_error *bound, struct dn_error *error)
{
	struct addrinfo *found;
	int status = address_resolve(address, &found, error);

	if (status < 0)
		return status;

	dn_autoclose int listener =
		socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (listener < 0 ||
	    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
	    bind(listener, found->ai_addr, found->ai_addrlen) < 0 ||
	    listen(listener, SOMAXCONN) < 0)
		status = dn_fail(error, -EADDRNOTAVAIL,
				 "cannot listen at %.200s: %m; choose another address", address);
	freeaddrinfo(found);
	if (status < 0)
		return status;
	bound_describe(listener, bound);
	return dn_take_fd(&listener);
}

static bool head_read(int client, char head[REQUEST_BYTES_MAX])
{
	size_t size = 0;

	for (ssize_t got; (got = read(client, head + size, REQUEST_BYTES_MAX - 1 - size)) > 0;) {
		head[size += got] = '\0';
		if (strstr(head, "\r\n\r\n") || strstr(head, "\n\n"))
			return true;
	}
	return false;
}

static void answer(int client, const char *status, const char *body, bool with_body)
{
	dprintf(client,
		"HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
		"Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n%s",
		status, strlen(body), with_body ? body : "");
}

static void client_serve(int client, const char *path, dn_http_page *page, void *context)
{
	char head[REQUEST_BYTES_MAX], method[16], target[256], *body = NULL;
	struct dn_error error = {"out of memory"};
	size_t size;

	alarm(REQUEST_PATIENCE_S);
	if (!head_read(client, head) || sscanf(head, "%15s %255[^ ?]", method, target) != 2)
		return answer(client, "400 Bad Request", "", false);
	alarm(ANSWER_PATIENCE_S);

	bool is_get = !strcmp(method, "GET");

	if (!is_get && strcmp(method, "HEAD"))
		return answer(client, "405 Method Not Allowed", "", false);
	if (strcmp(target, path))
		return answer(client, "404 Not Found", dn_pathname("see %s\n", path).text, is_get);

	FILE *stream = open_memstream(&body, &size);
	int status = stream ? page(context, stream, &error) : -ENOMEM;

	if ((stream && fclose(stream)) || status < 0)
		answer(client, "500 Internal Server Error", error.text, is_get);
	else
		answer(client, "200 OK", body, is_get);
	free(body);
}

static int client_await(int listener, unsigned clients)
{
	if (clients >= CLIENTS_MAX)
		return dn_wait_readable(-1, BUSY_PAUSE_MS);
	return dn_wait_readable(listener, clients ? REAP_PAUSE_MS : DN_FOR_EVER);
}

void dn_http_serve(int listener, const char *path, dn_http_page *page, void *context)
{
	unsigned clients = 0;

	signal(SIGCHLD, SIG_DFL);
	for (int status; (status = client_await(listener, clients)) != -EINTR;) {
		dn_autoclose int client = status ? -1 : accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		pid_t child = client < 0 ? -1 : fork();

		if (!child) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			close(listener);
			client_serve(client, path, page, context);
			_exit(EXIT_SUCCESS);
		}
		for (clients += child > 0; clients && waitpid(-1, NULL, WNOHANG) > 0;)
			clients--;
	}
}
