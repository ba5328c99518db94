#include "backup.h"

#include "client.h"

static int backup_run(char **arguments)
{
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_backup, arguments, NULL, &paths));
	g_autoptr(json_t) order = json_pack("{ss}", "order", "backup");
	struct progress_bar progress = progress_bar_begin();
	STEP(client_order(order, paths, &progress));
	if (progress.bytes)
		command_say("backed up the index: %lld entr%s", progress.files,
			    progress.files == 1 ? "y" : "ies");
	else
		command_say("no backup is needed: the cold tier has all that one would hold");
	return 0;
}

const struct command command_backup = {
	.name = "backup",
	.operands = "PATH",
	.summary = "Back up the index now, for 'tierfs recover'",
	.run = backup_run,
};
