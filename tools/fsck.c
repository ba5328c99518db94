#include "fsck.h"

#include "client.h"
#include "mount.h"
#include "offline.h"

static int fsck_order(char **paths, bool repair, struct findings *findings)
{
	g_autoptr(json_t) order = json_pack("{ss sb}", "order", "fsck", "repair", repair);
	struct progress_bar progress = progress_bar_begin();
	progress.findings = findings;
	STEP(client_order(order, paths, &progress));
	command_say("checked %lld file%s", progress.files, command_plural(progress.files));
	return 0;
}

static int fsck_main(char **arguments)
{
	struct findings findings = {0};
	gboolean repair = FALSE;
	const GOptionEntry options[] = {
		{"repair", 0, 0, G_OPTION_ARG_NONE, &repair, "Fix what can be fixed without losing data",
		 NULL},
		FINDINGS_OPTION(findings),
		{0},
	};
	AUTO(mount_line_clear) struct mount_line line = {0};
	STEP(mount_parse(&command_fsck, arguments, options, &line));
	if (!line.config && !line.paths)
		return command_misused(&command_fsck, "fsck needs a PATH in a mount, or the options of one");
	STEP(line.config ? offline_fsck(line.config, repair, &findings)
			 : fsck_order(line.paths, repair, &findings));
	return findings_conclude(&findings);
}

const struct command command_fsck = {
	.name = "fsck",
	.operands = "[PATH]",
	.summary = "Check the index against the tiers",
	.details = "PATH is any path in a mount, all of which is checked while it stays in use. For\n"
		   "tiers that are not mounted, give the options of 'tierfs mount' instead.\n"
		   "The exit status is 1 if a problem remains.",
	.run = fsck_main,
};
