/* tiers: one mount's index, tiers and movers, opened together. Everything in mover/ works on one of these.
 *
 * Lock order  a file's lock, then the index's transaction, then any one module's own lock. Only a file's
 *             lock is held across I/O, and only that file's own, on a local tier (I6).
 */
#pragma once

#include "base/clock.h"
#include "base/legacy.h"
#include "base/pool.h"
#include "index/index.h"
#include "store/local.h"
#include "store/store.h"

/* What tiering needs from the filesystem above it. */
struct tiers_hooks {
	/* Hands a copy to the kernel. Returns an id above 0, or 0 if the daemon must serve the file. */
	int (*attach)(void *arg, int fd);
	void (*detach)(void *arg, int backing_id);
	/* The index has new stale records. May be called before they are committed. */
	void (*stale)(void *arg);
	/* The last two may be NULL. Whether a job may still hold an inode that has no handles. */
	bool (*remembers)(void *arg, uint64_t ino);
	/* Ends this process at once, for another to take its place. */
	void (*abandon)(void *arg, const char *why);
	void *arg;
	struct legacy *legacy; /* Outlives the process; or NULL. */
};

struct tier_state {
	struct local *local; /* NULL for cold, and for an absent warm tier. */
	struct probe *probe;
	atomic_uint returns;         /* How often its directory has been opened anew. */
	uint64_t witnessed_position; /* The probe's own. */
	bool holds_index;            /* It shares a disk with the index. */
	atomic_uint_fast64_t capacity_bytes, wanted_spare_bytes;
	atomic_uint_fast64_t opens, written_bytes, read_bytes;
	tally_t opened_bytes, errors;
};

struct tiers {
	const struct config *config;
	struct tiers_hooks hooks;
	struct legacy *legacy, own_legacy;
	char node[17];
	char *store_path;
	bool read_only, uses_ring;
	uint64_t first_id; /* Lower ids are an earlier worker's. */
	atomic_uint_fast64_t ballast_missing_bytes;
	atomic_bool stopping;
	unsigned cores;
	atomic_int_fast64_t last_open_ns, fetches_paid_ns; /* Of courtesy.h. */

	struct index *index;
	struct store *store;
	struct shared *shared; /* NULL if there is no shared tier. */
	struct budget *budget;
	struct tier_state tier[TIER_COUNT];
	struct pool *cold_pool;     /* Reads and listings. Its tasks never wait for another task. */
	struct pool *move_pool;     /* Everything else; may wait for the cold pool. */
	struct pool *compress_pool; /* Compressing in place, which nothing waits for. */
	struct pool *cluster_pool;  /* Requests on paths with shared consistency; may wait for write-back. */

	struct health *health;
	struct jobs *jobs;
	struct files *files;
	struct warmth *warmth;
	struct place *place;
	struct rulebook *rulebook;
	struct tuning *tuning;
	struct quotas *quotas;
	struct pins *pins;
	struct patrol *patrol;
	struct streams *streams;
	struct listings *listings;
	struct writeback *writeback;
	struct upkeep *upkeep;
	struct catalog *catalog;
	struct tracers *tracers;
	struct care *care;
	struct usage *usage;
	struct prefetch *prefetch;
	struct plans *plans;
	struct refresher *refresher;
};

/* Opens and recovers what claim_take() has claimed, or refuses. Nothing moves until tiers_start(). */
int tiers_open(const struct config *config, const struct tiers_hooks *hooks, struct tiers **ret,
	       struct error *err);
/* Call once every handle of an earlier worker has been resumed. */
void tiers_start(struct tiers *tiers);
/* Ends background work, and wakes whatever is parked. */
void tiers_stop(struct tiers *tiers);
/* `unmounted` says that no job can still be writing, so that all it wrote can be made durable. */
void tiers_close(struct tiers *tiers, bool unmounted);

static inline struct local_name content_copy_name(const struct content *content)
{
	return (struct local_name){content->id, content->copy.serial};
}

static inline struct local *tiers_local(struct tiers *tiers, const struct content *content)
{
	return tiers->tier[content->copy.tier].local;
}

static inline uint64_t tiers_new_id(struct tiers *tiers)
{
	TRANSACTION(tiers->index);
	return index_new_id(tiers->index);
}
