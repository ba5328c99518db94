/* writeback: the thread that works through the queue, and waiting for it. */
#pragma once

#include "base/json.h"
#include "mover/tiers.h"

struct writeback *writeback_new(struct tiers *tiers);
void writeback_start(struct tiers *tiers);
void writeback_stop(struct tiers *tiers);
void writeback_free(struct writeback *writeback);

/* Hurries all that is queued, and waits until one more file is flushed. -ENOENT if nothing is waiting to be,
 * and the latest failure if uploads have only been failing for too long. */
int writeback_await_upload(struct tiers *tiers, struct error *err);

struct progress {
	uint64_t files, bytes, total_files, total_bytes;
	uint64_t added, changed, removed, scratch_files;
	struct error note; /* What it is waiting for, or "". */
	/* Called now and then, on the caller's thread. False cancels. */
	bool (*report)(struct progress *progress);
	/* For those that have findings (findings.h). */
	void (*found)(struct progress *progress, const json_t *finding);
};

/* The `report` of work that nobody watches. */
static inline bool progress_unwatched(struct progress *progress)
{
	return true;
}

/* The delays have changed. */
void writeback_reconsider(struct tiers *tiers);

/* Returns once the cold tier has everything written under `key` before the call (I4), other than scratch
 * files (delay.h), which it adds to progress->scratch_files. */
int writeback_flush(struct tiers *tiers, const char *key, struct progress *progress, struct error *err);

/* Adds its fields to a status object; paths only with `names`. */
void writeback_describe(struct tiers *tiers, json_t *status, bool names);
void writeback_note_conflict(struct tiers *tiers, const char *key);

/* Only one thread at a time changes or examines a cold key. */
bool writeback_claim(struct tiers *tiers, const char *key);
void writeback_unclaim(struct tiers *tiers, const char *key);
bool writeback_is_claimed(struct tiers *tiers, const char *key);
