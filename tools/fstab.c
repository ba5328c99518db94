#include "fstab.h"

#include "client.h"
#include "mount.h"
#include "mounts.h"

#include "base/config.h"
#include "base/text.h"
#include "fs/protocol.h"

#include <string.h>

#define EXIT_NOT_MOUNTED 32

static const struct command helper = {
	.name = FSTAB_HELPER,
	.operands = "SOURCE MOUNTPOINT",
	.summary = "What 'mount -t tierfs' runs. SOURCE is the cold tier, or a config file",
	.details = "The options are hot=, warm=, index=, config=, local_only, endpoint=, region=, profile=,\n"
		   "anonymous, requester_pays, sse= and sse_kms_key_id=, which stand for the flags of\n"
		   "'tierfs mount', and all that its -o takes. Repeat hot= or warm= for each drive.",
	.own_program = true,
};

/* These are addressed to mount(8) and systemd, which pass them on all the same. */
static const char *const foreign_options[] = {
	"_netdev", "nofail", "auto", "noauto", "user", "users", "nouser", "owner", "group", "comment", NULL,
};

static const char *const path_flags[] = {"config", "hot", "warm", "index", NULL};
static const char *const text_flags[] = {"endpoint", "region", "profile", "sse", "sse_kms_key_id", NULL};
static const char *const bare_flags[] = {"local_only", "anonymous", "requester_pays", NULL};

static int add_option(GStrvBuilder *line, const char *option)
{
	g_autofree char *name = g_strndup(option, strcspn(option, "="));
	if (g_str_equal(name, "remount"))
		return command_fail(
			"a tierfs cannot be remounted; use 'tierfs policy reload', or unmount it first");
	if (g_strv_contains(foreign_options, name) || !g_ascii_strncasecmp(name, "x-", 2))
		return 0;
	bool path = g_strv_contains(path_flags, name), valued = path || g_strv_contains(text_flags, name);
	const char *value = option + strlen(name);
	if (valued && (!value[0] || !value[1]))
		return command_fail("the mount option '%s' needs a %s, as in %s=%s", name,
				    path ? "path" : "value", name, path ? "/PATH" : "VALUE");
	g_autofree char *flag = valued || g_strv_contains(bare_flags, option)
					? g_strconcat("--", g_strdelimit(name, "_", '-'), value, NULL)
					: g_strconcat("--options=", option, NULL);
	g_strv_builder_add(line, flag);
	return 0;
}

/* Gives the same request as arguments for `tierfs mount`. */
static int translate(const char *source, const char *mountpoint, const char *list, char ***ret)
{
	g_autoptr(GStrvBuilder) line = g_strv_builder_new();
	g_strv_builder_add_many(line, command_mount.name,
				g_file_test(source, G_FILE_TEST_IS_REGULAR) ? "--config" : "--cold", source,
				NULL);
	if (!strstr(source, "://") && !g_file_test(source, G_FILE_TEST_EXISTS))
		return command_fail(
			"%s does not exist; the source is a cold directory, s3://BUCKET/PREFIX or a "
			"config file",
			source);
	g_auto(GStrv) options = g_strsplit(list ? list : "", ",", -1);
	for (char **option = options; *option; option++)
		STEP(add_option(line, *option));
	g_strv_builder_add(line, mountpoint);
	*ret = g_strv_builder_end(line);
	return 0;
}

/* `mount -a` cannot tell by itself, as the source in the mount table is not the one in fstab. */
static bool is_mounted_already(const struct config *config, const char *mountpoint)
{
	struct mount_entry mount;
	g_autoptr(json_t) status = NULL;
	if (!mounts_find_path(mountpoint, &mount) || client_ask(mountpoint, PROTOCOL_STATUS, &status) < 0)
		return false;
	const json_t *tiers = json_object_get(status, "tiers");
	g_autofree char *hot = text_escape(config->local[TIER_HOT].paths[0]);
	g_autofree char *cold = text_escape(config->cold.path);
	return g_str_equal(hot, client_text(json_array_get(tiers, 0), "path")) &&
	       g_str_equal(cold, client_text(json_array_get(tiers, json_array_size(tiers) - 1), "path"));
}

static int fstab_run(char **arguments)
{
	g_auto(GStrv) lists = NULL;
	gboolean fake = FALSE, ignored = FALSE;
	const GOptionEntry options[] = {
		{"options", 'o', 0, G_OPTION_ARG_FILENAME_ARRAY, &lists, "Mount options, separated by commas",
		 "LIST"},
		{"fake", 'f', 0, G_OPTION_ARG_NONE, &fake, "Check the settings, and mount nothing", NULL},
		{"no-mtab", 'n', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &ignored},
		{"sloppy", 's', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &ignored},
		{"verbose", 'v', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &ignored},
		{0},
	};
	g_auto(GStrv) operands = NULL;
	g_auto(GStrv) words = NULL;
	AUTO(mount_line_clear) struct mount_line line = {0};
	STEP(command_parse(&helper, arguments, options, &operands));
	g_autofree char *list = lists ? g_strjoinv(",", lists) : NULL;
	STEP(translate(operands[0], operands[1], list, &words));
	STEP(mount_parse(&command_mount, words, NULL, &line));
	return fake || is_mounted_already(line.config, operands[1]) ? 0 : command_mount.run(words);
}

int fstab_main(char **arguments)
{
	int status = fstab_run(arguments);
	return status == EXIT_USAGE ? EXIT_FAILURE : status ? EXIT_NOT_MOUNTED : 0;
}
