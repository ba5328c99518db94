/* room: how much hot and warm can still take.
 *
 * Room is reserved before a copy is written, and released once the index counts the copy. Passthrough writes
 * are seen only afterwards, so headroom is kept ahead of them.
 */
#pragma once

#include "engine/core/engine.h"

/* How much of a tier's capacity a copy may use. */
enum room_user {
	ROOM_FOR_READER,
	ROOM_FOR_COMMAND,
	ROOM_FOR_WRITER,
};

struct room *room_new(void);

/* Free bytes for copies that readers bring. Negative when the tier is over its capacity. */
int64_t room_free_bytes(struct engine *engine, enum tier tier);

/* Reserves only if there is free room. Never blocks. */
bool room_try(struct engine *engine, enum tier tier, uint64_t bytes);
/* Reserves whether or not there is room. */
void room_overdraw(struct engine *engine, enum tier tier, uint64_t bytes);
void room_release(struct engine *engine, enum tier tier, uint64_t bytes);
/* On both tiers, copies that are about to be removed included. */
uint64_t room_reserved_bytes(struct engine *engine);

void room_set_watermarks(struct engine *engine, const struct config *config);

/* Readers fill a tier to the low one. Above the high one, it is emptied to the low one. */
uint64_t room_low_bytes(struct engine *engine, enum tier tier);

uint64_t room_high_bytes(struct engine *engine, enum tier tier);

/* Free bytes, headroom included. */
int64_t room_spare_bytes(struct engine *engine, enum tier tier);

/* What the disk itself can still take; others may fill it too. 0 if the tier is absent or failing. */
int64_t room_disk_bytes(struct engine *engine, enum tier tier);

/* Whether hot and warm are on one filesystem. */
bool room_shares_disk(struct engine *engine);

uint64_t room_headroom_bytes(struct engine *engine, enum tier tier);

/* Keeps readers' copies out of the headroom for a while. */
void room_note_writing(struct engine *engine);

/* Whether a writer has just been seen. */
bool room_is_writing(struct engine *engine);

/* Whether the tier is there, and well. */
bool room_is_usable(struct engine *engine, enum tier tier);
/* Reserves whether or not there is room, and returns how many bytes have to be evicted for it. */
int64_t room_reserve(struct engine *engine, enum tier tier, uint64_t bytes, enum room_user user);
/* For a reservation of `bytes` that found no victim: the moves under way may yet leave it room, as
 * they free more than they take, and count twice for a moment. */
bool room_await(struct engine *engine, enum tier tier, uint64_t bytes, enum room_user user);

/* The index's disk counts as fuller by what its ballast lacks (mount/ballast.h). */
void room_set_ballast_missing(struct engine *engine, uint64_t bytes);
uint64_t room_ballast_missing_bytes(struct engine *engine);

static inline enum tier room_other_tier(enum tier tier)
{
	return tier == TIER_HOT ? TIER_WARM : TIER_HOT;
}
