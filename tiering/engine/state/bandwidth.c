#include "bandwidth.h"

#include "index/saved.h"
#include "live_policy.h"

#define DAY_NS (86400 * NS_PER_S)

#define SAVED_EGRESS "egress"

/* Bandwidth that went unused can be made up for this long. */
#define BURST_NS (200 * NS_PER_MS)

#define PACE_POLL_US 10000

struct bandwidth {
	struct lock lock;
	int64_t day;
	uint64_t egress_bytes, saved_egress_bytes;
	uint64_t counted_bytes;     /* How much of this worker's fetching has gone into some day's count. */
	int64_t paced_ns;           /* When the bytes migrated so far are paid for. */
	uint64_t paced_bytes_per_s; /* The limit that was in force for them. */
};

struct bandwidth *bandwidth_new(void)
{
	struct bandwidth *bandwidth = g_new0(struct bandwidth, 1);
	bandwidth->lock = LOCK_OF_RANK(RANK_LEAF);
	return bandwidth;
}

/* Brings the day's count up to date. Needs the lock. */
static uint64_t bandwidth_count_egress(struct engine *engine)
{
	struct bandwidth *bandwidth = engine->bandwidth;
	uint64_t read_bytes = engine->tier[TIER_COLD].read_bytes;
	int64_t day = clock_wall_ns() / DAY_NS;
	if (day != bandwidth->day)
		bandwidth->egress_bytes = bandwidth->saved_egress_bytes = 0;
	bandwidth->day = day;
	bandwidth->egress_bytes += read_bytes - bandwidth->counted_bytes;
	bandwidth->counted_bytes = read_bytes;
	return bandwidth->egress_bytes;
}

uint64_t bandwidth_egress_bytes(struct engine *engine)
{
	LOCKED(&engine->bandwidth->lock);
	return bandwidth_count_egress(engine);
}

bool bandwidth_may_speculate(struct engine *engine, uint64_t bytes)
{
	POLICY(policy, engine);
	LOCKED(&engine->bandwidth->lock);
	return bandwidth_count_egress(engine) + bytes <= policy->config->daily_egress_bytes;
}

void bandwidth_load_egress(struct engine *engine)
{
	struct bandwidth *bandwidth = engine->bandwidth;
	g_auto(GStrv) saved = NULL;
	if (index_get_saved(engine->index, SAVED_EGRESS, &saved) < 0 || g_strv_length(saved) < 2)
		return;
	LOCKED(&bandwidth->lock);
	bandwidth->day = g_ascii_strtoll(saved[0], NULL, 10);
	bandwidth->egress_bytes = bandwidth->saved_egress_bytes = g_ascii_strtoull(saved[1], NULL, 10);
}

int bandwidth_save_egress(struct engine *engine, struct error *err)
{
	struct bandwidth *bandwidth = engine->bandwidth;
	TRANSACTION(engine->index);
	lock_take(&bandwidth->lock);
	bool changed = bandwidth_count_egress(engine) != bandwidth->saved_egress_bytes;
	bandwidth->saved_egress_bytes = bandwidth->egress_bytes;
	g_autofree char *day = g_strdup_printf("%" PRId64, bandwidth->day);
	g_autofree char *bytes = g_strdup_printf("%" PRIu64, bandwidth->egress_bytes);
	lock_release(&bandwidth->lock);
	if (!changed)
		return 0;
	index_put_saved(engine->index, SAVED_EGRESS, (char *[]){day, bytes, NULL});
	return index_commit(engine->index, err);
}

bool bandwidth_may_migrate(struct engine *engine, uint64_t bytes)
{
	struct bandwidth *bandwidth = engine->bandwidth;
	POLICY(policy, engine);
	uint64_t bytes_per_s = policy->config->migration_bytes_per_s;
	LOCKED(&bandwidth->lock);
	if (bytes_per_s != bandwidth->paced_bytes_per_s)
		bandwidth->paced_ns = 0;
	bandwidth->paced_bytes_per_s = bytes_per_s;
	if (bytes_per_s == UINT64_MAX)
		return true;
	int64_t now_ns = clock_steady_ns();
	if (bandwidth->paced_ns > now_ns)
		return false;
	bandwidth->paced_ns = MAX(bandwidth->paced_ns, now_ns - BURST_NS) +
			      (int64_t)((double)bytes / (double)bytes_per_s * NS_PER_S);
	return true;
}

void bandwidth_pace(struct engine *engine, uint64_t bytes)
{
	while (!engine->stopping && !bandwidth_may_migrate(engine, bytes))
		g_usleep(PACE_POLL_US);
}
