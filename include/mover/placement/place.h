/* place: who gets room on hot and warm, and who leaves to make it.
 *
 * Room is reserved before a copy is written, and released once the index counts the copy.
 */
#pragma once

#include "mover/jobs.h"
#include "mover/reading/files.h"
#include "policy/rules.h"

struct place *place_new(void);
void place_free(struct place *place);

/* What a newcomer needs, and what entitles it. */
struct need {
	uint64_t bytes;
	double next_read_s;        /* It displaces only residents that are clearly colder... */
	bool forced;               /* ...unless it was asked for, or is being written: then the coldest go. */
	bool uses_headroom;        /* It may use the room kept for writers. */
	bool for_write;            /* A writer waits for it, so it does too, and does not yield to readers. */
	bool hurried;              /* Victims are dropped, as there is no time to move them to warm. */
	uint64_t spare_from_stamp; /* Unless 0, copies stamped since are never victims. */
	uint64_t ino;              /* Unless 0, the file, whose rules and pin then apply (standing.h). */
	bool unpaced;              /* It moves out of a writer's way, so it neither yields nor is limited. */
};

/* Free bytes for copies that readers bring. Negative when the tier is over its capacity. */
int64_t place_room_bytes(struct tiers *tiers, enum tier tier);
/* Reserves only if there is free room. Never blocks. */
bool place_try(struct tiers *tiers, enum tier tier, uint64_t bytes);
/* The same, if the file's rules and quota allow it there. */
bool place_try_for(struct tiers *tiers, enum tier tier, uint64_t ino, uint64_t bytes);
/* Reserves, displacing residents if need be, or returns false. For the move pool. */
bool place_reserve(struct tiers *tiers, enum tier tier, const struct need *need);
/* Reserves whether or not there is room. */
void place_overdraw(struct tiers *tiers, enum tier tier, uint64_t bytes);
void place_release(struct tiers *tiers, enum tier tier, uint64_t bytes);
/* On both tiers, copies that are about to be removed included. */
uint64_t place_reserved_bytes(struct tiers *tiers);

void place_set_watermarks(struct tiers *tiers, const struct config *config);
/* Readers fill a tier to the low one. Above the high one, it is emptied to the low one. */
uint64_t place_low_bytes(struct tiers *tiers, enum tier tier);
uint64_t place_high_bytes(struct tiers *tiers, enum tier tier);
/* Evicts `bytes` of the files that count against a rule's quota. */
void place_trim_quota(struct tiers *tiers, enum tier tier, int rule, uint64_t bytes);

/* Call when a file on warm was read and closed: moves it up in the background, if it deserves that. */
void place_consider_rise(struct file *file);

/* ---- Room for writers. Passthrough writes are seen only afterwards, so headroom is kept ahead of them. */

/* Free bytes, headroom included. */
int64_t place_spare_bytes(struct tiers *tiers, enum tier tier);
/* What the disk itself can still take; others may fill it too. 0 if the tier is absent or failing. */
int64_t place_disk_bytes(struct tiers *tiers, enum tier tier);
uint64_t place_headroom_bytes(struct tiers *tiers, enum tier tier);
/* Keeps readers' copies out of the headroom for a while. */
void place_note_writing(struct tiers *tiers);
/* Whether a writer has just been seen. */
bool place_is_writing(struct tiers *tiers);

/* Returns the tier for a new file, or PARKED until eviction or write-back has freed headroom. */
int headroom_choose_tier(struct tiers *tiers, struct waiter *waiter);
/* That choice, or the other tier if the file's rules ask for it. */
enum tier headroom_follow_rules(struct tiers *tiers, enum tier tier, const struct ruling *ruling);
/* Call when making a file on that tier failed with `result`. Returns PARKED if another may do. */
int headroom_choose_again(struct tiers *tiers, enum tier tier, int result, struct waiter *waiter);
/* Evicts in the background, if the tier has less than `bytes` spare or is above its high watermark. */
void headroom_keep(struct tiers *tiers, enum tier tier, uint64_t bytes);
