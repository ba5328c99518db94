/* recover: at mount, making the index agree with tiers that were wiped, lost their caches, or outlived it. */
#pragma once

#include "mover/claim.h"
#include "mover/tiers.h"

/* Where the copies of a lost index wait to be adopted. */
#define RECOVER_STRAYS "strays"
#define RECOVER_LOST_AND_FOUND "lost+found"
/* In the index directory for as long as `tierfs recover` has not finished. */
#define RECOVER_UNFINISHED "tierfs.recovering"

/* Opens the store, the index and the local tiers, or refuses having changed nothing. The caller stores
 * `ret_meta` once it has dealt with the tiers that were wiped or are gone. */
int attach_tiers(struct tiers *tiers, struct meta *ret_meta, bool ret_lost[LOCAL_TIERS], struct error *err);
/* Refuses, before an index is set aside, tiers that belong to another. */
int attach_check_rebuild(const struct config *config, struct error *err);
/* Tells a tier how far the index has been synced, so that attach_tiers() can refuse an older one. */
void attach_leave_witness(struct tiers *tiers, enum tier tier);
/* Fills in all of a tier's marker but its instance. */
void attach_describe(struct tiers *tiers, enum tier tier, struct marker *marker);
/* Notes the size and the mount of a tier's directory, which is open. */
int attach_measure(struct tiers *tiers, enum tier tier, struct error *err);

/* What changes when the tiers' caches may have been lost: the boot, and each tier's mount. */
void recover_describe_boot(struct tiers *tiers, char *ret, size_t capacity);
/* Forgets every copy on a tier that is gone. Its unflushed files go back to what the cold tier has. */
int recover_lost_tier(struct tiers *tiers, enum tier tier, struct error *err);
/* Drops or sets aside every copy that was not known to be on disk. */
int recover_power_loss(struct tiers *tiers, uint64_t synced_stamp, struct error *err);
/* At a clean stop, once the tiers are synced: what is unflushed is now on disk. */
int recover_note_synced(struct tiers *tiers, struct error *err);

/* These two need a transaction. */
/* Gives the inode a new content: the cold file `seen`. The caller sees to the old one, and puts the inode. */
void recover_point_at_cold(struct tiers *tiers, struct inode *inode, const char *key, struct seen *seen);
/* Adds and queues a new inode in /lost+found, private to its owner, with a name that ends in `hint`. */
void recover_name_lost(struct tiers *tiers, struct inode *inode, const char *hint);

/* In the background: adopts strays, and if meta.needs_sweep, removes copies that nothing names. */
void sweep_start(struct tiers *tiers);
