/* danaus doctor. */
#include <stdlib.h>
#include <unistd.h>

#include "cli/configured.h"
#include "cli/doctor/findings.h"
#include "cli/report.h"
#include "common/text.h"

/* Those that it shares with `pool create` have the same names. */
enum {
	DOCTOR_BACKEND,
	DOCTOR_CEPH_CONF,
	DOCTOR_CEPH_ID,
	DOCTOR_CEPH_KEYRING,
	DOCTOR_CEPH_FS,
	DOCTOR_CONFIG,
	DOCTOR_RUNTIME,
	DOCTOR_JSON,
};

static bool names_ceph(const struct dn_arguments *arguments)
{
	for (int option = DOCTOR_CEPH_CONF; option <= DOCTOR_CEPH_FS; option++)
		if (arguments->options[option])
			return true;
	return getenv("CEPH_CONF") || getenv("CEPH_ARGS") || !access("/etc/ceph/ceph.conf", F_OK);
}

/* Takes the backend that `pool create` would, given the same options. */
static int draft_take(const struct dn_arguments *arguments, struct dn_config *config,
		      struct dn_draft *draft)
{
	const char *file = arguments->options[DOCTOR_CONFIG];
	struct dn_command creation = dn_command_pool_create;
	struct dn_arguments flags = {.command = &creation};

	creation.name = arguments->command->name;
	for (int option = DOCTOR_BACKEND; option <= DOCTOR_CEPH_FS; option++)
		flags.options[DN_SETTING_BACKEND + option] = arguments->options[option];
	if (file)
		return dn_configured_read(file, "pool", &flags, config)
			       ?: dn_draft_fill(&config->sections->arguments, draft);
	if (!flags.options[DN_SETTING_BACKEND] && names_ceph(arguments))
		flags.options[DN_SETTING_BACKEND] = "ceph:/";
	return dn_draft_fill(&flags, draft);
}

static int findings_print(const json_t *findings)
{
	json_t *rows = json_array(), *finding;
	size_t i;

	json_array_foreach(findings, i, finding) {
		json_array_append_new(rows, json_pack("[ooo]", dn_report_text(finding, "verdict"),
						      dn_report_text(finding, "check"),
						      dn_report_text(finding, "text")));
		if (dn_json_text(finding, "remedy"))
			json_array_append_new(
				rows, json_pack("[sso]", "", "",
						json_sprintf("to mend it, %s",
							     dn_json_text(finding, "remedy"))));
	}
	return dn_report_table(rows);
}

static int examine(const struct dn_arguments *arguments, const struct dn_backend_config *backend)
{
	json_auto_t *findings = json_array();
	const json_t *finding;
	size_t i;

	dn_doctor_host(findings, arguments->options[DOCTOR_RUNTIME]);
	if (backend->path)
		dn_doctor_backend(findings, backend);

	int exit_status = arguments->options[DOCTOR_JSON] ? dn_report_json(findings)
							  : findings_print(findings);

	json_array_foreach(findings, i, finding)
		exit_status |= dn_texts_equal(dn_json_text(finding, "verdict"), "failed");
	return exit_status;
}

static int doctor_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	dn_config_auto config = {0};
	dn_draft_auto draft = {0};
	struct dn_error error;

	if (!arguments->operand_count)
		return draft_take(arguments, &config, &draft)
			       ?: examine(arguments, &draft.config.backend);
	for (int option = DOCTOR_BACKEND; option <= DOCTOR_CONFIG; option++)
		if (arguments->options[option])
			return dn_command_misused(arguments,
						  "a pool has its own settings; drop POOL or --%s",
						  arguments->command->options[option].name);
	return dn_command_finish(dn_pool_open(&pool, arguments->operands[0], &error), &error)
		       ?: examine(arguments, &pool.config.backend);
}

const struct dn_command dn_command_doctor = {
	.name = "doctor",
	.operands = "[POOL]",
	.summary = "Check the host, the cluster and the key, and say how to mend what is wrong",
	.details =
		"It tries the backend of POOL or of the options, or else ceph:/ if this host has "
		"a\n"
		"ceph.conf, by writing a file there and removing it. It exits 1 if a check fails.",
	.operands_max = 1,
	.options =
		{
			[DOCTOR_BACKEND] = {"backend", "TYPE:PATH", "dir:PATH or ceph:PATH"},
			DN_CEPH_OPTIONS(DOCTOR_CEPH_CONF),
			[DOCTOR_CONFIG] = {"config", "FILE",
					   "take those five from a configuration"},
			[DOCTOR_RUNTIME] = {"runtime", "PROGRAM",
					    "the OCI runtime (default: runc, or crun)"},
			[DOCTOR_JSON] = DN_OPTION_JSON,
		},
	.run = doctor_run,
};
