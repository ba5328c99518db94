/* sync: making copies durable in batches, and knowing which are (I1). */
#pragma once

#include "engine/core/engine.h"

struct sync *sync_new(uint64_t synced_stamp);

/* A copy has a new stamp, so the tiers need a sync before long (I1). */
void sync_note_needed(struct engine *engine);
bool sync_covers(struct engine *engine, uint64_t stamp);
/* Syncs both tiers, and records that every copy stamped so far is on disk. */
int sync_tiers(struct engine *engine, struct error *err);

bool sync_is_needed(struct engine *engine);
/* Syncs the tiers and the index in the background. */
void sync_soon(struct engine *engine);
