/* crew: one order's tasks on the move pool, as many at once as the cold tier serves well. */
#pragma once

#include "mover/writeback/writeback.h"

struct crew {
	struct tiers *tiers;
	struct progress *progress;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	unsigned running;
	uint64_t files, bytes; /* Done, and not yet in `progress`. */
	int failure;
	struct error err;
};

struct crew crew_begin(struct tiers *tiers, struct progress *progress);
/* Waits for room, and starts `run`, which then counts as a file of `bytes`. Takes `arg`, and frees it with
 * g_free(). `run` is always called; the result is the first failure so far. */
typedef int crew_fn(struct tiers *tiers, void *arg, struct error *err);
int crew_add(struct crew *crew, crew_fn *run, void *arg, uint64_t bytes);
/* The same, but it counts as no file. */
int crew_add_part(struct crew *crew, crew_fn *run, void *arg, uint64_t bytes);
/* For a task that counts its own progress. False once the crew has failed or was cancelled. */
bool crew_count(struct crew *crew, uint64_t files, uint64_t bytes);
/* Tells the tasks that, and waits for them. */
void crew_cancel(struct crew *crew);
/* Waits for them all. Returns the first failure: a task's, or else `result`. */
int crew_end(struct crew *crew, int result, struct error *err);
