/* Each direction blocks by itself: output in the main thread, input in another, and signals in
 * their handler. So a reader that is slow delays neither a key nor a signal. */
#include "container/attach.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <termios.h>

#include "common/cleanup.h"
#include "common/thread.h"
#include "common/util.h"

enum {
	BUFFER_BYTES = 1 << 16,
	/* More than a pipe holds. A process that was left behind could write for ever. */
	LAST_READS_MAX = 32,
};

/* For the handler and the thread; constant once they exist. */
static struct dn_attachment attached;

static bool size_get(struct winsize *size)
{
	return !ioctl(STDIN_FILENO, TIOCGWINSZ, size) || !ioctl(STDOUT_FILENO, TIOCGWINSZ, size);
}

static void size_copy(int terminal)
{
	struct winsize size;

	if (size_get(&size))
		ioctl(terminal, TIOCSWINSZ, &size);
}

json_t *dn_terminal_describe_size(void)
{
	struct winsize size;

	return size_get(&size) ? json_pack("{si, si}", "height", size.ws_row, "width", size.ws_col)
			       : NULL;
}

static void signal_pass(int number)
{
	int saved = errno;

	if (number == SIGWINCH && attached.terminal >= 0)
		size_copy(attached.terminal);
	else
		pidfd_send_signal(attached.process, number, NULL, 0);
	errno = saved;
}

static void signals_pass(void)
{
	static const int passed[] = {SIGHUP,  SIGINT,  SIGQUIT,	 SIGTERM, SIGUSR1,
				     SIGUSR2, SIGALRM, SIGWINCH, SIGPWR};
	const struct sigaction action = {.sa_handler = signal_pass, .sa_flags = SA_RESTART};
	sigset_t none;

	signal(SIGPIPE, SIG_IGN);
	for (size_t i = 0; i < DN_COUNT(passed); i++) {
		struct sigaction before;

		/* As under nohup. A shell ignores the other two for any job in the background. */
		if (passed[i] == SIGHUP && !sigaction(SIGHUP, NULL, &before) &&
		    before.sa_handler == SIG_IGN)
			continue;
		sigaction(passed[i], &action, NULL);
	}
	for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
		sigaction(number, &action, NULL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Whether to repeat a call that failed. Somebody may have made the descriptor non-blocking. */
static bool worth_repeating(int fd, short events)
{
	if (errno == EAGAIN)
		poll(&(struct pollfd){.fd = fd, .events = events}, 1, -1);
	else if (errno != EINTR)
		return false;
	return true;
}

static bool bytes_write(int fd, const char *data, size_t size)
{
	while (size) {
		ssize_t done = write(fd, data, size);

		if (done < 0 && !worth_repeating(fd, POLLOUT))
			return false;
		data += done < 0 ? 0 : done;
		size -= done < 0 ? 0 : done;
	}
	return true;
}

/* A terminal has no end, but a key for it. The first ends a line that was begun. */
static void terminal_end_input(bool mid_line)
{
	struct termios modes;

	if (!tcgetattr(attached.terminal, &modes))
		bytes_write(attached.input, (char[]){modes.c_cc[VEOF], modes.c_cc[VEOF]},
			    1 + mid_line);
}

static void *input_pass(void *unused)
{
	char buffer[BUFFER_BYTES];
	bool mid_line = false;

	for (ssize_t size; (size = read(STDIN_FILENO, buffer, sizeof(buffer)));) {
		if (size < 0 ? !worth_repeating(STDIN_FILENO, POLLIN)
			     : !bytes_write(attached.input, buffer, size))
			break;
		mid_line = size < 0 ? mid_line : buffer[size - 1] != '\n';
	}
	terminal_end_input(mid_line);
	close(attached.input);
	return unused;
}

/* Returns whether there may be more at once. Stops watching an output that has ended. */
static bool output_pass(struct pollfd *watched, int output)
{
	char buffer[BUFFER_BYTES];
	ssize_t size = read(watched->fd, buffer, sizeof(buffer));

	if (size < 0 && (errno == EAGAIN || errno == EINTR))
		return false;
	if (size > 0 && bytes_write(STDOUT_FILENO + output, buffer, size))
		return true;
	if (size > 0)
		attached.output_lost(attached.context, output);
	watched->fd = -1;
	return false;
}

static void outputs_pass(void)
{
	struct pollfd watched[DN_OUTPUTS + 1] = {[DN_OUTPUTS] = {attached.finished, POLLIN, 0}};

	for (int i = 0; i < DN_OUTPUTS; i++) {
		watched[i] = (struct pollfd){.fd = attached.outputs[i], .events = POLLIN};
		fcntl(watched[i].fd, F_SETFL, O_NONBLOCK);
	}
	while (!watched[DN_OUTPUTS].revents) {
		if (poll(watched, DN_COUNT(watched), -1) < 0)
			continue;
		for (int i = 0; i < DN_OUTPUTS; i++)
			if (watched[i].revents)
				output_pass(&watched[i], i);
	}
	for (int i = 0; i < DN_OUTPUTS; i++)
		for (int reads = 0; reads < LAST_READS_MAX && output_pass(&watched[i], i); reads++)
			continue;
}

void dn_attachment_fill(struct dn_attachment *attachment, const struct dn_launched *launched,
			int input)
{
	attachment->process = launched->process;
	attachment->terminal = launched->terminal;
	attachment->input = input;
	for (int i = 0; i < DN_OUTPUTS; i++)
		attachment->outputs[i] = launched->outputs[i];
	if (input >= 0 && launched->terminal >= 0)
		dup3(launched->terminal, input, O_CLOEXEC);
}

void dn_attach(const struct dn_attachment *attachment)
{
	struct termios before, raw;
	bool has_keys = attachment->terminal >= 0 && attachment->input >= 0 &&
			!tcgetattr(STDIN_FILENO, &before);

	attached = *attachment;
	if (has_keys) {
		raw = before;
		cfmakeraw(&raw);
		tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
	}
	signals_pass();
	if (attached.terminal >= 0)
		size_copy(attached.terminal);
	if (attached.input >= 0 && dn_thread_start(NULL, "input", NULL, input_pass, NULL) < 0)
		close(attached.input);
	outputs_pass();
	if (has_keys)
		tcsetattr(STDIN_FILENO, TCSADRAIN, &before);
}
