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

/* Checks the paths against each other, creates what is missing and locks it. Calls no RocksDB, so the caller
 * may fork. `mountpoint` may be NULL. */
int tier_lock_take(struct tier_lock *lock, const struct config *config, const char *mountpoint,
		   struct error *err);
/* With `undo`, also removes the directories that it created, if they are still empty. */
void tier_lock_release(struct tier_lock *lock, bool undo);
