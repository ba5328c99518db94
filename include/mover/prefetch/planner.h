/* planner: the insides of a plan, for plan.c and planner.c alone.
 *
 * Locking  One lock guards every plan. It is taken before the streams', and never with a file's. Like the
 *          index's transaction, it is held across unsynced writes to the index's disk.
 */
#pragma once

#include "mover/prefetch/plan.h"
#include "mover/prefetch/spool.h"
#include "policy/lead.h"

#define PLANS_RECENT_OPENS 16

struct plans {
	struct tiers *tiers;
	const char *mountpoint;
	pthread_mutex_t lock;
	pthread_cond_t ended;
	GQueue all;        /* Oldest first. */
	atomic_uint count; /* Of those, so that an open takes no lock while there is none. */
	unsigned threads;  /* Those of cancelled plans too. */
	unsigned awake;    /* How many shared the room when that was last counted. */
	uint64_t recent[PLANS_RECENT_OPENS];
	uint64_t opens, staged_files, skipped_paths;
};

struct plan {
	struct plans *plans;
	uint64_t id;
	pthread_cond_t wanted;
	int64_t active_ns; /* When it was last written or followed. */
	bool stirred;      /* `wanted` was signalled since its thread's turn began. */
	bool cancelled, dozing;
	struct lead *lead;
	struct spool spool;
};

/* Starts the plan's thread, which frees it in the end. Needs the lock. */
int planner_start(struct plan *plan, struct error *err);
/* Has its thread take another turn. Needs the lock. */
void planner_stir(struct plan *plan);
/* Takes it off the list, and has its thread end. Needs the lock. */
void planner_cancel(struct plan *plan);
