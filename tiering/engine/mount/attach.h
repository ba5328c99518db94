/* attach: opening the tiers and the index, and refusing those that do not belong together. */
#pragma once

#include "engine/core/engine.h"

/* In the index directory for as long as `tierfs recover` has not finished. */
#define RECOVER_UNFINISHED "tierfs.recovering"

/* Opens the store, the index and the local tiers, or refuses having changed nothing. The caller stores
 * `ret_meta` once it has dealt with the drives that were wiped or are gone. */
int attach_tiers(struct engine *engine, struct meta *ret_meta, bool ret_lost[DRIVES_MAX], struct error *err);

/* Refuses, before an index is set aside, tiers that belong to another. */
int attach_check_rebuild(const struct config *config, struct error *err);
