/* pool: a bounded set of threads that runs the most urgent task first (I6).
 *
 * Threads start when needed. A quarter of them are kept for demand, and background tasks run at the
 * lowest disk priority, so neither speculation nor migration delays a reader.
 */
#pragma once

#include "base/lock.h"

enum urgency {
	URGENCY_DEMAND,
	URGENCY_PREFETCH,
	URGENCY_BACKGROUND,
	URGENCY_COUNT,
};

struct pool;

struct pool *pool_new(const char *name, unsigned threads_max);
/* The same, for a pool whose tasks are waited for. */
struct pool *pool_new_ranked(const char *name, unsigned threads_max, enum rank rank);
/* Call before waiting for one of its tasks. */
void pool_check_wait(const struct pool *pool);
/* Runs what is queued, and whatever that queues, then ends the threads. */
void pool_free(struct pool *pool);

void pool_submit(struct pool *pool, enum urgency urgency, void (*run)(void *arg), void *arg);
/* Moves the task submitted with `arg` up to `urgency`, if it is still waiting at a lower one. */
void pool_hasten(struct pool *pool, enum urgency urgency, const void *arg);
/* Returns once nothing is queued or running. */
void pool_drain(struct pool *pool);
/* How many tasks of this urgency are queued or running. */
unsigned pool_load(struct pool *pool, enum urgency urgency);
