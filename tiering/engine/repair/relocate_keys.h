/* relocate_keys: finding each key that the index has seen in a copy of the cold tier, and recording what the
 * copy calls it. */
#pragma once

#include "engine/core/engine.h"
#include "engine/versions/version_move.h"

/* Changes nothing. Writes what it has found to the empty file `spool_fd`. */
int relocate_keys_check(struct engine *engine, const struct relocation_check *check, int spool_fd,
			struct error *err);

int relocate_keys_apply(struct engine *engine, int spool_fd, struct error *err);
/* Queues the modes, owners and ACLs that the copy may lack (I10). Call it once the versions have moved, as
 * the index then has the copy's mtimes. */
int relocate_keys_restore_attributes(struct engine *engine, int spool_fd, struct error *err);
