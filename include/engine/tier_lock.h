/* tier_lock: checks that the index, hot and warm directories are this mount's, and keeps other mounts out. */
#pragma once

#include "base/config.h"

#include <glib.h>

/* In the index directory for as long as `tierfs relocate` has not finished. */
#define RELOCATE_UNFINISHED "tierfs.relocating"

struct tier_lock {
	GArray *lock_fds;
	GPtrArray *created;
};

/* By default the index is in the first hot drive, and it stays there however they are ordered later. Returns
 * where it is or was, or NULL if the default will do. The caller frees it. */
char *tier_lock_find_index(const struct config *config);

/* Whether a mount would start without some of its drives. If so, `ret` names them. */
bool tier_lock_misses_drives(const struct config *config, struct error *ret);

/* Checks the paths against each other, creates what is missing and locks it, but for drives that are away.
 * Calls no RocksDB, so the caller may fork. `mountpoint` may be NULL. */
int tier_lock_take(struct tier_lock *lock, const struct config *config, const char *mountpoint,
		   struct error *err);
/* With `undo`, also removes the directories that it created, if they are still empty. */
void tier_lock_release(struct tier_lock *lock, bool undo);
