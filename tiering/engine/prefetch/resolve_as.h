/* resolve_as: finds what a plan's entry names on its author's behalf, making the checks that the kernel
 * would. */
#pragma once

#include "engine/caller.h"
#include "engine/core/engine.h"
#include "policy/plan_entry.h"

struct plan_target {
	struct file_range range; /* Within the file. */
	bool ranged;             /* Otherwise it is all of a file that will be opened. */
};

/* Gives the regular file that `who` could open for reading at the entry's path, which starts in `directory`
 * or else with `mountpoint`. -ENODATA for a range with none of its bytes. Blocks while directories are
 * listed. */
int resolve_entry_as(struct engine *engine, const struct caller *who, const char *mountpoint,
		     uint64_t directory, const char *entry, struct plan_target *ret);
