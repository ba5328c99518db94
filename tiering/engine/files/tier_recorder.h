/* tier_recorder: keeps the tier record (core/tier_record.h) up to date.
 *
 * It has a thread of its own, since the record may be in a home directory that has stopped answering.
 */
#pragma once

#include "engine/core/engine.h"

void tier_recorder_start(struct engine *engine);

/* Saves the record a last time. It need not have been started. */
void tier_recorder_stop(struct engine *engine, bool unmounted);

/* Call after a sync or a flush. Waits, for a second at most, until the record says whether anything is
 * unflushed. */
void tier_recorder_catch_up(struct engine *engine);
