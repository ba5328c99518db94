/* recover: at mount, making the index agree with tiers that were wiped, lost their caches, or outlived it. */
#pragma once

#include "mover/claim.h"
#include "mover/tiers.h"

/* Where the copies of a lost index wait to be adopted. */
#define RECOVER_STRAYS "strays"

/* Opens the store, the index and the local tiers, or refuses having changed nothing. The caller stores
 * `ret_meta` once it has dealt with the tiers that were wiped or are gone. */
int attach_tiers(struct tiers *tiers, struct meta *ret_meta, bool ret_lost[LOCAL_TIERS], struct error *err);

/* What changes when the tiers' caches may have been lost: the boot, and each tier's mount. */
void recover_describe_boot(struct tiers *tiers, char *ret, size_t capacity);
/* Forgets every copy on a tier that is gone. Its unflushed files go back to what the cold tier has. */
int recover_lost_tier(struct tiers *tiers, enum tier tier, struct error *err);
/* Drops or sets aside every copy that was not known to be on disk. */
int recover_power_loss(struct tiers *tiers, uint64_t synced_stamp, struct error *err);
/* At a clean stop, once the tiers are synced: what is unflushed is now on disk. */
int recover_note_synced(struct tiers *tiers, struct error *err);

/* In the background: adopts strays, and if meta.needs_sweep, removes copies that nothing names. */
void sweep_start(struct tiers *tiers);
