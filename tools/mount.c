#include "mount.h"

#include "base/clock.h"
#include "base/config.h"
#include "base/config_file.h"
#include "base/config_rules.h"
#include "client.h"
#include "engine/tier_lock.h"
#include "fs/protocol.h"
#include "fs/supervisor.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

struct flags {
	char *config, **local[LOCAL_TIERS], *cold, *index;
	char *endpoint, *region, *profile, *sse, *sse_kms_key_id;
	char **options;
	gboolean anonymous, requester_pays, local_only, foreground, discard_unflushed;
};

static const struct {
	const char *option, *setting, *value;
} own_options[] = {
	{"ro", "mount.read_only", "true"},
	{"rw", "mount.read_only", "false"},
	{"no_passthrough", "mount.passthrough", "false"},
	{"no_io_uring", "mount.io_uring", "false"},
	{"no_scan", "mount.scan", "false"},
};

static const char *const fuse_options[] = {
	"allow_other", "allow_root", "suid", "nosuid", "dev", "nodev", "exec", "noexec", "noatime", NULL,
};

static void flags_clear(struct flags *flags)
{
	g_free(flags->config);
	g_strfreev(flags->local[TIER_HOT]);
	g_strfreev(flags->local[TIER_WARM]);
	g_free(flags->cold);
	g_free(flags->index);
	g_free(flags->endpoint);
	g_free(flags->region);
	g_free(flags->profile);
	g_free(flags->sse);
	g_free(flags->sse_kms_key_id);
	g_strfreev(flags->options);
}

/* A NULL value leaves the setting alone. */
static int set(struct config *config, const char *name, const char *value, struct error *err)
{
	return value ? config_set(config, name, value, err) : 0;
}

/* Each is DIR[:SIZE]. A colon with a slash after it is part of the path. */
static int set_local(struct config *config, enum tier tier, char **drives, struct error *err)
{
	const struct config_local *local = &config->local[tier];
	/* For a drive that is given no size, beside one that is. */
	double percent = local->capacity_count == 1 && local->capacities[0].percent > 0
				 ? local->capacities[0].percent
				 : 90;
	g_autofree char *share = g_strdup_printf("%g%%", percent);
	g_autoptr(GString) sizes = g_string_new(NULL);
	bool sized = false;
	for (char **text = drives; text && *text; text++) {
		const char *colon = strrchr(*text, ':');
		const char *size = colon && !strchr(colon, '/') ? colon + 1 : NULL;
		g_autofree char *path = size ? g_strndup(*text, colon - *text) : g_strdup(*text);
		TRY(config_add_drive(config, tier, path, text == drives, err));
		g_string_append_printf(sizes, "%s%s", text == drives ? "" : ", ", size ? size : share);
		sized |= size != NULL;
	}
	g_autofree char *name = g_strconcat(tier_name(tier), ".capacity", NULL);
	return set(config, name, sized ? sizes->str : NULL, err);
}

static int set_option(struct config *config, const char *option, GString *passed, struct error *err)
{
	for (size_t i = 0; i < G_N_ELEMENTS(own_options); i++)
		if (g_str_equal(option, own_options[i].option))
			return set(config, own_options[i].setting, own_options[i].value, err);
	if (g_strv_contains(fuse_options, option))
		g_string_append_printf(passed, "%s%s", passed->len ? "," : "", option);
	else if (*option && !g_str_equal(option, "defaults"))
		return error_set(err, -EINVAL, "unknown mount option '%.*s'", (int)strcspn(option, "="),
				 option);
	return 0;
}

static int set_options(struct config *config, char **lists, struct error *err)
{
	if (!lists)
		return 0;
	g_autofree char *joined = g_strjoinv(",", lists);
	g_auto(GStrv) options = g_strsplit(joined, ",", -1);
	g_autoptr(GString) passed = g_string_new(NULL);
	for (char **option = options; *option; option++)
		TRY(set_option(config, g_strstrip(*option), passed, err));
	if (strstr(passed->str, "allow_other") && strstr(passed->str, "allow_root"))
		return error_set(err, -EINVAL, "allow_other and allow_root exclude each other; give one");
	return set(config, "mount.fuse_options", passed->len ? passed->str : NULL, err);
}

static int set_flags(struct config *config, const struct flags *flags, struct error *err)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		TRY(set_local(config, tier, flags->local[tier], err));
	TRY(set(config, "mount.config", flags->config, err));
	TRY(set(config, "cold.path", flags->cold, err));
	TRY(set(config, "cold.endpoint", flags->endpoint, err));
	TRY(set(config, "cold.region", flags->region, err));
	TRY(set(config, "cold.profile", flags->profile, err));
	TRY(set(config, "cold.sse", flags->sse, err));
	TRY(set(config, "cold.sse_kms_key_id", flags->sse_kms_key_id, err));
	TRY(set(config, "cold.anonymous", flags->anonymous ? "true" : NULL, err));
	TRY(set(config, "cold.requester_pays", flags->requester_pays ? "true" : NULL, err));
	TRY(set(config, "mount.index", flags->index, err));
	TRY(set(config, "mount.local_only", flags->local_only ? "true" : NULL, err));
	TRY(set(config, "mount.discard_unflushed", flags->discard_unflushed ? "true" : NULL, err));
	return set_options(config, flags->options, err);
}

static int configure(const struct command *command, struct config *config, const struct flags *flags)
{
	struct error err;
	if (flags->config && config_load(config, flags->config, &err) < 0)
		return command_fail("%s", err.text);
	if (set_flags(config, flags, &err) < 0)
		return command_misused(command, "%s", err.text);
	g_autofree char *index = config->index_path ? NULL : tier_lock_find_index(config);
	if (set(config, "mount.index", index, &err) < 0 || config_finish(config, &err) < 0)
		return flags->config ? command_fail("%s", err.text)
				     : command_misused(command, "%s", err.text);
	return 0;
}

static int mountpoint_resolve(const char *given, char ret[PATH_MAX])
{
	struct stat st;
	/* statvfs() is never answered from a cache, so it notices a dead mount. */
	struct statvfs fs;
	if (realpath(given, ret) && statvfs(ret, &fs) == 0 && stat(ret, &st) == 0)
		return S_ISDIR(st.st_mode) ? 0 : command_fail("the mount point %s is not a directory", given);
	if (errno == ENOTCONN)
		return command_fail("%s is a mount whose daemon is gone; run 'tierfs umount' on it first",
				    given);
	if (errno == ENOENT)
		return command_fail("the mount point %s does not exist; create it first", given);
	return command_fail("cannot use %s as the mount point: %s", given, g_strerror(errno));
}

int mount_parse(const struct command *command, char **arguments, const GOptionEntry *more,
		struct mount_line *ret)
{
	AUTO(flags_clear) struct flags flags = {0};
	const GOptionArg text = G_OPTION_ARG_FILENAME, texts = G_OPTION_ARG_FILENAME_ARRAY,
			 none = G_OPTION_ARG_NONE;
	const GOptionEntry options[] = {
		{"config", 0, 0, text, &flags.config, "Read settings from an INI file; flags override it",
		 "FILE"},
		{"hot", 0, 0, texts, &flags.local[TIER_HOT], "The fastest tier, and how much of it to use",
		 "DIR[:SIZE]"},
		{"warm", 0, 0, texts, &flags.local[TIER_WARM], "An optional second tier on flash",
		 "DIR[:SIZE]"},
		{"cold", 0, 0, text, &flags.cold, "The data's home: DIR or s3://BUCKET/PREFIX", "WHERE"},
		{"index", 0, 0, text, &flags.index, "Where to keep the index (default: HOT/index)", "DIR"},
		{"endpoint", 0, 0, text, &flags.endpoint, "The S3 server, if it is not AWS", "URL"},
		{"region", 0, 0, text, &flags.region, "The bucket's region", "NAME"},
		{"profile", 0, 0, text, &flags.profile, "The profile in ~/.aws to use", "NAME"},
		{"anonymous", 0, 0, none, &flags.anonymous, "Read a public bucket with no credentials", NULL},
		{"requester-pays", 0, 0, none, &flags.requester_pays,
		 "Accept the charges of a Requester Pays bucket", NULL},
		{"sse", 0, 0, text, &flags.sse, "Encrypt new objects: AES256, aws:kms or aws:kms:dsse",
		 "MODE"},
		{"sse-kms-key-id", 0, 0, text, &flags.sse_kms_key_id, "Encrypt new objects with this KMS key",
		 "KEY"},
		{"local-only", 0, 0, none, &flags.local_only, "Have the kernel forbid all use of the network",
		 NULL},
		{"foreground", 0, command == &command_mount ? 0 : G_OPTION_FLAG_HIDDEN, none,
		 &flags.foreground, "Stay in the foreground, and log to stderr", NULL},
		{"discard-unflushed", 0, 0, none, &flags.discard_unflushed,
		 "Give up unflushed files whose tier is gone", NULL},
		{"options", 'o', 0, texts, &flags.options, "Mount options, separated by commas", "LIST"},
		{0},
	};
	g_autoptr(GArray) all = g_array_new(TRUE, FALSE, sizeof(GOptionEntry));
	for (; more && more->long_name; more++)
		g_array_append_vals(all, more, 1);
	g_array_append_vals(all, options, G_N_ELEMENTS(options) - 1);
	STEP(command_parse(command, arguments, (GOptionEntry *)(void *)all->data, &ret->paths));
	ret->foreground = flags.foreground;
	if (command != &command_mount && !flags.config && !flags.local[TIER_HOT] && !flags.local[TIER_WARM] &&
	    !flags.cold && !flags.index)
		return 0;
	ret->config = config_new();
	return configure(command, ret->config, &flags);
}

void mount_line_clear(struct mount_line *line)
{
	g_strfreev(line->paths);
	config_free(line->config);
}

/* A bucket has no way to say that a prefix does not exist. A slow one is left to the log. */
static void mount_doubt_prefix(const struct config *config, const char *mountpoint)
{
	for (int64_t until_ns = clock_steady_ns() + NS_PER_S; clock_steady_ns() < until_ns; g_usleep(5000)) {
		g_autoptr(json_t) status = NULL;
		if (client_ask(mountpoint, PROTOCOL_STATUS, &status) < 0 || client_number(status, "files") ||
		    client_number(status, "directories") > 1)
			return;
		if (json_is_true(json_object_get(status, "scanning")))
			continue;
		g_autoptr(GDir) root = client_number(status, "unlisted_directories")
					       ? NULL
					       : g_dir_open(mountpoint, 0, NULL);
		if (root && !g_dir_read_name(root))
			command_say("%s has no objects, so the mount is empty; if it should have some, check "
				    "the prefix",
				    config->cold.path);
		return;
	}
}

static int mount_run(char **arguments)
{
	AUTO(mount_line_clear) struct mount_line line = {0};
	STEP(mount_parse(&command_mount, arguments, NULL, &line));
	char mountpoint[PATH_MAX];
	STEP(mountpoint_resolve(line.paths[0], mountpoint));
	struct error err;
	if (config_doubt_patterns(line.config, mountpoint, &err))
		command_say("%s", err.text);
	if (tier_lock_misses_drives(line.config, &err))
		command_say("%s", err.text);
	int r = supervisor_mount(line.config, mountpoint, line.foreground, &err);
	if (r == 0 && !line.foreground && config_place_is_s3(&line.config->cold))
		mount_doubt_prefix(line.config, mountpoint);
	int status = r < 0 ? command_fail("%s", err.text) : 0;
	return r == SUPERVISOR_UNFLUSHED ? EXIT_UNFLUSHED : status;
}

const struct command command_mount = {
	.name = "mount",
	.operands = "MOUNTPOINT",
	.summary = "Mount a cold directory or bucket, with flash in front of it",
	.details = "SIZE is like 200G or 4TiB, or a share of the disk like 90% (the default).\n"
		   "Repeat --hot or --warm for each drive of the tier.\n\n"
		   "Mount options:\n"
		   "  ro, rw            Refuse or allow changes\n"
		   "  no_passthrough    Serve all reads and writes through the daemon\n"
		   "  no_scan           List cold directories only when they are first used\n"
		   "  allow_other, allow_root, [no]suid, [no]dev, [no]exec, noatime\n"
		   "                    As for any FUSE mount\n\n"
		   "In fstab and with 'mount -t tierfs', --hot DIR is the option hot=DIR, and so on.\n\n"
		   "Example:\n"
		   "  tierfs mount --hot /nvme/t:200G --warm /ssd/t:2T --cold /hdd/datasets /data",
	.run = mount_run,
};
