/* refresher: the thread that lists directories again before any call has to wait for that, at a bounded rate.
 *
 * It lists those in use, and only while jobs are active. Where `refresh` gives an interval, it also makes a
 * pass over all the others.
 */
#pragma once

#include "engine/core/engine.h"

struct refresher *refresher_new(void);
void refresher_start(struct engine *engine, bool restarted);
/* Call once the engine is stopping. */
void refresher_stop(struct engine *engine);
void refresher_free(struct refresher *refresher);
/* Adds its fields to a status object. */
void refresher_describe(struct engine *engine, json_t *status);
