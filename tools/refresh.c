#include "refresh.h"

#include "client.h"
#include "policy.h"

static int refresh_run(char **arguments)
{
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_refresh, arguments, NULL, &paths));
	g_autoptr(json_t) order = json_pack("{ss}", "order", "refresh");
	struct progress_bar progress = progress_bar_begin();
	STEP(client_order(order, paths, &progress));
	command_say("refreshed: %lld added, %lld changed, %lld removed", progress.added, progress.changed,
		    progress.removed);
	return 0;
}

const struct command command_refresh = {
	.name = "refresh",
	.operands = "PATH...",
	.summary = "Pick up changes that were made directly in the cold tier",
	.run = refresh_run,
};
