/* The service knows its sessions, and who has called through FUSE. Why a process has no session is
 * found out here: the service is confined, and may not look. */
#include "cli/watch/processes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/watch/survey.h"
#include "common/escape.h"
#include "common/process.h"
#include "common/text.h"
#include "common/util.h"
#include "ring/attach.h"

#define PRELOAD_NAME "/libdanaus-preload.so"

struct reason {
	const char *key, *text;
};

/* The first ones are named as the library counts its hand-overs. */
static const struct reason reasons[] = {
	{"kernel_copy", "the kernel holds copies of its files, as after use without the library"},
	{"denied", "its calls are denied, which the kernel confirms"},
	{"unusual", "it uses flags or kinds of file that only the kernel serves"},
	{"left_mount", "its paths lead out of the mount"},
	{"restricted", "it makes system calls that the library cannot see, or is sandboxed"},
	{"no_service", "its session or its files have gone"},
	{"made_real", "it forks, executes or maps with its files open"},
	{"announced", "it has mapped its files, or passed them on"},
	{"attached", "it is attached to the rings"},
	{"kernel_work", "it is attached, but the kernel maps or executes its files"},
	{"not_preloaded", "it lacks the preload library; start it with `danaus exec`"},
	{"static", "it is linked statically, so the preload library cannot load"},
	{"not_loaded", "the preload library did not load: it is set-id, or cannot see that file"},
	{"no_socket", "it lacks $" DN_SOCKET_VARIABLE " for this pool; see `danaus env`"},
	{"other_ipc", "it is outside the pool's IPC namespace; use `danaus exec`, or --ipc host"},
	{"identity",
	 "the service cannot mirror its rights: a user namespace, capabilities or mixed ids"},
	{"too_many", "the pool has as many identities or processes attached as it takes"},
	{"library_off",
	 "the library could not patch its C library, or is sandboxed; see $DANAUS_LOG"},
	{"unknown", "it cannot be examined now"},
};

static const char *reason_text(const char *key)
{
	for (size_t i = 0; i < DN_COUNT(reasons); i++)
		if (!strcmp(reasons[i].key, key))
			return reasons[i].text;
	return key;
}

/* Gives 1 if a record of one of its files has both strings, 0 if none has, or -1. */
static int records_search(pid_t pid, const char *name, int delimiter, const char *one,
			  const char *other)
{
	FILE *file = fopen(dn_pathname("/proc/%d/%s", pid, name).text, "re");
	char *record = NULL;
	size_t room = 0;
	int found = file ? 0 : -1;

	while (!found && getdelim(&record, &room, delimiter, file) > 0)
		found = strstr(record, one) && strstr(record, other);
	free(record);
	if (file)
		fclose(file);
	return found;
}

static bool shares_ipc(pid_t pid, pid_t service)
{
	struct stat ours, theirs;

	return stat(dn_pathname("/proc/%d/ns/ipc", service).text, &ours) ||
	       stat(dn_pathname("/proc/%d/ns/ipc", pid).text, &theirs) ||
	       ours.st_ino == theirs.st_ino;
}

static const char *absence_explain(const json_t *report, pid_t pid, json_int_t refusal)
{
	if (refusal)
		return refusal == EUSERS ? "too_many" : "identity";

	/* Its maps may be locked by a call that waits for the backend. */
	int is_loaded = json_is_object(json_object_get(report, "stuck"))
				? -1
				: records_search(pid, "maps", '\n', PRELOAD_NAME, "");

	if (is_loaded < 0)
		return "unknown";
	if (!is_loaded && !records_search(pid, "maps", '\n', "/ld-", ".so"))
		return "static";
	if (!is_loaded)
		return records_search(pid, "environ", '\0', "LD_PRELOAD=", PRELOAD_NAME) > 0
			       ? "not_loaded"
			       : "not_preloaded";
	if (!records_search(pid, "environ", '\0', DN_SOCKET_VARIABLE "=", ""))
		return "no_socket";
	return shares_ipc(pid, (pid_t)json_integer_value(dn_json_at(report, "service.pid")))
		       ? "library_off"
		       : "other_ipc";
}

/* It is on FUSE if that has served most of its calls. */
static const char *session_explain(const json_t *process)
{
	const json_t *calls = json_object_get(process, "calls");
	const char *key, *commonest = "kernel_work";
	json_int_t most = 0;
	json_t *count;

	if (dn_json_number(calls, "fuse") <=
	    dn_json_number(calls, "cache") + dn_json_number(calls, "ring"))
		return "attached";
	json_object_foreach(json_object_get(process, "hand_overs"), key, count) {
		if (json_integer_value(count) > most) {
			most = json_integer_value(count);
			commonest = key;
		}
	}
	return commonest;
}

/* Adds what a session or a thread has done to its process. Returns that, or NULL if it has gone. */
static json_t *process_note(json_t *by_pid, const json_t *report, pid_t pid, const json_t *seen)
{
	const struct dn_pathname key = dn_pathname("%d", pid);
	const json_t *mount = dn_survey_mount_of(report, dn_json_number(seen, "account"));
	json_auto_t *calls =
		json_pack("{sI, sI, sI}", "cache", dn_json_number(seen, "cache"), "ring",
			  dn_json_number(seen, "ring"), "fuse", dn_json_number(seen, "requests"));
	char command[64], text[4 * sizeof(command)];

	if (pid <= 0)
		return NULL;
	dn_process_command(pid, command, sizeof(command));
	if (!json_object_get(by_pid, key.text))
		json_object_set_new(by_pid, key.text,
				    json_pack("{si, ss, ss?, s{}, s{}}", "pid", pid, "command",
					      dn_escape(command, text, sizeof(text)), "container",
					      dn_json_text(mount, "container_name"), "calls",
					      "hand_overs"));

	json_t *process = json_object_get(by_pid, key.text);

	dn_json_accumulate(json_object_get(process, "calls"), calls, 1);
	dn_json_accumulate(json_object_get(process, "hand_overs"),
			   json_object_get(seen, "hand_overs"), 1);
	return process;
}

static void process_judge(const json_t *report, json_t *process)
{
	const char *reason =
		json_object_get(process, "session")
			? session_explain(process)
			: absence_explain(report, (pid_t)dn_json_number(process, "pid"),
					  dn_json_number(process, "refusal"));

	json_object_update_new(process,
			       json_pack("{ss, ss, ss}", "path",
					 strcmp(reason, "attached") ? "fuse" : "ring", "reason",
					 reason, "explanation", reason_text(reason)));
	json_object_del(process, "session");
	json_object_del(process, "refusal");
}

json_t *dn_processes_explain(const json_t *report, const json_t *seen)
{
	json_auto_t *by_pid = json_object();
	json_t *list = json_array(), *each, *process;
	const char *key;
	size_t i;

	json_array_foreach(json_object_get(seen, "sessions"), i, each)
		json_object_set(
			process_note(by_pid, report, (pid_t)dn_json_number(each, "pid"), each),
			"session", json_true());
	json_array_foreach(json_object_get(seen, "callers"), i, each) {
		process = process_note(by_pid, report,
				       dn_process_of_thread((pid_t)dn_json_number(each, "thread")),
				       each);
		if (dn_json_number(each, "refusal"))
			json_object_set(process, "refusal", json_object_get(each, "refusal"));
	}
	json_object_foreach(by_pid, key, process) {
		process_judge(report, process);
		json_array_append(list, process);
	}
	return list;
}
