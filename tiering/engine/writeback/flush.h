/* flush: waiting until the cold tier has everything written under a key. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Returns once the cold tier has everything written under `key` before the call (I4), other than scratch
 * files (delay.h), which it adds to progress->scratch_files. If some of it is stuck, or is undone, it
 * fails once the rest has gone. */
int writeback_flush(struct engine *engine, const char *key, struct progress *progress, struct error *err);
