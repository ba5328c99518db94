/* kept_sweep: freeing the kept objects that no version needs. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Removes what no version needs, counting it in progress->removed and ->bytes. */
int kept_sweep(struct engine *engine, struct progress *progress, struct error *err);
