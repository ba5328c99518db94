/* config: every setting of a mount, from the INI file, the flags and -o.
 *
 * All three become assignments, `section.key=value`, and the assignments are what the supervisor hands to
 * each worker. So a restarted worker, even a newer binary, sees the settings that the mount began with.
 *
 * Ownership  The config owns its strings. Unset ones are NULL. It is read-only once finished.
 */
#pragma once

#include "base/error.h"
#include "base/units.h"

#include <stdbool.h>
#include <stdint.h>

enum tier {
	TIER_HOT,
	TIER_WARM,
	TIER_COLD,
	TIER_COUNT,
};
#define LOCAL_TIERS TIER_COLD

/* A drive is one of a local tier's directories. The index gives each a number, which also tells its tier. */
#define TIER_DRIVES_MAX 16
#define DRIVES_MAX (LOCAL_TIERS * TIER_DRIVES_MAX)

static inline enum tier drive_number_tier(unsigned number)
{
	return number % LOCAL_TIERS;
}

const char *tier_name(enum tier tier);
/* Returns the tier, or -EINVAL. */
int tier_from_name(const char *name);

struct config_local {
	char *paths[TIER_DRIVES_MAX]; /* Absolute. */
	unsigned drives;              /* 0 for an absent warm tier. */
	/* 90%. One for each path; or one in all, which as a size is the whole tier's. */
	struct amount capacities[TIER_DRIVES_MAX];
	unsigned capacity_count;
};

enum metadata_use {
	METADATA_OFF,
	METADATA_ON,
	METADATA_AUTO, /* Only if the endpoint is AWS's own. */
};

/* Where a store is, and how to reach it. */
struct config_cold {
	char *path;           /* An absolute directory, or s3://BUCKET/PREFIX. */
	int64_t outage_ns;    /* outage = 2m: how long a read waits for an unreachable cold tier. */
	uint32_t connections; /* Requests at once. By the machine, unless given. */
	/* The rest are for S3. */
	char *endpoint;
	char *region;
	char *profile;
	char *ca_file;
	char *addressing; /* auto (or NULL), path or virtual */
	char *storage_class;
	char *sse; /* NULL, aes256, aws:kms or aws:kms:dsse */
	char *sse_kms_key_id;
	bool anonymous;
	bool requester_pays;
	uint32_t instance_metadata;         /* enum metadata_use */
	uint32_t uid, gid;                  /* Shown for objects known only from a listing. Whoever mounts. */
	uint32_t file_mode, directory_mode; /* 0644, 0755 */
	struct prices prices;
};

struct config_metrics {
	char *listen, *token_file, *textfile;
	bool textfile_names;
	int64_t interval_ns;    /* interval = 15s */
	uint32_t dataset_depth; /* 1 */
};

struct config_shared {
	struct config_cold place; /* With no path, there is no shared tier. */
	uint64_t capacity_bytes;
	int64_t timeout_ns; /* timeout = 1s: a read that takes longer there goes to the cold tier. */
};

/* A duration given as `never`. */
#define CONFIG_NEVER_NS INT64_MAX
#define CONFIG_RULES_MAX 256

enum compress {
	COMPRESS_OFF,
	COMPRESS_AUTO, /* If a sample shows that it is worth it. */
};

enum pin {
	PIN_NONE,
	PIN_HOT,
	PIN_WARM,
};

enum consistency {
	CONSISTENCY_LOCAL,
	CONSISTENCY_SHARED,
};

enum rule_setting {
	RULE_PRIORITY,
	RULE_PIN,
	RULE_NEVER,
	RULE_HOT_QUOTA,
	RULE_WARM_QUOTA,
	RULE_DEMOTE_AFTER,
	RULE_WRITEBACK_DELAY,
	RULE_COMPRESS,
	RULE_PREFETCH,
	RULE_STORAGE_CLASS,
	RULE_REFRESH,
	RULE_CONSISTENCY,
	RULE_SETTINGS,
};
#define RULE_BIT(setting) (1U << (setting))

struct rule_settings {
	int32_t priority;
	uint32_t pin;   /* enum pin */
	uint32_t never; /* A bit for each tier that it may not enter. */
	struct amount
		quota[LOCAL_TIERS]; /* For all of the rule's files. A share is of the tier's capacity. */
	int64_t demote_after_ns, writeback_delay_ns;
	uint32_t compress; /* enum compress */
	bool prefetch;
	char storage_class[32]; /* "" leaves it to cold.storage_class. */
	int64_t refresh_ns;
	uint32_t consistency; /* enum consistency */
};

/* [rule NAME]. policy/rules.h matches them. */
struct config_rule {
	char *name;
	char *origin; /* Where it is first mentioned. */
	char *match;
	uint64_t min_size_bytes, max_size_bytes;
	int64_t min_age_ns, max_age_ns;
	uint32_t given; /* The RULE_BITs of the settings that it gives. */
	struct rule_settings settings;
};

/* For `tierfs recover --node`: use no backup. */
#define REBUILD_NO_NODE "none"

struct config {
	struct config_local local[LOCAL_TIERS]; /* [hot], [warm] */
	struct config_cold cold;                /* [cold] */
	struct config_metrics metrics;          /* [metrics] */
	struct config_shared shared;            /* [shared] */
	/* [mount] */
	char *index_path;           /* index = HOT/index */
	char *log_path;             /* log = INDEX/tierfs.log, unless in the foreground */
	char *config_path;          /* --config, for reloading */
	char *fuse_options;         /* What -o held besides our own options, comma-separated. */
	uint64_t memory_bytes;      /* memory, by the machine; at least 64MiB */
	int64_t writeback_delay_ns; /* writeback_delay = 3s */
	int64_t snapshot_after_ns;  /* snapshot_after = 5m: uploads of files that stay open for writing */
	int64_t backup_interval_ns; /* backup_interval = 15m; 0 for no backups but those asked for */
	int64_t scrub_interval_ns;  /* scrub_interval = 7d; 0 for no background scrub */
	uint64_t scrub_rate_bytes;  /* scrub_rate = 16MiB, each second */
	int64_t held_after_ns;      /* held_after = 10m: a file open for this long counts as being read */
	int64_t stall_ns;           /* stall_timeout = 10s: a disk that takes longer to answer has stalled */
	int64_t refresh_ns;         /* refresh = auto, which is 0: how often outside changes are looked for */
	bool local_only;
	bool read_only;         /* -o ro */
	bool passthrough;       /* true; -o no_passthrough */
	bool io_uring;          /* Accepted, and has no effect. */
	bool scan;              /* true; -o no_scan: list directories only on first use */
	bool discard_unflushed; /* --discard-unflushed: give up files whose tier is gone. Not a file key. */
	bool prefetch;          /* true */

	uint32_t compress; /* [warm] compress: enum compress */
	/* [limits]. UINT64_MAX is no limit. */
	uint64_t daily_egress_bytes, migration_bytes_per_s;
	uint32_t refresh_requests_per_s; /* refresh_rate = 10 */
	/* What users' pins and requests may hold of each local tier, and for how long. */
	struct amount user_hold, all_users_hold;              /* 25%, 50% */
	int64_t user_hold_ns;                                 /* user_hold_for = 7d */
	double high_watermark_percent, low_watermark_percent; /* The low one is 0 unless given. */

	struct config_rule *rules[CONFIG_RULES_MAX];
	unsigned rule_count;
	/* These two are no keys, but say who opens the tiers. */
	bool recovering; /* `tierfs recover`. */
	bool relocating; /* `tierfs relocate`: the tiers may belong to another cold tier. Not a key. */

	struct config_assignments *assignments;
};

struct config *config_new(void);
struct config *config_copy(const struct config *config);
/* Accepts NULL. */
void config_free(struct config *config);
static inline void config_free_scoped(struct config *const *config)
{
	config_free(*config);
}
#define AUTO_CONFIG __attribute__((cleanup(config_free_scoped)))

/* `name` is section.key or rule.NAME.key. Relative paths are taken from the working directory. */
int config_set(struct config *config, const char *name, const char *value, struct error *err);
/* Gives the tier one more drive, or with `first`, this one in place of all that it had. */
int config_add_drive(struct config *config, enum tier tier, const char *path, bool first, struct error *err);
/* Fills in derived defaults, and refuses settings that are missing or contradict each other. */
int config_finish(struct config *config, struct error *err);

/* Every assignment, as section.key=value, in order; one from a file comes after a line @FILE:LINE. The caller
 * frees it with g_strfreev(). */
char **config_export(const struct config *config);
/* Applies what config_export() gave, and finishes. */
int config_import(struct config *config, char *const *assignments, struct error *err);

bool config_place_is_s3(const struct config_cold *place);
static inline bool config_cold_is_s3(const struct config *config)
{
	return config_place_is_s3(&config->cold);
}
