/* place: who gets room on hot and warm, and who leaves to make it. */
#pragma once

#include "engine/files/file.h"
#include "need.h"

struct backoffs *backoffs_new(void);

/* These three return the drive on which they have reserved, for room_release(); or NULL. */

/* Only if there is free room, and the file's rules and quota allow it there. Never blocks. */
struct drive *place_try_for(struct engine *engine, enum tier tier, const struct need *need);
/* Displacing residents, if no drive of the tier has free room. For the move pool. */
struct drive *place_reserve(struct engine *engine, enum tier tier, const struct need *need);
/* The same on the first of these tiers that will do. A writer cannot do without its file, so for that the
 * capacity gives way. */
struct drive *place_reserve_any(struct engine *engine, enum tier first, enum tier last,
				const struct need *need);

/* Drops the coldest clean copies until `bytes` have gone, or no more can. Returns how many have. */
uint64_t place_drop(struct drive *drive, uint64_t bytes);
/* Evicts `bytes` of the files that count against a rule's quota. */
void place_trim_quota(struct engine *engine, enum tier tier, int rule, uint64_t bytes);

/* Whether such a newcomer has so little chance on the tier that it need not ask. Reads only memory. */
bool place_is_unlikely(struct engine *engine, enum tier tier, double next_read_s);
/* Call when a file on warm was read and closed: moves it up in the background, if it deserves that. */
void place_consider_promotion(struct file *file);
