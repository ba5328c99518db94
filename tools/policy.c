/* tierfs policy: a table of subcommands, and those that show and change a mount's policy. */
#include "client.h"

#include "base/config.h"

#include <stdio.h>

static const struct command policy_check;

static int check_run(char **arguments)
{
	g_auto(GStrv) files = NULL;
	STEP(command_parse(&policy_check, arguments, NULL, &files));
	struct error err;
	AUTO_CONFIG struct config *config = config_new();
	if (config_load(config, files[0], &err) < 0 || config_check_rules(config, &err) < 0)
		return command_fail("%s", err.text);
	command_say("%s is valid, with %u rule%s", files[0], config->rule_count,
		    command_plural(config->rule_count));
	return 0;
}

static const struct command policy_check = {
	.name = "policy check",
	.operands = "FILE",
	.summary = "Check a config file, with no mount",
	.run = check_run,
};

/* Each is named "policy WORD", and is run with the arguments from WORD on. */
static const struct command *const subcommands[] = {
	&policy_check,
	&policy_simulate,
};

static const char *subcommand_word(const struct command *subcommand)
{
	return subcommand->name + strlen("policy ");
}

static int policy_run(char **arguments)
{
	const char *word = arguments[1];
	for (size_t i = 0; word && i < G_N_ELEMENTS(subcommands); i++)
		if (g_str_equal(word, subcommand_word(subcommands[i])))
			return subcommands[i]->run(arguments + 1);
	if (word && !g_str_equal(word, "--help") && !g_str_equal(word, "-h"))
		return command_misused(&command_policy, "policy has no subcommand '%s'", word);

	FILE *out = word ? stdout : stderr;
	fprintf(out, "Usage:\n  tierfs policy %s\n\n%s\n\nSubcommands:\n", command_policy.operands,
		command_policy.summary);
	for (size_t i = 0; i < G_N_ELEMENTS(subcommands); i++)
		fprintf(out, "  %-9s %s\n", subcommand_word(subcommands[i]), subcommands[i]->summary);
	return word ? 0 : EXIT_USAGE;
}

const struct command command_policy = {
	.name = "policy",
	.operands = "SUBCOMMAND ...",
	.summary = "Show, change and check the rules and limits",
	.run = policy_run,
};
