/* resolve_as: finds the file at a path on a user's behalf, making the checks that the kernel would. */
#pragma once

#include "engine/caller.h"
#include "engine/core/engine.h"

/* Gives the regular file that `who` could open for reading at `path`, which starts in `directory` or else
 * with `mountpoint`. Blocks while directories are listed. */
int resolve_as(struct engine *engine, const struct caller *who, const char *mountpoint, uint64_t directory,
	       const char *path, struct inode *ret);
