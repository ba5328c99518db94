/* refresher: listing the cold tier again and again, as the `refresh` settings ask, at a bounded rate. */
#pragma once

#include "engine/core/engine.h"

struct refresher *refresher_new(void);
/* Call about once a second, from one thread. */
void refresher_tick(struct engine *engine);
/* Call once the engine is stopping. */
void refresher_stop(struct refresher *refresher);
void refresher_free(struct refresher *refresher);
/* Adds its fields to a status object. */
void refresher_describe(struct refresher *refresher, json_t *status);
