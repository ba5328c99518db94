/* backup: what the index knows and a listing of the cold tier does not. It never holds the queue, so
 * restoring an old one changes nothing in the cold tier. docs/formats.md gives the format. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Writes this node's to the hot tier, and from there to the cold tier unless that is read-only. */
int backup_make(struct engine *engine, struct progress *progress, struct error *err);
