/* upkeep: the thread that watches growing files, syncs in batches, saves heat and probes a sick cold tier. */
#pragma once

#include "mover/tiers.h"

struct upkeep *upkeep_new(struct tiers *tiers, uint64_t synced_stamp);
void upkeep_start(struct tiers *tiers);
void upkeep_stop(struct tiers *tiers);
void upkeep_free(struct upkeep *upkeep);

void upkeep_note_writer(struct tiers *tiers);
/* A copy has a new stamp, so the tiers need a sync before long (I1). */
void upkeep_note_unsynced(struct tiers *tiers);
bool upkeep_is_synced(struct tiers *tiers, uint64_t stamp);
/* Syncs both tiers, and records that every copy stamped so far is on disk. */
int upkeep_sync(struct tiers *tiers, struct error *err);

/* Removes a copy that the index no longer names; if it may have been the only one, after a sync (I8). A
 * failing tier's copies wait until it is restored. */
void upkeep_discard(struct tiers *tiers, const struct content *content);
void upkeep_note_restored(struct tiers *tiers, enum tier tier);
int upkeep_empty_trash(struct tiers *tiers, struct error *err);
