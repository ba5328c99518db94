/* doctor_stores: doctor's checks of the stores' credentials and access, and of the clock. */
#pragma once

#include "engine/core/engine.h"

void doctor_stores(json_t *rows, const struct config *config, struct engine *engine);
