/* restore: applying a backup, to tiers that are listed and not mounted. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Applies a node's backup to the files that are still what it describes. progress->changed counts
 * those, and progress->removed the rest. Gives its time in *ret_ns. */
int restore_backup(struct engine *engine, const char *node, int64_t *ret_ns, struct progress *progress,
		   struct error *err);
