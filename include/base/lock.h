/* lock: the one order in which threads may wait for each other. Test builds check it, and abort on a breach.
 *
 * A thread may wait only for something of a later rank than all that it holds. A pool's thread holds its
 * pool, since whoever waits for a task of that pool may be waiting for that very thread.
 *
 * Plain mutexes, below the engine and in fs/, come after all of these: none is held across a call to the
 * engine.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

enum rank {
	RANK_NONE, /* Of a pool that nothing waits for. */
	/* The holders of these may wait for the cold tier. */
	RANK_COMMAND_POOL, /* Also the consistency and refresh pools. */
	RANK_MOVE_POOL,
	RANK_TUNING,
	RANK_COMMAND, /* One command of its kind at a time: pins, requests, a backup, tidying hidden files. */
	RANK_FETCH_POOL,
	RANK_CLAIM, /* On a cold key. Write-back's tasks hold one, so this is also waiting for write-back. */
	RANK_KEPT_CLAIM,
	RANK_LISTING_POOL,
	RANK_CATALOG_SYNC,
	RANK_CATALOG_LOAD,
	/* The holders of these may wait for a local disk (I6). */
	RANK_OPEN_VERSION,
	RANK_FILE,
	RANK_PLANS,
	RANK_TRANSACTION,
	RANK_MANIFEST_CACHE,
	/* These guard only memory. */
	RANK_STREAMS,
	RANK_MODULE, /* A module that calls leaves while it holds its lock. */
	RANK_LEAF,
	RANK_COUNT,
};

#ifdef TIERFS_CRASH_POINTS
/* Call before waiting for something of this rank. */
void rank_check(enum rank rank);
/* This thread now holds one more, or one less. */
void rank_enter(enum rank rank);
void rank_leave(enum rank rank);
#else
#define rank_check(rank) ((void)(rank))
#define rank_enter(rank) ((void)(rank))
#define rank_leave(rank) ((void)(rank))
#endif

struct lock {
	pthread_mutex_t mutex;
	enum rank rank;
};
#define LOCK_OF_RANK(rank) ((struct lock){PTHREAD_MUTEX_INITIALIZER, rank})

static inline void lock_take(struct lock *lock)
{
	rank_check(lock->rank);
	pthread_mutex_lock(&lock->mutex);
	rank_enter(lock->rank);
}

/* It never waits, so it keeps no order. */
static inline bool lock_try(struct lock *lock)
{
	if (pthread_mutex_trylock(&lock->mutex) != 0)
		return false;
	rank_enter(lock->rank);
	return true;
}

static inline void lock_release(struct lock *lock)
{
	rank_leave(lock->rank);
	pthread_mutex_unlock(&lock->mutex);
}
