/* durability: keeping what a writer has synced through a power cut (I4).
 *
 * An overwrite that nobody synced gives way to the cold version after a power cut. So we must see every sync
 * of such a file, or else assume one. The kernel reports fsync, but not the syncs of a passthrough handle:
 * msync, O_DSYNC and RWF_DSYNC. A handle that only writes can have the daemon serve its writes. For one that
 * can be mapped, or that syncs every write, the content is marked as promised.
 *
 * Locking  These take the file's lock themselves.
 */
#pragma once

#include "file.h"

/* Makes the file's data and the index durable (I4). */
int durability_sync(struct file *file, struct error *err);

/* The same, for a caller that syncs the index itself. */
int durability_sync_copy(struct file *file, struct error *err);

/* Whether a power cut could take the file back to a cold version. */
bool durability_has_cold_version(struct file *file);
/* For a file that is being written: if it is passed through, assumes from now on that it has been synced. */
int durability_promise(struct file *file, struct error *err);
/* Call when a file has a new name. If it now replaces a cold version and none of its pages is dirty, it may
 * have been synced unseen, and so is synced. */
int durability_note_renamed(struct engine *engine, const struct inode *inode, struct error *err);
