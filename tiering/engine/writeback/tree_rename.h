/* tree_rename: follows the rename of a directory with one rename in the cold tier, where the store has that.
 *
 * It changes only where the cold tier has things, and tells the index. Both ends stay queued as trees, and
 * tree_expand() then finds what else differs: unflushed changes, and later renames. So a rename that is not
 * followed here, for whatever reason, is still made, file by file.
 *
 * Both trees are claimed from before the rename until the index has caught up, and a durable intent renews
 * those claims after a crash. Meanwhile nothing takes a missing key for an outside change (I5).
 */
#pragma once

#include "reconcile.h"

/* Sees to the renames that the task's key is involved in. Call before anything else. */
int tree_rename_settle(struct task *task);
/* Finishes what an earlier worker began, on `pool` if the cold tier is away. */
int tree_rename_recover(struct engine *engine, struct pool *pool, struct error *err);
