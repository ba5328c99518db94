#include "config_keys.h"

#include <glib.h>
#include <limits.h>
#include <string.h>

#define NAME_BYTES_MAX 64
#define KEY(in, called, of_type, field) \
	.section = (in), .name = (called), .type = CONFIG_##of_type, .offset = offsetof(struct config, field)
#define RULE_KEY(called, of_type, field) \
	.section = CONFIG_RULE, .name = (called), .type = CONFIG_##of_type, \
	.offset = offsetof(struct config_rule, field), .live = true
#define RULE_SETTING(called, of_type, field, setting) \
	RULE_KEY(called, of_type, settings.field), .gives = RULE_BIT(RULE_##setting)

static const char *const compressions[] = {"off", "auto", NULL};
static const char *const pins[] = {"off", "hot", "warm", NULL};
static const char *const consistencies[] = {"local", "shared", NULL};
static const char *const addressings[] = {"auto", "path", "virtual", NULL};
static const char *const encryptions[] = {"aes256", "aws:kms", "aws:kms:dsse", NULL};
static const char *const metadata_uses[] = {"off", "on", "auto", NULL};

const struct config_key config_keys[] = {
	{KEY("mount", "index", PATH, index_path)},
	{KEY("mount", "log", PATH, log_path)},
	{KEY("mount", "memory", SIZE, memory_bytes), .min = 64 << 20},
	{KEY("mount", "writeback_delay", DURATION, writeback_delay_ns), .initial = "3s", .live = true},
	{KEY("mount", "snapshot_after", DURATION, snapshot_after_ns), .initial = "5m"},
	{KEY("mount", "backup_interval", DURATION, backup_interval_ns), .initial = "15m"},
	{KEY("mount", "scrub_interval", DURATION, scrub_interval_ns), .initial = "7d"},
	{KEY("mount", "scrub_rate", SIZE, scrub_rate_bytes), .initial = "16MiB", .min = 64 << 10},
	{KEY("mount", "held_after", DURATION, held_after_ns), .initial = "10m"},
	{KEY("mount", "stall_timeout", DURATION, stall_ns), .initial = "10s", .min = 200000000},
	{KEY("mount", "refresh", DURATION, refresh_ns), .initial = "auto", .unset = "auto",
	 .unbounded = "never", .min = 1000000000, .live = true},
	{KEY("mount", "local_only", BOOL, local_only)},
	{KEY("mount", "read_only", BOOL, read_only)},
	{KEY("mount", "passthrough", BOOL, passthrough), .initial = "true"},
	{KEY("mount", "io_uring", BOOL, io_uring), .initial = "true"},
	{KEY("mount", "scan", BOOL, scan), .initial = "true"},
	{KEY("mount", "prefetch", BOOL, prefetch), .initial = "true", .live = true},
	{KEY("mount", "config", PATH, config_path), .not_in_file = true},
	{KEY("mount", "fuse_options", TEXT, fuse_options), .not_in_file = true},
	{KEY("mount", "discard_unflushed", BOOL, discard_unflushed), .not_in_file = true},

	{KEY("hot", "path", FIRST_DRIVE, local[TIER_HOT])},
	{KEY("hot", CONFIG_NEXT_PATH, NEXT_DRIVE, local[TIER_HOT]), .not_in_file = true},
	{KEY("hot", "capacity", CAPACITIES, local[TIER_HOT]), .initial = "90%", .min = 4096, .live = true},
	{KEY("warm", "path", FIRST_DRIVE, local[TIER_WARM])},
	{KEY("warm", CONFIG_NEXT_PATH, NEXT_DRIVE, local[TIER_WARM]), .not_in_file = true},
	{KEY("warm", "capacity", CAPACITIES, local[TIER_WARM]), .initial = "90%", .min = 4096, .live = true},
	{KEY("warm", "compress", ENUM, compress), .initial = "off", .choices = compressions, .live = true},

	{KEY("shared", "path", LOCATION, shared.place.path)},
	{KEY("shared", "capacity", SIZE, shared.capacity_bytes), .min = 16 << 20},
	{KEY("shared", "timeout", DURATION, shared.timeout_ns), .initial = "1s", .min = 10000000},
	{KEY("shared", "connections", NUMBER, shared.place.connections), .initial = "32", .min = 1,
	 .max = 1024},
	{KEY("shared", "endpoint", URL, shared.place.endpoint), .s3_only = true},
	{KEY("shared", "region", TEXT, shared.place.region), .s3_only = true},
	{KEY("shared", "profile", TEXT, shared.place.profile), .s3_only = true},
	{KEY("shared", "ca_file", PATH, shared.place.ca_file), .s3_only = true},
	{KEY("shared", "addressing", CHOICE, shared.place.addressing), .choices = addressings,
	 .s3_only = true},
	{KEY("shared", "instance_metadata", ENUM, shared.place.instance_metadata), .initial = "auto",
	 .choices = metadata_uses, .s3_only = true},
	{KEY("shared", "sse", CHOICE, shared.place.sse), .choices = encryptions, .s3_only = true},
	{KEY("shared", "sse_kms_key_id", TEXT, shared.place.sse_kms_key_id), .s3_only = true},

	{KEY("cold", "path", LOCATION, cold.path)},
	{KEY("cold", "outage", DURATION, cold.outage_ns), .initial = "2m"},
	{KEY("cold", "connections", NUMBER, cold.connections), .max = 1024},
	{KEY("cold", "endpoint", URL, cold.endpoint), .s3_only = true},
	{KEY("cold", "region", TEXT, cold.region), .s3_only = true},
	{KEY("cold", "profile", TEXT, cold.profile), .s3_only = true},
	{KEY("cold", "ca_file", PATH, cold.ca_file), .s3_only = true},
	{KEY("cold", "addressing", CHOICE, cold.addressing), .choices = addressings, .s3_only = true},
	{KEY("cold", "storage_class", TEXT, cold.storage_class), .s3_only = true},
	{KEY("cold", "anonymous", BOOL, cold.anonymous), .s3_only = true},
	{KEY("cold", "instance_metadata", ENUM, cold.instance_metadata), .initial = "auto",
	 .choices = metadata_uses, .s3_only = true},
	{KEY("cold", "sse", CHOICE, cold.sse), .choices = encryptions, .s3_only = true},
	{KEY("cold", "sse_kms_key_id", TEXT, cold.sse_kms_key_id), .s3_only = true},
	{KEY("cold", "requester_pays", BOOL, cold.requester_pays), .s3_only = true},
	{KEY("cold", "uid", NUMBER, cold.uid), .max = UINT32_MAX - 1, .s3_only = true},
	{KEY("cold", "gid", NUMBER, cold.gid), .max = UINT32_MAX - 1, .s3_only = true},
	{KEY("cold", "file_mode", MODE, cold.file_mode), .initial = "0644", .s3_only = true},
	{KEY("cold", "directory_mode", MODE, cold.directory_mode), .initial = "0755", .s3_only = true},
	{KEY("cold", "get_price", PRICE, cold.prices.get), .initial = "0.0004", .s3_only = true},
	{KEY("cold", "put_price", PRICE, cold.prices.put), .initial = "0.005", .s3_only = true},
	{KEY("cold", "egress_price", PRICE, cold.prices.egress), .s3_only = true},

	{KEY("limits", "high_watermark", PERCENT, high_watermark_percent), .initial = "100%", .live = true},
	{KEY("limits", "low_watermark", PERCENT, low_watermark_percent), .live = true},
	{KEY("limits", "migration_bandwidth", RATE, migration_bytes_per_s), .initial = "unlimited",
	 .unbounded = "unlimited", .min = 1 << 20, .live = true},
	{KEY("limits", "daily_egress", SIZE, daily_egress_bytes), .initial = "unlimited",
	 .unbounded = "unlimited", .live = true},
	{KEY("limits", "refresh_rate", NUMBER, refresh_requests_per_s), .initial = "10", .min = 1,
	 .max = 100000, .live = true},
	{KEY("limits", "user_hold", AMOUNT, user_hold), .initial = "25%", .live = true},
	{KEY("limits", "all_users_hold", AMOUNT, all_users_hold), .initial = "50%", .live = true},
	{KEY("limits", "user_hold_for", DURATION, user_hold_ns), .initial = "7d", .min = 1000000000,
	 .live = true},

	{KEY("metrics", "listen", ADDRESS, metrics.listen)},
	{KEY("metrics", "token_file", PATH, metrics.token_file)},
	{KEY("metrics", "textfile", PATH, metrics.textfile)},
	{KEY("metrics", "textfile_names", BOOL, metrics.textfile_names)},
	{KEY("metrics", "interval", DURATION, metrics.interval_ns), .initial = "15s", .min = 100000000},
	{KEY("metrics", "dataset_depth", NUMBER, metrics.dataset_depth), .initial = "1", .min = 1, .max = 8},

	{RULE_KEY("match", GLOB, match)},
	{RULE_KEY("min_size", SIZE, min_size_bytes)},
	{RULE_KEY("max_size", SIZE, max_size_bytes), .unbounded = "unlimited"},
	{RULE_KEY("min_age", DURATION, min_age_ns)},
	{RULE_KEY("max_age", DURATION, max_age_ns), .unbounded = "unlimited"},
	{RULE_SETTING("priority", SIGNED, priority, PRIORITY), .max = 100},
	{RULE_SETTING("pin", ENUM, pin, PIN), .choices = pins},
	{RULE_SETTING("never", TIERS, never, NEVER)},
	{RULE_SETTING("hot_quota", AMOUNT, quota[TIER_HOT], HOT_QUOTA), .min = 4096},
	{RULE_SETTING("warm_quota", AMOUNT, quota[TIER_WARM], WARM_QUOTA), .min = 4096},
	{RULE_SETTING("demote_after", DURATION, demote_after_ns, DEMOTE_AFTER), .unbounded = "never"},
	{RULE_SETTING("writeback_delay", DURATION, writeback_delay_ns, WRITEBACK_DELAY),
	 .unbounded = "never"},
	{RULE_SETTING("compress", ENUM, compress, COMPRESS), .choices = compressions},
	{RULE_SETTING("prefetch", BOOL, prefetch, PREFETCH)},
	{RULE_SETTING("storage_class", WORD, storage_class, STORAGE_CLASS),
	 .max = sizeof(((struct rule_settings *)0)->storage_class)},
	{RULE_SETTING("refresh", DURATION, refresh_ns, REFRESH), .unset = "auto", .unbounded = "never",
	 .min = 1000000000},
	{RULE_SETTING("consistency", ENUM, consistency, CONSISTENCY), .choices = consistencies},
	{0},
};

/* How many letters must be added, dropped or changed to turn `typed` into `known`. */
static unsigned edit_distance(const char *typed, const char *known)
{
	size_t length = strnlen(known, NAME_BYTES_MAX);
	unsigned row[NAME_BYTES_MAX + 1];
	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (size_t i = 0; typed[i] && i < NAME_BYTES_MAX; i++) {
		unsigned diagonal = row[0]++;
		for (size_t j = 1; j <= length; j++) {
			unsigned changed = diagonal + (g_ascii_tolower(typed[i]) != known[j - 1]);
			diagonal = row[j];
			row[j] = MIN(changed, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

int config_section_check(const char *section, struct error *err)
{
	const char *nearest = config_keys[0].section;
	for (const struct config_key *key = config_keys; key->name; key++)
		if (edit_distance(section, key->section) < edit_distance(section, nearest))
			nearest = key->section;
	if (!g_ascii_strcasecmp(section, nearest))
		return 0;
	return error_set(err, -EINVAL, "unknown section [%.64s]; the nearest is [%s]", section, nearest);
}

const struct config_key *config_key_find(const char *section, const char *name, struct error *err)
{
	if (config_section_check(section, err) < 0)
		return NULL;
	g_autofree char *plain = g_strdelimit(g_ascii_strdown(name, -1), "- ", '_');
	const struct config_key *nearest = config_keys;
	unsigned nearest_cost = UINT_MAX;
	for (const struct config_key *key = config_keys; key->name; key++) {
		bool here = !g_ascii_strcasecmp(section, key->section);
		unsigned distance = edit_distance(plain, key->name);
		if (here && !distance)
			return key;
		/* A key of another section is worth suggesting only if it is all but the same word. */
		if (key->not_in_file || (!here && distance > 1))
			continue;
		unsigned cost = 2 * distance + !here;
		if (cost < nearest_cost) {
			nearest = key;
			nearest_cost = cost;
		}
	}
	error_set(err, -EINVAL, "unknown key '%.64s' in [%s]; the nearest is '%s' in [%s]", name, section,
		  nearest->name, nearest->section);
	return NULL;
}

const struct config_key *config_key_named(const char *name, char **ret_rule, struct error *err)
{
	const char *dot = strrchr(name, '.');
	if (!dot) {
		error_set(err, -EINVAL, "'%.64s' is not a setting; name one as section.key", name);
		return NULL;
	}
	g_autofree char *section = g_strndup(name, dot - name);
	const char *rule = config_rule_name(section);
	if (rule)
		*ret_rule = g_strdup(rule);
	return config_key_find(rule ? CONFIG_RULE : section, dot + 1, err);
}

char *config_key_name(const struct config_key *key, const char *rule)
{
	return rule ? g_strjoin(".", key->section, rule, key->name, NULL)
		    : g_strjoin(".", key->section, key->name, NULL);
}
