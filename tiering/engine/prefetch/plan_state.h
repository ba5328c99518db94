/* plan_state: the insides of plans.
 *
 * Private to  prefetch/plan.c prefetch/planner.*
 * Locking     One lock guards every plan. Like the index's transaction, it is held across unsynced writes to
 * the index's disk.
 */
#pragma once

#include "engine/core/engine.h"
#include "plan_seek.h"
#include "spool.h"

#define PLANS_RECENT_OPENS 16

struct plans {
	struct engine *engine;
	const char *mountpoint;
	struct lock lock;
	pthread_cond_t ended;
	GQueue all;         /* Oldest first. */
	atomic_uint count;  /* Of those, so that an open takes no lock while there is none. */
	atomic_uint ranged; /* How many of them have had a range, for the same reason with reads. */
	unsigned threads;   /* Those of cancelled plans too. */
	unsigned awake;     /* How many shared the room when that was last counted. */
	uint64_t recent[PLANS_RECENT_OPENS];
	uint64_t opens, staged_files, skipped_paths, range_reads, staged_ranges;
};

struct plan {
	struct plans *plans;
	uint64_t id;
	pthread_cond_t wanted;
	int64_t active_ns; /* When it was last written or followed. */
	bool stirred;      /* `wanted` was signalled since its thread's turn began. */
	bool cancelled, dozing;
	struct plan_window *plan_window;
	bool ranged;
	uint64_t passed_mark;      /* Its author's word on how far the readers have got. */
	struct plan_misses misses; /* Since the last read that it expected. */
	/* Its thread's. */
	struct file_range rest; /* Of a long range, what is not in the window yet. */
	uint64_t rest_mark;     /* Where that entry begins. */
	int64_t next_seek_ns;
	struct spool spool;
};
