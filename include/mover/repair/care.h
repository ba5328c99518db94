/* care: when the index is backed up and the copies are scrubbed, without anyone asking. Both schedules are
 * kept in the index, so a node that restarts often still gets through them. */
#pragma once

#include "mover/writeback/writeback.h"

struct care *care_new(void);
void care_free(struct care *care);

/* Call every second, from one thread. Starts what is due. */
void care_tick(struct tiers *tiers);
/* Backs the index up now. progress->files counts the entries. */
int care_back_up(struct tiers *tiers, struct progress *progress, struct error *err);
/* Call before tiers_stop() at an unmount: gives a last backup a few seconds. */
void care_finish(struct tiers *tiers);

/* Adds its fields to a status object. */
void care_describe(struct tiers *tiers, json_t *status);
