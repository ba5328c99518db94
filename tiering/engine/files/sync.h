/* sync: making copies durable in batches, and knowing which are (I1). */
#pragma once

#include "engine/core/drive.h"

struct sync *sync_new(const struct meta *meta);

/* A copy has a new stamp, so the tiers need a sync before long (I1). */
void sync_note_needed(struct engine *engine);
bool sync_covers(struct engine *engine, const struct copy *copy);
/* Copies on this drive that are stamped no later are on disk. */
uint64_t sync_stamp(const struct drive *drive);
/* Syncs every drive, and records that the copies stamped so far are on disk. If some fail, that is still
 * recorded for the others. */
int sync_tiers(struct engine *engine, struct error *err);

bool sync_is_needed(struct engine *engine);
/* Syncs the tiers and the index in the background. */
void sync_soon(struct engine *engine);
