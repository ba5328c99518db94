/* engine: one mount's index, tiers and modules, opened together.
 *
 * Each module's state is private to it, and is only pointed to from here.
 */
#pragma once

#include "engine/hooks.h"
#include "index/index.h"
#include "store/local.h"
#include "store/store.h"

/* One directory of a hot or warm tier. */
struct drive {
	struct engine *engine;
	unsigned number;
	enum tier tier;
	const char *path;    /* NULL if no drive has this number. */
	unsigned position;   /* Among its tier's paths. */
	struct local *local; /* Set once it is attached, even if it is away. */
	struct drive_handover *handover;
	atomic_uint returns;                   /* How often its directory has been opened anew. */
	atomic_uint_fast64_t disk, disk_bytes; /* Its filesystem's device and size; 0 until it is there. */
	bool holds_index;                      /* It shares a disk with the index. */
	atomic_bool drained;                   /* It takes no new copies, and has no capacity. */
	atomic_uint_fast64_t capacity_bytes;
	/* For `status`. */
	atomic_uint_fast64_t written_bytes, read_bytes;
	tally_t errors;
};

struct tier_state {
	unsigned drives;                     /* 0 for cold, and for an absent warm tier. */
	atomic_uint_fast64_t capacity_bytes; /* The sum of its drives'. */
	/* For `status`. */
	atomic_uint_fast64_t opens, written_bytes, read_bytes;
	tally_t opened_bytes, served_bytes;
};

struct engine {
	const struct config *config;
	struct engine_hooks hooks;
	struct handover *handover, own_handover;
	struct further_handover *further_handover, own_further_handover;
	char node[17];
	char *store_path;
	bool read_only;
	uint64_t first_id; /* Lower ids are an earlier worker's. */
	atomic_bool stopping;
	unsigned cores;

	struct index *index;
	struct store *store;
	struct shared *shared; /* NULL if there is no shared tier. */
	struct budget *budget;
	struct tier_state tier[TIER_COUNT];
	struct drive drives[DRIVES_MAX]; /* By number; see drive.h. */

	/* base/lock.h says which may wait for which. */
	struct pool *command_pool;     /* Commands that nobody watches. */
	struct pool *consistency_pool; /* Checks for outside changes, and calls with shared consistency. */
	struct pool *move_pool;        /* Moves, fills and syncs. */
	struct pool *compress_pool;    /* Compressing in place. */
	struct pool *fetch_pool;       /* Reads from the cold tier. */
	struct pool *listing_pool;     /* Listings of the cold tier. */

	/* The modules, from the lowest layer up. */
	struct health *health;
	struct timer *timer;
	struct workqueue *workqueue;
	struct bandwidth *bandwidth;
	struct change_watches *change_watches;
	struct claims *claims;
	struct check_budget *check_budget;
	struct conflicts *conflicts;
	struct freshness *freshness;
	struct corrections *corrections;
	struct live_policy *live_policy;
	struct moved_trees *moved_trees;
	struct pin_table *pin_table;
	struct user_pins *user_pins;
	struct queue *queue;
	struct quotas *quotas;
	struct refusals *refusals;
	struct data_path *data_path;
	struct file_table *file_table;
	struct heat_table *heat_table;
	struct orphans *orphans;
	struct page_cache *page_cache;
	struct room *room;
	struct streams *streams;
	struct sync *sync;
	struct throttle *throttle;
	struct tier_recorder *tier_recorder;
	struct tracers *tracers;
	struct trash *trash;
	struct usage *usage;
	struct rechecks *rechecks;
	struct list_ahead *list_ahead;
	struct refresher *refresher;
	struct sampler *sampler;
	struct scanner *scanner;
	struct catalog *catalog;
	struct backoffs *backoffs;
	struct headroom *headroom;
	struct growth *growth;
	struct writeback *writeback;
	struct plans *plans;
	struct prefetch *prefetch;
	struct open_versions *open_versions;
	struct enforce *enforce;
	struct pins *pins;
	struct tuning *tuning;
	struct schedule *schedule;
	struct probes *probes;
	struct tick *tick;
};

static inline struct local_name content_copy_name(const struct content *content)
{
	return (struct local_name){content->id, content->copy.serial};
}

static inline bool engine_has_tier(struct engine *engine, enum tier tier)
{
	return engine->tier[tier].drives;
}

static inline struct drive *content_drive(struct engine *engine, const struct content *content)
{
	return &engine->drives[content->copy.drive];
}

static inline struct local *content_local(struct engine *engine, const struct content *content)
{
	return content_drive(engine, content)->local;
}

static inline uint64_t engine_new_id(struct engine *engine)
{
	TRANSACTION(engine->index);
	return index_new_id(engine->index);
}
