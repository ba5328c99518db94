/* offline: repairs of tiers that are not mounted. The caller has locked them (tier_lock.h). */
#pragma once

#include "base/config.h"
#include "engine/progress.h"
#include "engine/relocation.h"

/* Rebuilds the index if it is lost or damaged, and brings back what an earlier one left on the tiers. If it
 * is cut short, they refuse to mount until it has been run to the end. progress->note tells each step once.
 *
 * `node` says whose backup to use: REBUILD_NO_NODE, or NULL to find out. `force` sets aside even an index
 * that seems sound. */
int engine_rebuild(struct config *config, const char *node, bool force, struct progress *progress,
		   struct error *err);
int engine_fsck(const struct config *config, bool repair, struct progress *progress, struct error *err);

/* Makes config->cold, a copy of the tiers' cold tier, their home. Needs config->relocating. A copy that is
 * not whole has findings, and changes nothing. If it is cut short, they refuse to mount until it has been run
 * to the end. */
int engine_relocate(const struct config *config, const struct relocation *relocation,
		    struct progress *progress, struct error *err);

bool engine_index_exists(const struct config *config);

/* What a mount would refuse once it had read the index: a lost tier that held unflushed files. */
int engine_examine_losses(const struct config *config, struct error *err);

/* Doctor's checks (base/doctor_rows.h). Only the first needs the lock. */
void engine_examine_disks(json_t *rows, const struct config *config);
void engine_examine_stores(json_t *rows, const struct config *config);
