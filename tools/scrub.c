#include "scrub.h"

#include "client.h"
#include "findings.h"

static int scrub_main(char **arguments)
{
	struct findings findings = {0};
	gboolean cold = FALSE;
	const GOptionEntry options[] = {
		{"cold", 0, 0, G_OPTION_ARG_NONE, &cold,
		 "Also read back the cold copies whose checksums are known", NULL},
		FINDINGS_OPTION(findings),
		{0},
	};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_scrub, arguments, options, &paths));
	g_autoptr(json_t) order = json_pack("{ss sb}", "order", "scrub", "cold", cold);
	struct progress_bar progress = progress_bar_begin();
	progress.findings = &findings;
	STEP(client_order(order, paths, &progress));
	progress_bar_conclude(&progress, "scrubbed");
	return findings_conclude(&findings);
}

const struct command command_scrub = {
	.name = "scrub",
	.operands = "PATH...",
	.summary = "Check copies against their checksums, and repair each from the other",
	.details = "The exit status is 1 if damage remains.",
	.run = scrub_main,
};
