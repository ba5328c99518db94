/* schedule: when the index is backed up and the copies are scrubbed, without anyone asking. Both schedules
 * are kept in the index, so a node that restarts often still gets through them. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

struct schedule *schedule_new(void);
void schedule_free(struct schedule *schedule);

/* Call every second, from one thread. Starts what is due. */
void schedule_tick(struct engine *engine);
/* Backs the index up now. progress->files counts the entries. */
int schedule_back_up(struct engine *engine, struct progress *progress, struct error *err);
/* Call before engine_stop() at an unmount: gives a last backup a few seconds. */
void schedule_finish(struct engine *engine);

/* Adds its fields to a status object. */
void schedule_describe(struct engine *engine, json_t *status);
