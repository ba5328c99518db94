/* recover: making the index agree with tiers that were wiped, lost their caches, or outlived it. */
#pragma once

#include "engine/core/engine.h"

/* Forgets every copy on a drive that is gone. Its unflushed files go back to what the cold tier has. */
int recover_lost_drive(struct drive *drive, struct error *err);
/* Drops or sets aside every copy that was not known to be on disk. */
int recover_power_loss(struct engine *engine, struct error *err);
/* After an unclean stop, for a drive that is away: it may have lost its cache, and cannot be searched yet. */
int recover_absent_drive(struct drive *drive, struct drive_record *record, struct error *err);
/* Makes up for the search of an absent drive, if one is owed. */
int recover_returned_drive(struct drive *drive, struct error *err);
/* At a clean stop: what is unflushed is now on disk, on the drives that have been synced since `stamp`. */
int recover_note_synced(struct engine *engine, uint64_t stamp, struct error *err);

/* The cold file that an unflushed content was going to replace, if its bytes are no other file's. */
bool recover_find_original(struct engine *engine, const struct inode *inode, const struct content *content,
			   char **ret_key, struct cold_record *ret);
/* Gives that an inode of its own, so that write-back copies it aside before replacing it. Needs a
 * transaction. */
void recover_keep_original(struct engine *engine, const struct inode *from, struct content *content,
			   const char *key, struct cold_record *seen);
