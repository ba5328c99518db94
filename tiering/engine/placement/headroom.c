#include "headroom.h"

#include "base/clock.h"
#include "engine/core/health.h"
#include "engine/core/work.h"
#include "engine/files/orphans.h"
#include "engine/files/room.h"
#include "engine/files/trash.h"
#include "engine/state/queue_status.h"
#include "need.h"
#include "place.h"

#define HEADROOM_STEP_BYTES (UINT64_C(64) << 20)
#define RECOVERY_POLL_NS (50 * NS_PER_MS)

struct headroom {
	atomic_uint_fast64_t wanted_bytes[LOCAL_TIERS];
};

struct headroom *headroom_new(void)
{
	return g_new0(struct headroom, 1);
}

/* The first tier with half of its headroom spare, or -1. */
static int headroom_find(struct engine *engine)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (room_spare_bytes(engine, tier) > (int64_t)room_headroom_bytes(engine, tier) / 2)
			return tier;
	return -1;
}

uint64_t headroom_clean_bytes(struct engine *engine, enum tier tier)
{
	struct totals totals = index_totals(engine->index);
	return totals.tier[tier].used_bytes - totals.tier[tier].unflushed_disk_bytes;
}

/* Evicts clean copies until `bytes` are spare, or none can go. */
static void headroom_evict(struct engine *engine, enum tier tier, uint64_t bytes)
{
	for (uint64_t step_bytes = UINT64_MAX; step_bytes && !engine->stopping;) {
		int64_t spare_bytes = room_spare_bytes(engine, tier);
		if (spare_bytes >= (int64_t)bytes)
			return;
		step_bytes = MIN(step_bytes,
				 MIN(bytes - (uint64_t)spare_bytes, headroom_clean_bytes(engine, tier)));
		step_bytes = MIN(step_bytes, HEADROOM_STEP_BYTES);
		struct need need = {
			.bytes = MIN((uint64_t)MAX(spare_bytes, 0) + step_bytes,
				     engine->tier[tier].capacity_bytes),
			.forced = true,
			.for_write = true,
			/* A tier that has only been shrunk has time to move its files down. */
			.hurried = spare_bytes < 0 &&
				   (room_is_writing(engine) || room_disk_bytes(engine, tier) <= 0),
		};
		if (step_bytes && place_reserve(engine, tier, &need)) {
			room_release(engine, tier, need.bytes);
			if (room_spare_bytes(engine, tier) <= spare_bytes)
				return; /* Writers are ahead; the next tick comes back. */
		} else {
			step_bytes /= 4; /* Some of the clean copies are in use. */
		}
	}
}

bool headroom_drop_some(struct engine *engine, enum tier tier, uint64_t bytes)
{
	bytes += MIN(room_headroom_bytes(engine, tier), HEADROOM_STEP_BYTES);
	bool shared = room_shares_disk(engine);
	uint64_t gone_bytes = place_drop(engine, shared ? TIER_WARM : tier, bytes);
	if (shared && gone_bytes < bytes)
		gone_bytes += place_drop(engine, TIER_HOT, bytes - gone_bytes);
	return gone_bytes;
}

bool headroom_free_disk(struct engine *engine, enum tier tier, uint64_t bytes)
{
	for (bool dropped = true; room_is_usable(engine, tier) && !engine->stopping;) {
		int64_t short_bytes = (int64_t)bytes - room_disk_bytes(engine, tier);
		if (short_bytes <= 0 || !dropped)
			return short_bytes <= 0;
		dropped = headroom_drop_some(engine, tier, (uint64_t)short_bytes);
		if (room_disk_bytes(engine, tier) < (int64_t)bytes)
			local_settle_space(engine->tier[tier].local);
	}
	return false;
}

static int headroom_keep_work(struct engine *engine, const struct work *work, struct error *err)
{
	headroom_evict(engine, (enum tier)work->id, engine->headroom->wanted_bytes[work->id]);
	return 0;
}

void headroom_keep(struct engine *engine, enum tier tier, uint64_t bytes)
{
	uint64_t capacity_bytes = engine->tier[tier].capacity_bytes, low_bytes = room_low_bytes(engine, tier);
	if (index_totals(engine->index).tier[tier].used_bytes > room_high_bytes(engine, tier))
		bytes = MAX(bytes, capacity_bytes - MIN(low_bytes, capacity_bytes));
	engine->headroom->wanted_bytes[tier] = bytes;
	if (!engine->tier[tier].local || room_spare_bytes(engine, tier) >= (int64_t)bytes)
		return;
	if (headroom_clean_bytes(engine, tier))
		work_start(engine,
			   &(struct work){.run = headroom_keep_work, .id = tier, .pool = engine->move_pool});
}

/* A tier whose disk can take more, whatever its capacity says, or -1. */
static int headroom_find_disk(struct engine *engine)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (room_disk_bytes(engine, tier) > 0)
			return tier;
	return -1;
}

static int headroom_wait_work(struct engine *engine, const struct work *work, struct error *err)
{
	for (;;) {
		TRY(trash_empty(engine, err));
		for (int tier = 0; tier < LOCAL_TIERS; tier++) {
			headroom_evict(engine, tier, room_headroom_bytes(engine, tier));
			if (headroom_find(engine) >= 0)
				return 0;
		}
		int r = queue_await_upload(engine, err);
		if (r == -ECANCELED)
			return r;
		/* Only open files hold the room. They may be waiting for this one, so the capacity gives way.
		 */
		if (r == -ENOENT && headroom_find_disk(engine) >= 0)
			return 0;
		if (r < 0 && headroom_find_disk(engine) < 0 &&
		    (headroom_free_disk(engine, TIER_HOT, 1) || headroom_free_disk(engine, TIER_WARM, 1)))
			return 0;
		if (r == -ENOENT && (orphans_any(engine) || room_reserved_bytes(engine)) &&
		    clock_steady_ns() - work->since_ns < FREEING_NS) {
			g_usleep(FREEING_POLL_US);
			continue;
		}
		if (r < 0 && health_expects_recovery(engine) && health_rest(engine, RECOVERY_POLL_NS))
			continue;
		if (r == -ENOENT)
			return error_set(err, -ENOSPC,
					 "the hot and warm disks are full or failing; see 'tierfs status'");
		if (r < 0)
			return error_set(err, -ENOSPC, "flash is full of data that cannot be flushed: %s",
					 err->text);
	}
}

int headroom_choose_tier(struct engine *engine, struct waiter *waiter)
{
	room_note_writing(engine);
	int tier = headroom_find(engine);
	if (waiter->waited & WAIT_ROOM)
		return tier >= 0 ? tier : MAX(headroom_find_disk(engine), TIER_HOT);
	if (tier == TIER_HOT ||
	    (tier >= 0 && headroom_clean_bytes(engine, TIER_HOT) < room_headroom_bytes(engine, TIER_HOT)))
		return tier;
	return work_await(engine, &(struct work){.run = headroom_wait_work, .pool = engine->move_pool},
			  waiter, WAIT_ROOM);
}

enum tier headroom_follow_rules(struct engine *engine, enum tier tier, const struct rule_result *rule_result)
{
	enum tier other = room_other_tier(tier);
	bool better = rule_result_pin(rule_result) == other ||
		      (!rule_result_allows(rule_result, tier) && rule_result_allows(rule_result, other));
	return better && room_disk_bytes(engine, other) > 0 ? other : tier;
}

int headroom_choose_again(struct engine *engine, enum tier tier, int result, struct waiter *waiter)
{
	if (!health_is_failing(engine, tier, NULL) || waiter->waited & WAIT_DISK)
		return result;
	return work_await(engine, &(struct work){.run = headroom_wait_work, .pool = engine->move_pool},
			  waiter, WAIT_ROOM | WAIT_DISK);
}
