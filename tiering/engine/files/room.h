/* room: how much each drive can still take.
 *
 * Room is reserved before a copy is written, and released once the index counts the copy. Passthrough writes
 * are seen only afterwards, so headroom is kept ahead of them.
 */
#pragma once

#include "engine/core/drive.h"

/* How much of a drive's capacity a copy may use. */
enum room_user {
	ROOM_FOR_READER,
	ROOM_FOR_COMMAND,
	ROOM_FOR_WRITER,
};

struct room *room_new(void);

/* The tier's drives that take new copies, in the order in which to try them. Over a few calls, each comes
 * first in proportion to its capacity, which spreads the copies. */
struct drive_order {
	unsigned count;
	struct drive *drives[TIER_DRIVES_MAX];
};
struct drive_order room_order(struct engine *engine, enum tier tier);

/* Whether the drive is there, and well. */
bool room_is_usable(const struct drive *drive);
/* And whether it is not drained either. */
bool room_takes_copies(const struct drive *drive);

/* Free bytes for copies that readers bring. Negative when the drive is over its capacity. */
int64_t room_free_bytes(const struct drive *drive);
/* Free bytes, headroom included. */
int64_t room_spare_bytes(const struct drive *drive);
/* What the disk itself can still take; others may fill it too. 0 if the drive is failing. */
int64_t room_disk_bytes(const struct drive *drive);
/* Whether both are usable, and on one filesystem. */
bool room_shares_disk(const struct drive *one, const struct drive *other);

/* Reserves only if there is free room. Never blocks. */
bool room_try(struct drive *drive, uint64_t bytes, enum room_user user);
/* Reserves whether or not there is room. */
void room_overdraw(struct drive *drive, uint64_t bytes);
/* The same, and returns how many bytes have to be evicted for it. */
int64_t room_reserve(struct drive *drive, uint64_t bytes, enum room_user user);
/* For a reservation of `bytes` that found no victim: the moves under way may yet leave it room, as
 * they free more than they take, and count twice for a moment. */
bool room_await(struct drive *drive, uint64_t bytes, enum room_user user);
void room_release(struct drive *drive, uint64_t bytes);
/* On all drives, copies that are about to be removed included. */
uint64_t room_reserved_bytes(struct engine *engine);

void room_set_watermarks(struct engine *engine, const struct config *config);
/* Readers fill a drive to the low one. Above the high one, it is emptied to the low one. */
uint64_t room_low_bytes(const struct drive *drive);
uint64_t room_high_bytes(const struct drive *drive);
uint64_t room_headroom_bytes(const struct drive *drive);

/* The sums over a tier's drives that are not drained. A filesystem's free space counts once. */
int64_t room_tier_free_bytes(struct engine *engine, enum tier tier);
int64_t room_tier_disk_bytes(struct engine *engine, enum tier tier);
uint64_t room_tier_high_bytes(struct engine *engine, enum tier tier);
uint64_t room_tier_headroom_bytes(struct engine *engine, enum tier tier);
/* The largest capacity among them, and so the size of the largest whole copy. */
uint64_t room_tier_largest_bytes(struct engine *engine, enum tier tier);

/* Keeps readers' copies out of the headroom for a while. */
void room_note_writing(struct engine *engine);
/* Whether a writer has just been seen. */
bool room_is_writing(struct engine *engine);

/* The index's disk counts as fuller by what its ballast lacks (mount/ballast.h). */
void room_set_ballast_missing(struct engine *engine, uint64_t bytes);
uint64_t room_ballast_missing_bytes(struct engine *engine);

static inline enum tier room_other_tier(enum tier tier)
{
	return tier == TIER_HOT ? TIER_WARM : TIER_HOT;
}
