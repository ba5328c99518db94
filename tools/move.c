#include "move.h"

#include "client.h"
#include "list.h"
#include "shard.h"

#include "base/config.h"

#include <stdio.h>

#define LIST_HELP "A PATH of - stands for a list of paths on standard input, one a line."

struct direction {
	const struct command *command;
	const char *done;
	enum tier furthest; /* The default. The warm tier is always a choice too. */
};

static int move_add_lifetime(json_t *order, const char *text)
{
	struct error err;
	int64_t for_ns;
	if (units_parse_duration(text, &for_ns, &err) < 0)
		return command_misused(&command_pin, "--for: %s", err.text);
	if (!for_ns)
		return command_misused(&command_pin, "--for must be above 0; leave it out to pin for good");
	return json_object_set_new(order, "for_ns", json_integer(for_ns));
}

static int move_run(const struct direction *direction, char **arguments)
{
	const char *furthest = tier_name(direction->furthest);
	bool promotes = direction->command == &command_promote;
	g_autofree char *choices = g_strconcat(furthest, "|warm", promotes ? "|shared" : "", NULL);
	g_autofree char *help = g_strdup_printf("The tier to move to (default: %s)", furthest);
	g_autofree char *to = NULL;
	g_autofree char *lifetime = NULL;
	g_autofree char *shard = NULL;
	gboolean dry_run = FALSE, partial = FALSE, null = FALSE;
	const GOptionEntry for_option = {
		"for", 0, 0, G_OPTION_ARG_FILENAME, &lifetime, "Let the pin expire after this long, like 3d",
		"TIME"};
	const GOptionEntry partial_option = {
		"partial", 0,
		0,         G_OPTION_ARG_NONE,
		&partial,  "If the files do not fit, take as much of them as does",
		NULL};
	const GOptionEntry shard_option = SHARD_OPTION(&shard), no_option = {0};
	const GOptionEntry options[] = {
		{"to", 0, 0, G_OPTION_ARG_FILENAME, &to, help, choices},
		{"dry-run", 'n', 0, G_OPTION_ARG_NONE, &dry_run,
		 "Only say what would move, and whether it fits", NULL},
		LIST_NULL_OPTION(&null),
		promotes                             ? shard_option
		: direction->command == &command_pin ? for_option
						     : no_option,
		direction->command == &command_demote ? no_option : partial_option,
		{0},
	};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(direction->command, arguments, options, &paths));
	g_autofree char *tier = g_ascii_strdown(to ? to : furthest, -1);
	g_auto(GStrv) known = g_strsplit(choices, "|", 0);
	if (!g_strv_contains((const char *const *)known, tier))
		return command_misused(direction->command, "--to takes %s%s, not '%s'", furthest,
				       promotes ? ", warm or shared" : " or warm", to);
	if (partial && g_str_equal(tier, "shared"))
		return command_misused(direction->command,
				       "--partial is for hot and warm; leave it out with --to shared");
	g_autoptr(json_t) order = json_pack("{ss,ss,sb,sb}", "order", direction->command->name, "to", tier,
					    "dry_run", dry_run, "partial", partial);
	STEP(shard_add(direction->command, shard, order));
	if (lifetime)
		STEP(move_add_lifetime(order, lifetime));
	STEP(list_expand(&paths, null));

	struct progress_bar progress = progress_bar_begin();
	STEP(client_order(order, paths, &progress));
	if (dry_run)
		printf("would move %lld file%s (%s) to %s\n", progress.files, command_plural(progress.files),
		       units_size(progress.bytes).text, tier);
	else
		progress_bar_conclude(&progress, direction->done);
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

static int pin_run(char **arguments)
{
	return move_run(&(struct direction){&command_pin, "pinned, and moved", TIER_HOT}, arguments);
}

static int unpin_run(char **arguments)
{
	gboolean null = FALSE;
	const GOptionEntry options[] = {LIST_NULL_OPTION(&null), {0}};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_unpin, arguments, options, &paths));
	STEP(list_expand(&paths, null));
	g_autoptr(json_t) order = json_pack("{ss}", "order", "unpin");
	struct progress_bar progress = progress_bar_begin();
	STEP(client_order(order, paths, &progress));
	command_say("removed %lld pin%s", progress.removed, command_plural(progress.removed));
	return 0;
}

const struct command command_promote = {
	.name = "promote",
	.operands = "PATH...",
	.summary = "Bring files or trees onto flash, and wait until they are there",
	.details = LIST_HELP,
	.run = promote_run,
};

const struct command command_demote = {
	.name = "demote",
	.operands = "PATH...",
	.summary = "Move files or trees to a slower tier, and wait until they are there",
	.details = LIST_HELP,
	.run = demote_run,
};

const struct command command_pin = {
	.name = "pin",
	.operands = "PATH...",
	.summary = "Bring files or trees onto flash, and keep them there",
	.details = LIST_HELP,
	.run = pin_run,
};

const struct command command_unpin = {
	.name = "unpin",
	.operands = "PATH...",
	.summary = "Remove the pins at or below these paths",
	.details = LIST_HELP,
	.run = unpin_run,
};
