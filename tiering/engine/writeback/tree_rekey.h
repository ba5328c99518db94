/* tree_rekey: has the index follow a directory that was renamed in the cold tier.
 *
 * The caller has claimed both trees.
 */
#pragma once

#include "engine/core/engine.h"

/* Gives each cold record at or below `from`, and each content that names one, its key under `to`. It commits
 * a page at a time, and can be called again to finish. */
int tree_rekey(struct engine *engine, const char *from, const char *to, struct error *err);

/* Asks the store whether the directory was renamed, before any of that. Returns 1, 0 or a failure. */
int tree_has_moved(struct engine *engine, const char *from, const char *to, struct error *err);
