#include "findings.h"

#include "client.h"

#include <stdio.h>

void findings_add(struct findings *findings, const json_t *finding)
{
	findings->count++;
	findings->repaired += client_flag(finding, "repaired");
	if (findings->json)
		command_print_json(finding);
	else /* It comes escaped. */
		printf("%s: %s; %s\n", client_text(finding, "path"), client_text(finding, "problem"),
		       client_text(finding, "remedy"));
	fflush(stdout);
}

int findings_conclude(const struct findings *findings)
{
	if (findings->count)
		command_say("found %lld problem%s, and repaired %lld", findings->count,
			    command_plural(findings->count), findings->repaired);
	else
		command_say("found no problem");
	return findings->count == findings->repaired ? 0 : EXIT_FAILURE;
}
