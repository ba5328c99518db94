/* tier_record: what is remembered of a mount's local disks, away from them.
 *
 * An empty hot directory may be a wiped disk or one that has not come up, and the index that could tell is
 * usually on it. So a small file in the state directory has which mount each directory was on, and whether
 * anything was unflushed. Where that cannot be written or read, a mount does without.
 */
#pragma once

#include "base/config.h"

#define TIER_RECORD_NAMES_BYTES 320

struct unflushed {
	bool any;
	bool on_drive[LOCAL_TIERS][TIER_DRIVES_MAX]; /* In the order of the paths. */
	char names[TIER_RECORD_NAMES_BYTES];         /* A few of them, for a message. */
};

/* Notes where the directories are now. The caller frees it. */
struct tier_record *tier_record_new(const struct config *config);
void tier_record_free(struct tier_record *record);

/* Durable. Once `stopped`, a record that has nothing to say is removed. */
int tier_record_save(struct tier_record *record, const struct unflushed *unflushed, bool stopped,
		     struct error *err);

/* Whether a mount with its index there has left a record. */
bool tier_record_exists(const char *index_path);

/* Refuses to start afresh in one of the mount's directories, if its disk is away. */
int tier_record_check_disk(const struct config *config, const char *path, struct error *err);

/* Refuses to start afresh if a drive took the index and unflushed changes with it. */
int tier_record_check(const struct config *config, struct error *err);

/* Refuses a wiped tier that held unflushed files, for a caller that cannot ask the index. */
int tier_record_check_tiers(const struct config *config, struct error *err);

/* Refuses the directory `path` for belonging to the cold tier `owner`, and says what is at stake. */
int tier_record_refuse_cold(const struct config *config, const char *role, const char *path,
			    const char *owner, struct error *err);
