/* tierfs promote and tierfs demote, which differ only in direction. */
#include "client.h"

#include "base/config.h"

struct direction {
	const struct command *command;
	const char *done;
	enum tier furthest; /* The default. The other choice is always the warm tier. */
};

static int move_run(const struct direction *direction, char **arguments)
{
	const char *furthest = tier_name(direction->furthest);
	g_autofree char *choices = g_strconcat(furthest, "|warm", NULL);
	g_autofree char *help = g_strdup_printf("The tier to move to (default: %s)", furthest);
	g_autofree char *to = NULL;
	const GOptionEntry options[] = {{"to", 0, 0, G_OPTION_ARG_FILENAME, &to, help, choices}, {0}};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(direction->command, arguments, options, &paths));
	int tier = tier_from_name(to ? to : furthest);
	if (tier != TIER_WARM && tier != (int)direction->furthest)
		return command_misused(direction->command, "--to takes %s or warm, not '%s'", furthest, to);

	g_autoptr(json_t) order =
		json_pack("{ss ss}", "order", direction->command->name, "to", tier_name(tier));
	struct progress progress = progress_begin();
	STEP(client_order(order, paths, &progress));
	progress_conclude(&progress, direction->done);
	return 0;
}

static int promote_run(char **arguments)
{
	return move_run(&(struct direction){&command_promote, "promoted", TIER_HOT}, arguments);
}

static int demote_run(char **arguments)
{
	return move_run(&(struct direction){&command_demote, "demoted", TIER_COLD}, arguments);
}

const struct command command_promote = {
	.name = "promote",
	.operands = "PATH...",
	.summary = "Bring files or trees onto flash, and wait until they are there",
	.run = promote_run,
};

const struct command command_demote = {
	.name = "demote",
	.operands = "PATH...",
	.summary = "Move files or trees to a slower tier, and wait until they are there",
	.run = demote_run,
};
