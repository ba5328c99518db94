#include "drain.h"

#include "client.h"

#include "base/text.h"

static int drain_run(char **arguments)
{
	gboolean undo = FALSE;
	const GOptionEntry options[] = {{"undo", 0, 0, G_OPTION_ARG_NONE, &undo, "Use the drive again", NULL},
					{0}};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_drain, arguments, options, &paths));
	/* Only by name, as its disk may be dead or stalled. */
	g_autofree char *drive = g_canonicalize_filename(paths[0], NULL);
	g_autofree char *text = text_escape(drive);
	g_autoptr(json_t) order = json_pack("{ss,ss,sb}", "order", "drain", "drive", text, "undo", undo);
	struct progress_bar progress = progress_bar_begin();
	STEP(client_order(order, paths + 1, &progress));
	if (!undo)
		progress_bar_conclude(&progress, "drained");
	return 0;
}

const struct command command_drain = {
	.name = "drain",
	.operands = "DRIVE MOUNTPOINT",
	.summary = "Empty one drive of a tier into the others, and stop using it",
	.details = "DRIVE is one of the mount's hot or warm directories, as 'tierfs status' shows it.\n"
		   "Once it is empty, leave it out of the next mount.",
	.run = drain_run,
};
