/* holders: who holds what on flash, for `tierfs policy show`. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Adds a row for each pin and request whose path progress->user may see, and one for each user who has any.
 * Says in progress->note if there are too many. */
void holders_describe(struct engine *engine, json_t *rows, struct progress *progress);
