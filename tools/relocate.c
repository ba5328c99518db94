#include "relocate.h"

#include "mount.h"
#include "offline.h"

static int relocate_main(char **arguments)
{
	struct findings findings = {0};
	gboolean quick = FALSE, force = FALSE;
	const GOptionEntry options[] = {
		{"quick", 0, 0, G_OPTION_ARG_NONE, &quick, "Read no file whose size and mtime are right",
		 NULL},
		{"force", 0, 0, G_OPTION_ARG_NONE, &force,
		 "Take what is missing or differs as changed in the copy", NULL},
		FINDINGS_OPTION(findings),
		{0},
	};
	AUTO(mount_line_clear) struct mount_line line = {0};
	STEP(mount_parse(&command_relocate, arguments, options, &line));
	if (!line.config)
		return command_misused(&command_relocate,
				       "relocate needs the mount's --config or --hot, with the new --cold");
	STEP(offline_relocate(line.config, &(struct relocation){quick, force}, &findings));
	command_say("the cold tier is now %s; keep the old one until a mount has shown that all is well",
		    line.config->cold.path);
	return 0;
}

const struct command command_relocate = {
	.name = "relocate",
	.operands = "[MOUNTPOINT]",
	.summary = "Point a mount's tiers at a copy of its cold tier",
	.details = "Unmount, copy the cold tier with its .tierfs, and give this the options of\n"
		   "'tierfs mount' with the copy as --cold. It checks the copy, and keeps the cache,\n"
		   "pins, unflushed files and versions. If it is interrupted, run it again.",
	.run = relocate_main,
};
