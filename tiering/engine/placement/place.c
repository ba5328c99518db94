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
	struct backoff of_drive[DRIVES_MAX], of_rule[LOCAL_TIERS][CONFIG_RULES_MAX];
};

struct backoffs *backoffs_new(void)
{
	return g_new0(struct backoffs, 1);
}

/* The drives that would do. */
static struct drive_order place_order(struct engine *engine, enum tier tier, const struct need *need)
{
	if (!need->drive)
		return room_order(engine, tier);
	/* A drained drive still makes room for the files that are being written on it. */
	bool open = need->for_write ? room_is_usable(need->drive) : room_takes_copies(need->drive);
	if (need->drive->tier != tier || !open)
		return (struct drive_order){0};
	return (struct drive_order){1, {need->drive}};
}

static enum room_user place_user(const struct need *need)
{
	return need->for_write ? ROOM_FOR_WRITER : need->uses_headroom ? ROOM_FOR_COMMAND : ROOM_FOR_READER;
}

static struct drive *place_take_free(const struct drive_order *order, const struct need *need)
{
	for (unsigned i = 0; i < order->count; i++)
		if (room_try(order->drives[i], need->bytes, place_user(need)))
			return order->drives[i];
	return NULL;
}

/* A pin that holds only a file's start does nothing for the whole, nor for a chunk that is merely read. */
static struct constraints place_constraints(struct engine *engine, const struct need *need)
{
	struct constraints constraints = constraints_of(engine, need->ino);
	if (constraints.pinned_bytes < UINT64_MAX && !(need->forced && need->bytes <= CHUNK_BYTES))
		constraints.pin = TIER_COLD;
	return constraints;
}

/* A file that is pinned where it does not fit gets its share from commands/repin.h, which leaves room for
 * writers. */
static bool place_allows(const struct constraints *constraints, enum tier tier, const struct need *need)
{
	return constraints_allows(constraints, tier) && !(need->for_chunk && constraints->pin == tier);
}

struct drive *place_try_for(struct engine *engine, enum tier tier, const struct need *need)
{
	struct constraints constraints = place_constraints(engine, need);
	if (!place_allows(&constraints, tier, need))
		return NULL;
	struct drive_order order = place_order(engine, tier, need);
	struct drive *drive =
		quota_charge(engine, &constraints, tier, need->bytes) ? NULL : place_take_free(&order, need);
	if (!drive)
		quota_refund(engine, &constraints, tier, need->bytes);
	return drive;
}

static struct eviction place_on_drive(const struct drive *drive, const struct need *need, int priority)
{
	struct engine *engine = drive->engine;
	return (struct eviction){engine,   drive->tier, need,
				 priority, NO_RULE,     &engine->backoffs->of_drive[drive->number],
				 drive};
}

static struct eviction place_in_quota(struct engine *engine, enum tier tier, const struct need *need,
				      int priority, int rule)
{
	return (struct eviction){engine, tier, need, priority, rule, &engine->backoffs->of_rule[tier][rule]};
}

static bool place_displace(struct drive *drive, const struct need *need, int priority)
{
	/* Reserving first keeps others from taking the room that this is about to make. */
	int64_t short_bytes = room_reserve(drive, need->bytes, place_user(need));
	struct eviction eviction = place_on_drive(drive, need, priority);
	if (short_bytes <= 0 || evict_bytes(&eviction, (uint64_t)short_bytes) ||
	    (need->forced && room_await(drive, need->bytes, place_user(need))))
		return true;
	room_release(drive, need->bytes);
	return false;
}

static struct drive *place_reserve_room(const struct drive_order *order, const struct need *need,
					int priority)
{
	struct drive *drive = order->count > 1 ? place_take_free(order, need) : NULL;
	for (unsigned i = 0; !drive && i < order->count; i++)
		if (need->bytes <= order->drives[i]->capacity_bytes &&
		    place_displace(order->drives[i], need, priority))
			drive = order->drives[i];
	return drive;
}

struct drive *place_reserve(struct engine *engine, enum tier tier, const struct need *need)
{
	struct drive_order order = place_order(engine, tier, need);
	bool fits = false;
	for (unsigned i = 0; i < order.count; i++)
		fits |= need->bytes <= order.drives[i]->capacity_bytes;
	if (!fits)
		return NULL;
	/* A writer cannot do without its file. The rules are enforced once that is flushed. */
	struct constraints constraints =
		need->for_write ? constraints_of(engine, 0) : place_constraints(engine, need);
	int priority = constraints_priority(&constraints, tier),
	    rule = constraints_quota_rule(&constraints, tier);
	if (!place_allows(&constraints, tier, need) ||
	    (rule != NO_RULE && need->bytes > quota_bytes(engine, &constraints.rule_result.settings, tier)))
		return NULL;

	uint64_t over_bytes = quota_charge(engine, &constraints, tier, need->bytes);
	bool within_quota = !over_bytes;
	if (over_bytes) {
		struct eviction eviction = place_in_quota(engine, tier, need, priority, rule);
		within_quota = evict_bytes(&eviction, over_bytes);
	}
	struct drive *drive = within_quota ? place_reserve_room(&order, need, priority) : NULL;
	if (!drive)
		quota_refund(engine, &constraints, tier, need->bytes);
	return drive;
}

uint64_t place_drop(struct drive *drive, uint64_t bytes)
{
	struct engine *engine = drive->engine;
	const struct need need = {.forced = true, .for_write = true, .hurried = true};
	struct eviction eviction = place_on_drive(drive, &need, 0);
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
	struct eviction eviction = place_in_quota(engine, tier, &need, 0, rule);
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

bool place_is_unlikely(struct engine *engine, enum tier tier, double next_read_s)
{
	struct need need = {.next_read_s = next_read_s};
	/* Its own priority would have to be looked up, which is left to the work. */
	int priority = live_policy_gives(engine, RULE_BIT(RULE_PRIORITY)) ? PRIORITY_PINNED : 0;
	bool unlikely = true;
	FOR_EACH_DRIVE_OF (drive, engine, tier) {
		struct eviction eviction = place_on_drive(drive, &need, priority);
		unlikely &= drive->drained || evict_is_unlikely(&eviction);
	}
	return unlikely;
}

void place_consider_promotion(struct file *file)
{
	struct engine *engine = file->engine;
	if (place_is_unlikely(engine, TIER_HOT, heat_table_newcomer_s(file)) ||
	    pool_load(engine->move_pool, URGENCY_BACKGROUND) > PROMOTIONS_QUEUED_MAX)
		return;
	work_start(engine, &(struct work){.run = place_promote,
					  .id = file->ino,
					  .pool = engine->move_pool,
					  .urgency = URGENCY_BACKGROUND});
}

struct drive *place_reserve_any(struct engine *engine, enum tier first, enum tier last,
				const struct need *need)
{
	for (enum tier tier = first; tier <= last; tier++) {
		struct drive *drive = place_reserve(engine, tier, need);
		if (drive)
			return drive;
	}
	for (enum tier tier = first; need->for_write && tier <= last; tier++) {
		struct drive_order order = place_order(engine, tier, need);
		for (unsigned i = 0; i < order.count; i++) {
			if (room_disk_bytes(order.drives[i]) > (int64_t)need->bytes) {
				room_overdraw(order.drives[i], need->bytes);
				return order.drives[i];
			}
		}
	}
	return NULL;
}
