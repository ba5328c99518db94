#include "recover.h"

#include "mount.h"
#include "offline.h"

#include <string.h>

static int recover_run(char **arguments)
{
	struct findings findings = {0};
	g_autofree char *node = NULL;
	gboolean force = FALSE;
	const GOptionEntry options[] = {
		{"node", 0, 0, G_OPTION_ARG_FILENAME, &node, "Use this node's backup, or none", "ID|none"},
		{"force", 0, 0, G_OPTION_ARG_NONE, &force, "Rebuild even an index that seems sound", NULL},
		FINDINGS_OPTION(findings),
		{0},
	};
	AUTO(mount_line_clear) struct mount_line line = {0};
	STEP(mount_parse(&command_recover, arguments, options, &line));
	if (!line.config)
		return command_misused(&command_recover,
				       "recover needs the mount's --config, or its --hot, --warm and --cold");
	g_autofree char *lower = node ? g_ascii_strdown(g_strstrip(node), -1) : NULL;
	if (lower && !g_str_equal(lower, "none") &&
	    (strlen(lower) != 16 || strspn(lower, "0123456789abcdef") != 16))
		return command_misused(&command_recover,
				       "--node takes none, or 16 hex digits as in .tierfs/nodes/; not '%s'",
				       node);
	STEP(offline_recover(line.config, lower, force, &findings));
	if (findings.count)
		command_say("brought back %lld unflushed file%s, which the next mount writes back",
			    findings.count, command_plural(findings.count));
	return 0;
}

const struct command command_recover = {
	.name = "recover",
	.operands = "[MOUNTPOINT]",
	.summary = "Rebuild a lost or damaged index, and bring back unflushed files",
	.details = "Give it the options of 'tierfs mount', with the tiers unmounted. It changes nothing\n"
		   "in the cold tier and mounts nothing, so MOUNTPOINT is not used.",
	.run = recover_run,
};
