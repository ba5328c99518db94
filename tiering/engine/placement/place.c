#include "place.h"

#include "engine/core/work.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/room.h"
#include "engine/state/constraints.h"
#include "engine/state/live_policy.h"
#include "engine/state/quota.h"
#include "evict.h"
#include "move.h"

#define PROMOTIONS_QUEUED_MAX 256
#define DROP_STEP_BYTES (UINT64_C(64) << 20)

struct backoffs {
	struct backoff of_rule[LOCAL_TIERS][1 + CONFIG_RULES_MAX]; /* The first is for NO_RULE. */
};

struct backoffs *backoffs_new(void)
{
	return g_new0(struct backoffs, 1);
}

bool place_try_for(struct engine *engine, enum tier tier, uint64_t ino, uint64_t bytes)
{
	struct constraints constraints = constraints_of(engine, ino);
	if (!constraints_allows(&constraints, tier))
		return false;
	if (!quota_charge(engine, &constraints, tier, bytes) && room_try(engine, tier, bytes))
		return true;
	quota_refund(engine, &constraints, tier, bytes);
	return false;
}

static struct eviction place_eviction(struct engine *engine, enum tier tier, const struct need *need,
				      int priority, int quota_rule)
{
	return (struct eviction){engine,   tier,       need,
				 priority, quota_rule, &engine->backoffs->of_rule[tier][1 + quota_rule]};
}

static bool place_reserve_room(struct engine *engine, enum tier tier, const struct need *need, int priority)
{
	enum room_user user = need->for_write       ? ROOM_FOR_WRITER
			      : need->uses_headroom ? ROOM_FOR_COMMAND
						    : ROOM_FOR_READER;
	/* Reserving first keeps others from taking the room that this is about to make. */
	int64_t short_bytes = room_reserve(engine, tier, need->bytes, user);
	struct eviction eviction = place_eviction(engine, tier, need, priority, NO_RULE);
	if (short_bytes <= 0 || evict_bytes(&eviction, (uint64_t)short_bytes) ||
	    (need->forced && room_await(engine, tier, need->bytes, user)))
		return true;
	room_release(engine, tier, need->bytes);
	return false;
}

bool place_reserve(struct engine *engine, enum tier tier, const struct need *need)
{
	if (!room_is_usable(engine, tier) || need->bytes > engine->tier[tier].capacity_bytes)
		return false;
	/* A writer cannot do without its file. The rules are enforced once that is flushed. */
	struct constraints constraints = constraints_of(engine, need->for_write ? 0 : need->ino);
	int priority = constraints_priority(&constraints, tier),
	    rule = constraints_quota_rule(&constraints, tier);
	if (!constraints_allows(&constraints, tier) ||
	    (rule != NO_RULE && need->bytes > quota_bytes(engine, &constraints.rule_result.settings, tier)))
		return false;

	uint64_t over_bytes = quota_charge(engine, &constraints, tier, need->bytes);
	struct eviction within_quota = place_eviction(engine, tier, need, priority, rule);
	if ((!over_bytes || evict_bytes(&within_quota, over_bytes)) &&
	    place_reserve_room(engine, tier, need, priority))
		return true;
	quota_refund(engine, &constraints, tier, need->bytes);
	return false;
}

uint64_t place_drop(struct engine *engine, enum tier tier, uint64_t bytes)
{
	const struct need need = {.forced = true, .for_write = true, .hurried = true};
	struct eviction eviction = place_eviction(engine, tier, &need, 0, NO_RULE);
	uint64_t left_bytes = bytes;
	for (uint64_t step_bytes = MIN(bytes, DROP_STEP_BYTES); step_bytes && !engine->stopping;
	     step_bytes = MIN(step_bytes, left_bytes)) {
		if (evict_bytes(&eviction, step_bytes))
			left_bytes -= step_bytes;
		else
			step_bytes /= 4; /* Some of the clean copies are in use. */
	}
	return bytes - left_bytes;
}

void place_trim_quota(struct engine *engine, enum tier tier, int rule, uint64_t bytes)
{
	const struct need need = {.forced = true};
	struct eviction eviction = place_eviction(engine, tier, &need, 0, rule);
	/* Asking for less gets what can go now, when some of the files are in use or unflushed. */
	for (uint64_t step_bytes = bytes; step_bytes && !engine->stopping;
	     step_bytes = MIN(step_bytes, bytes)) {
		if (evict_bytes(&eviction, step_bytes))
			bytes -= step_bytes;
		else
			step_bytes = step_bytes > CHUNK_BYTES ? step_bytes / 4 : 0;
	}
}

static int place_promote(struct engine *engine, const struct work *work, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, work->id, &file));
	int r = move_copy(file, TIER_WARM, TIER_HOT,
			  &(struct need){.next_read_s = heat_table_newcomer_s(file)}, err);
	return r == -EBUSY || r == -ENOSPC ? 0 : r;
}

void place_consider_promotion(struct file *file)
{
	struct engine *engine = file->engine;
	struct need need = {.next_read_s = heat_table_newcomer_s(file)};
	/* Its own priority would have to be looked up, which is left to the work. */
	int priority = live_policy_gives(engine, RULE_BIT(RULE_PRIORITY)) ? PRIORITY_PINNED : 0;
	struct eviction eviction = place_eviction(engine, TIER_HOT, &need, priority, NO_RULE);
	if (evict_is_unlikely(&eviction) ||
	    pool_load(engine->move_pool, URGENCY_BACKGROUND) > PROMOTIONS_QUEUED_MAX)
		return;
	work_start(engine, &(struct work){.run = place_promote,
					  .id = file->ino,
					  .pool = engine->move_pool,
					  .urgency = URGENCY_BACKGROUND});
}

int place_reserve_any(struct engine *engine, enum tier first, enum tier last, const struct need *need)
{
	for (enum tier tier = first; tier <= last; tier++)
		if (place_reserve(engine, tier, need))
			return (int)tier;
	for (enum tier tier = first; need->for_write && tier <= last; tier++) {
		if (room_disk_bytes(engine, tier) > (int64_t)need->bytes) {
			room_overdraw(engine, tier, need->bytes);
			return (int)tier;
		}
	}
	return -ENOSPC;
}
