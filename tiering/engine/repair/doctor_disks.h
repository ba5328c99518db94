/* doctor_disks: doctor's checks of the local disks' space and speed. */
#pragma once

#include "engine/core/engine.h"

/* `engine` is NULL unless it is mounted. */
void doctor_disks(json_t *rows, const struct config *config, struct engine *engine);
