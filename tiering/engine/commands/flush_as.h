/* flush_as: a flush on a user's behalf. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* As writeback_flush(), which it leaves to wait for the whole tree (I4). But it counts only what
 * progress->user may read, and leaves them no note. */
int flush_as(struct engine *engine, const char *key, struct progress *progress, struct error *err);
