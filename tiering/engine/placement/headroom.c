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
	atomic_uint_fast64_t wanted_bytes[DRIVES_MAX];
};

struct headroom *headroom_new(void)
{
	return g_new0(struct headroom, 1);
}

/* A drive with half of its headroom spare, in the first tier that has one; or NULL. */
static struct drive *headroom_find(struct engine *engine)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		struct drive_order order = room_order(engine, tier);
		for (unsigned i = 0; i < order.count; i++)
			if (room_spare_bytes(order.drives[i]) >
			    (int64_t)room_headroom_bytes(order.drives[i]) / 2)
				return order.drives[i];
	}
	return NULL;
}

uint64_t headroom_clean_bytes(const struct drive *drive)
{
	struct copy_totals totals = drive_totals(drive);
	return totals.used_bytes - totals.unflushed_disk_bytes;
}

/* Evicts clean copies until `bytes` are spare, or none can go. */
static void headroom_evict(struct drive *drive, uint64_t bytes)
{
	struct engine *engine = drive->engine;
	for (uint64_t step_bytes = UINT64_MAX; step_bytes && !engine->stopping;) {
		int64_t spare_bytes = room_spare_bytes(drive);
		if (spare_bytes >= (int64_t)bytes)
			return;
		step_bytes = MIN(step_bytes, MIN(bytes - (uint64_t)spare_bytes, headroom_clean_bytes(drive)));
		step_bytes = MIN(step_bytes, HEADROOM_STEP_BYTES);
		struct need need = {
			.bytes = MIN((uint64_t)MAX(spare_bytes, 0) + step_bytes, drive->capacity_bytes),
			.forced = true,
			.for_write = true,
			.drive = drive,
			/* A drive that has only been shrunk has time to move its files down. */
			.hurried =
				spare_bytes < 0 && (room_is_writing(engine) || room_disk_bytes(drive) <= 0),
		};
		if (step_bytes && place_reserve(engine, drive->tier, &need)) {
			room_release(drive, need.bytes);
			if (room_spare_bytes(drive) <= spare_bytes)
				return; /* Writers are ahead; the next tick comes back. */
		} else {
			step_bytes /= 4; /* Some of the clean copies are in use. */
		}
	}
}

bool headroom_drop_some(struct drive *drive, uint64_t bytes)
{
	bytes += MIN(room_headroom_bytes(drive), HEADROOM_STEP_BYTES);
	uint64_t gone_bytes = 0;
	for (int tier = TIER_WARM; tier >= TIER_HOT; tier--)
		FOR_EACH_DRIVE_OF (other, drive->engine, tier)
			if (gone_bytes < bytes && (other == drive || room_shares_disk(drive, other)))
				gone_bytes += place_drop(other, bytes - gone_bytes);
	return gone_bytes;
}

bool headroom_free_disk(struct drive *drive, uint64_t bytes)
{
	struct engine *engine = drive->engine;
	for (bool dropped = true; room_is_usable(drive) && !engine->stopping;) {
		int64_t short_bytes = (int64_t)bytes - room_disk_bytes(drive);
		if (short_bytes <= 0 || !dropped)
			return short_bytes <= 0;
		dropped = headroom_drop_some(drive, (uint64_t)short_bytes);
		if (room_disk_bytes(drive) < (int64_t)bytes)
			local_settle_space(drive->local);
	}
	return false;
}

static int headroom_keep_work(struct engine *engine, const struct work *work, struct error *err)
{
	headroom_evict(&engine->drives[work->id], engine->headroom->wanted_bytes[work->id]);
	return 0;
}

void headroom_keep(struct drive *drive, uint64_t bytes)
{
	struct engine *engine = drive->engine;
	uint64_t capacity_bytes = drive->capacity_bytes, low_bytes = room_low_bytes(drive);
	if (drive_totals(drive).used_bytes > room_high_bytes(drive))
		bytes = MAX(bytes, capacity_bytes - MIN(low_bytes, capacity_bytes));
	engine->headroom->wanted_bytes[drive->number] = bytes;
	/* A drained drive has no capacity, and is emptied by moves alone. */
	if (!capacity_bytes || room_spare_bytes(drive) >= (int64_t)bytes)
		return;
	if (headroom_clean_bytes(drive))
		work_start(engine, &(struct work){.run = headroom_keep_work,
						  .id = drive->number,
						  .pool = engine->move_pool});
}

/* A drive whose disk can take more, whatever its capacity says; or NULL. */
static struct drive *headroom_find_disk(struct engine *engine, enum tier first, enum tier last)
{
	for (enum tier tier = first; tier <= last; tier++) {
		struct drive_order order = room_order(engine, tier);
		for (unsigned i = 0; i < order.count; i++)
			if (room_disk_bytes(order.drives[i]) > 0)
				return order.drives[i];
	}
	return NULL;
}

static bool headroom_free_any_disk(struct engine *engine)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		FOR_EACH_DRIVE_OF (drive, engine, tier)
			if (!drive->drained && headroom_free_disk(drive, 1))
				return true;
	return false;
}

static int headroom_wait_work(struct engine *engine, const struct work *work, struct error *err)
{
	for (;;) {
		TRY(trash_empty(engine, err));
		for (int tier = 0; tier < LOCAL_TIERS; tier++) {
			FOR_EACH_DRIVE_OF (drive, engine, tier)
				if (!drive->drained)
					headroom_evict(drive, room_headroom_bytes(drive));
			if (headroom_find(engine))
				return 0;
		}
		int r = queue_await_upload(engine, err);
		if (r == -ECANCELED)
			return r;
		/* Only open files hold the room. They may be waiting for this one, so the capacity gives way.
		 */
		if (r == -ENOENT && headroom_find_disk(engine, TIER_HOT, TIER_WARM))
			return 0;
		if (r < 0 && !headroom_find_disk(engine, TIER_HOT, TIER_WARM) &&
		    headroom_free_any_disk(engine))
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

/* Whether eviction could give some drive of the tier its headroom. */
static bool headroom_can_be_made(struct engine *engine, enum tier tier)
{
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		if (room_takes_copies(drive) && headroom_clean_bytes(drive) >= room_headroom_bytes(drive))
			return true;
	return false;
}

int headroom_choose_drive(struct engine *engine, struct waiter *waiter, struct drive **ret)
{
	room_note_writing(engine);
	*ret = headroom_find(engine);
	if (waiter->waited & WAIT_ROOM) {
		*ret = *ret ?: headroom_find_disk(engine, TIER_HOT, TIER_WARM) ?: drive_from(engine, TIER_HOT, LOCAL_TIERS);
		return 0;
	}
	if (*ret && ((*ret)->tier == TIER_HOT || !headroom_can_be_made(engine, TIER_HOT)))
		return 0;
	return work_await(engine, &(struct work){.run = headroom_wait_work, .pool = engine->move_pool},
			  waiter, WAIT_ROOM);
}

struct drive *headroom_follow_rules(struct drive *drive, const struct rule_result *rule_result)
{
	enum tier tier = drive->tier, other = room_other_tier(tier);
	bool better = rule_result_pin(rule_result) == other ||
		      (!rule_result_allows(rule_result, tier) && rule_result_allows(rule_result, other));
	return (better ? headroom_find_disk(drive->engine, other, other) : NULL) ?: drive;
}

int headroom_choose_again(struct drive *drive, int result, struct waiter *waiter)
{
	struct engine *engine = drive->engine;
	if (!health_drive_is_failing(drive, NULL) || waiter->waited & WAIT_DISK)
		return result;
	return work_await(engine, &(struct work){.run = headroom_wait_work, .pool = engine->move_pool},
			  waiter, WAIT_ROOM | WAIT_DISK);
}
