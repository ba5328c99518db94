/* plan_seek: finds the readers of a plan of ranges again, once they have gone beyond its window unseen.
 *
 * That happens after many reads from the page cache, or of files that are passed through.
 */
#pragma once

#include "engine/core/engine.h"
#include "policy/plan_entry.h"
#include "spool.h"

#define PLAN_SEEK_MISSES 32

/* Reads that had to wait for the cold tier and that no plan expected, oldest first. */
struct plan_misses {
	unsigned count;
	struct file_range reads[PLAN_SEEK_MISSES];
};

/* Looks for those reads in the entries that have not been taken. Returns the mark just after them, or 0. For
 * the spool's taker; `head` is as for spool_take(). */
uint64_t plan_seek(struct engine *engine, const char *mountpoint, const struct spool *spool,
		   const struct spool_head *head, const struct plan_misses *misses);
