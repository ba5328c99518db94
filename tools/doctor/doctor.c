#include "doctor.h"

#include "../mount.h"
#include "config.h"
#include "fs/passthrough.h"
#include "mount.h"

#include <stdio.h>

void doctor_add_passthrough(json_t *rows, const char *off_reason)
{
	if (off_reason)
		doctor_add(rows, "passthrough", DOCTOR_WARNING, passthrough_fix(off_reason),
			   "off, so the daemon serves every read: %s", off_reason);
	else
		doctor_add(rows, "passthrough", DOCTOR_OK, NULL, "the kernel reads local copies directly");
}

void doctor_add_resend(json_t *rows, bool resends)
{
	doctor_add(rows, "fuse", resends ? DOCTOR_OK : DOCTOR_WARNING, "run Linux 6.9 or newer", "%s",
		   resends ? "works, and requests outlive a worker that dies"
			   : "works, but the requests that a worker holds fail if it dies");
}

/* The texts come escaped. */
static int doctor_report(const json_t *rows, bool json)
{
	size_t i;
	const json_t *row;
	int problems = 0, warnings = 0;
	json_array_foreach (rows, i, row) {
		const char *level = client_text(row, "level");
		problems += g_str_equal(level, "problem");
		warnings += g_str_equal(level, "warning");
		if (json) {
			command_print_json(row);
			continue;
		}
		printf("%-8s %-12s %s\n", g_str_equal(level, "problem") ? "PROBLEM" : level,
		       client_text(row, "check"), client_text(row, "text"));
		if (*client_text(row, "fix"))
			printf("%22sfix: %s\n", "", client_text(row, "fix"));
	}
	fflush(stdout);
	command_say("%d problem%s, %d warning%s", problems, command_plural(problems), warnings,
		    command_plural(warnings));
	return problems ? EXIT_FAILURE : 0;
}

static int doctor_run(char **arguments)
{
	gboolean json = FALSE;
	const GOptionEntry options[] = {
		{"json", 0, 0, G_OPTION_ARG_NONE, &json, "Print one JSON object for each finding", NULL},
		{0}};
	AUTO(mount_line_clear) struct mount_line line = {0};
	STEP(mount_parse(&command_doctor, arguments, options, &line));
	const char *path = line.paths ? line.paths[0] : NULL;
	if (!line.config && !path)
		return command_misused(&command_doctor, "doctor needs a PATH in a mount, or --config FILE");
	g_autoptr(json_t) rows = json_array();
	if (line.config)
		doctor_examine_config(rows, line.config, path);
	else
		STEP(doctor_examine_mount(rows, path));
	return doctor_report(rows, json);
}

const struct command command_doctor = {
	.name = "doctor",
	.operands = "[PATH]",
	.summary = "Check a mount or a config, and say how to fix what is wrong",
	.details = "With only PATH, it checks the mount that PATH is in. With the options of\n"
		   "'tierfs mount', it checks what they would mount, at PATH if that is given.\n"
		   "The exit status is 1 if it finds a problem; warnings leave it 0.",
	.run = doctor_run,
};
