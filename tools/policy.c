/* tierfs policy: a table of subcommands, and those that show and change a mount's policy. */
#include "policy.h"

#include "client.h"

#include "base/clock.h"
#include "base/config.h"
#include "base/config_file.h"
#include "base/config_rules.h"
#include "fs/protocol.h"
#include "simulate.h"

#include <stdio.h>

static const struct command policy_show, policy_set, policy_reset, policy_reload, policy_check;

/* Orders `command` of the mount at words[0], with the other words. */
static int policy_order(const struct command *command, char **words, struct progress_bar *progress)
{
	json_t *list = json_array();
	g_autoptr(json_t) order = json_pack("{ss,so}", "order", command->name, "words", list);
	size_t bytes = 0;
	for (char **word = words + 1; *word; word++) {
		g_autofree char *escaped = g_uri_escape_string(*word, "=/*", FALSE);
		json_array_append_new(list, json_string(escaped));
		bytes += strlen(escaped) + strlen("'',");
	}
	if (bytes > PROTOCOL_MESSAGE_BYTES / 2)
		return command_misused(command,
				       "that is too much for one command; edit the config file, and reload");
	return client_order(order, (char *[]){words[0], NULL}, progress);
}

static void show_setting(const json_t *row, int name_columns)
{
	printf("%-*s = %-12s  ; %s", name_columns, client_text(row, "name"), client_text(row, "value"),
	       client_text(row, "origin"));
	if (json_object_get(row, "used_bytes"))
		printf("; %s used", units_size(client_number(row, "used_bytes")).text);
	putchar('\n');
}

static void show_pin(const json_t *row)
{
	printf("pinned to %s: %s", client_text(row, "tier"), client_text(row, "pin"));
	g_autofree char *holder = client_holder(row);
	if (json_object_get(row, "uid"))
		printf(",%s", holder);
	if (client_flag(row, "outgrown"))
		printf(", only as far as the %s that its user may hold",
		       units_size(client_number(row, "held_bytes")).text);
	if (json_is_number(json_object_get(row, "expires_in_s")))
		printf(", for %s more", units_duration(client_number(row, "expires_in_s") * NS_PER_S).text);
	putchar('\n');
}

static void show_request(const json_t *row)
{
	g_autofree char *holder = client_holder(row);
	printf("requested: %s,%s", client_text(row, "request"), holder);
	long long left_s = client_number(row, "until_s") - clock_wall_ns() / NS_PER_S;
	if (json_is_number(json_object_get(row, "until_s")))
		printf(", for %s more", units_duration(MAX(left_s, 0) * NS_PER_S).text);
	putchar('\n');
}

static void show_user(const json_t *row)
{
	g_autofree char *holder = client_holder(row);
	printf("held%s: %s on hot, %s on warm\n", holder, units_size(client_number(row, "hot_bytes")).text,
	       units_size(client_number(row, "warm_bytes")).text);
}

static int show_run(char **arguments)
{
	gboolean json = FALSE;
	const GOptionEntry options[] = {
		{"json", 0, 0, G_OPTION_ARG_NONE, &json, "Print one JSON object", NULL}, {0}};
	g_auto(GStrv) words = NULL;
	STEP(command_parse(&policy_show, arguments, options, &words));
	g_autoptr(json_t) rows = json_array();
	STEP(policy_order(&policy_show, words, &(struct progress_bar){.rows = rows}));

	json_t *settings = json_array(), *pins = json_array(), *requests = json_array(),
	       *users = json_array();
	g_autoptr(json_t) all = json_pack("{so,so,so,so}", "settings", settings, "pins", pins, "requests",
					  requests, "users", users);
	size_t name_columns = 0;
	for (size_t i = 0; i < json_array_size(rows); i++) {
		json_t *row = json_array_get(rows, i);
		json_array_append(json_object_get(row, "pin")       ? pins
				  : json_object_get(row, "request") ? requests
				  : json_object_get(row, "uid")     ? users
								    : settings,
				  row);
		name_columns = MAX(name_columns, strlen(client_text(row, "name")));
	}
	if (json) {
		command_print_json(all);
		return 0;
	}
	for (size_t i = 0; i < json_array_size(settings); i++)
		show_setting(json_array_get(settings, i), (int)name_columns);
	for (size_t i = 0; i < json_array_size(pins); i++)
		show_pin(json_array_get(pins, i));
	for (size_t i = 0; i < json_array_size(requests); i++)
		show_request(json_array_get(requests, i));
	for (size_t i = 0; i < json_array_size(users); i++)
		show_user(json_array_get(users, i));
	return 0;
}

static int change_run(const struct command *command, char **arguments)
{
	g_auto(GStrv) words = NULL;
	STEP(command_parse(command, arguments, NULL, &words));
	if (command == &policy_set && !words[1])
		return command_misused(command, "%s needs %s", command->name, command->operands);
	struct progress_bar progress = progress_bar_begin();
	return policy_order(command, words, &progress);
}

static int set_run(char **arguments)
{
	return change_run(&policy_set, arguments);
}

static int reset_run(char **arguments)
{
	return change_run(&policy_reset, arguments);
}

static int reload_run(char **arguments)
{
	return change_run(&policy_reload, arguments);
}

static int check_run(char **arguments)
{
	g_auto(GStrv) files = NULL;
	STEP(command_parse(&policy_check, arguments, NULL, &files));
	struct error err;
	AUTO_CONFIG struct config *config = config_new();
	if (config_load(config, files[0], &err) < 0)
		return command_fail("%s", err.text);
	bool whole = config->local[TIER_HOT].drives && config->cold.path; /* Or flags will give the tiers. */
	if ((whole ? config_finish(config, &err) : config_check_rules(config, &err)) < 0)
		return command_fail("%s", err.text);
	command_say("%s is valid, with %u rule%s", files[0], config->rule_count,
		    command_plural(config->rule_count));
	return 0;
}

static const struct command policy_show = {
	.name = "policy show",
	.operands = "MOUNTPOINT",
	.summary = "Show each rule and limit, and who holds what on flash",
	.run = show_run,
};

static const struct command policy_set = {
	.name = "policy set",
	.operands = "MOUNTPOINT KEY=VALUE...",
	.summary = "Change settings, all or none, until they are reset",
	.details = "Example:\n  tierfs policy set /data hot.capacity=1T 'rule.logs.match=*.log' "
		   "rule.logs.never=hot",
	.run = set_run,
};

static const struct command policy_reset = {
	.name = "policy reset",
	.operands = "MOUNTPOINT [KEY]...",
	.summary = "Take back what 'policy set' changed: all, or some keys or rules",
	.details = "Example:\n  tierfs policy reset /data hot.capacity rule.logs",
	.run = reset_run,
};

static const struct command policy_reload = {
	.name = "policy reload",
	.operands = "MOUNTPOINT",
	.summary = "Read the mount's config file again, as SIGHUP does",
	.run = reload_run,
};

static const struct command policy_check = {
	.name = "policy check",
	.operands = "FILE",
	.summary = "Check a config file, with no mount",
	.run = check_run,
};

static int policy_run(char **arguments)
{
	static const struct command *const subcommands[] = {
		&policy_show,  &policy_set,      &policy_reset, &policy_reload,
		&policy_check, &policy_simulate, NULL,
	};
	return command_dispatch(&command_policy, subcommands, arguments);
}

const struct command command_policy = {
	.name = "policy",
	.operands = "SUBCOMMAND ...",
	.summary = "Show, change and check the rules and limits",
	.run = policy_run,
};
