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

const char *tier_name(enum tier tier);
/* Returns the tier, or -EINVAL. */
int tier_from_name(const char *name);

struct config_local {
	char *path;             /* Absolute. NULL for an absent warm tier. */
	struct amount capacity; /* 90% */
};

struct config_cold {
	char *path;           /* An absolute directory, or s3://BUCKET/PREFIX. */
	int64_t outage_ns;    /* outage = 2m: how long a read waits for an unreachable cold tier. */
	uint32_t connections; /* Requests at once. 0, the default, leaves it to the store. */
	/* The rest are for S3. */
	char *endpoint;
	char *region;
	char *profile;
	char *ca_file;
	char *addressing; /* auto (or NULL), path or virtual */
	char *storage_class;
	bool anonymous;
	bool instance_metadata;
	uint32_t uid, gid;                  /* Shown for objects known only from a listing. Whoever mounts. */
	uint32_t file_mode, directory_mode; /* 0644, 0755 */
};

struct config {
	struct config_local local[LOCAL_TIERS]; /* [hot], [warm] */
	struct config_cold cold;                /* [cold] */
	/* [mount] */
	char *index_path;           /* index = HOT/index */
	char *log_path;             /* log = INDEX/tierfs.log, unless in the foreground */
	char *fuse_options;         /* What -o held besides our own options, comma-separated. */
	uint64_t memory_bytes;      /* memory = 512MiB; at least 64MiB */
	int64_t writeback_delay_ns; /* writeback_delay = 3s */
	int64_t snapshot_after_ns;  /* snapshot_after = 5m: uploads of files that stay open for writing */
	bool local_only;
	bool read_only;         /* -o ro */
	bool passthrough;       /* true; -o no_passthrough */
	bool io_uring;          /* true; -o no_io_uring */
	bool scan;              /* true; -o no_scan: list directories only on first use */
	bool discard_unflushed; /* --discard-unflushed: give up files whose tier is gone. Not a file key. */

	struct config_assignments *assignments;
};

struct config *config_new(void);
void config_free(struct config *config);

/* `name` is section.key. Relative paths are taken from the working directory. */
int config_set(struct config *config, const char *name, const char *value, struct error *err);
/* Relative paths are taken from the file's directory. Call it before any other thread uses inih. */
int config_load(struct config *config, const char *path, struct error *err);
/* Fills in derived defaults, and refuses settings that are missing or contradict each other. */
int config_finish(struct config *config, struct error *err);

/* Every assignment, as section.key=value, in order. The caller frees it with g_strfreev(). */
char **config_export(const struct config *config);
/* Applies what config_export() gave, and finishes. */
int config_import(struct config *config, char *const *assignments, struct error *err);

bool config_cold_is_s3(const struct config *config);
