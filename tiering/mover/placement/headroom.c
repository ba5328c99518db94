/* Room for writers: evicting ahead of them, and making them wait for write-back. */
#include "mover/health.h"
#include "mover/placement/place.h"
#include "mover/upkeep.h"
#include "mover/writeback/writeback.h"

#define HEADROOM_STEP_BYTES (UINT64_C(64) << 20)
/* A removed file gives up its room a moment after unlink() returns. */
#define FREEING_NS (2 * NS_PER_S)
#define FREEING_POLL_US 5000
#define RECOVERY_POLL_NS (50 * NS_PER_MS)

/* The first tier with half of its headroom spare, or -1. */
static int headroom_find(struct tiers *tiers)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (place_spare_bytes(tiers, tier) > (int64_t)place_headroom_bytes(tiers, tier) / 2)
			return tier;
	return -1;
}

static uint64_t headroom_clean_bytes(struct tiers *tiers, enum tier tier)
{
	struct totals totals = index_totals(tiers->index);
	return totals.tier[tier].used_bytes - totals.tier[tier].unflushed_disk_bytes;
}

/* Evicts clean copies until `bytes` are spare, or none can go. */
static void headroom_evict(struct tiers *tiers, enum tier tier, uint64_t bytes)
{
	for (uint64_t step_bytes = UINT64_MAX; step_bytes && !tiers->stopping;) {
		int64_t spare_bytes = place_spare_bytes(tiers, tier);
		if (spare_bytes >= (int64_t)bytes)
			return;
		step_bytes = MIN(step_bytes,
				 MIN(bytes - (uint64_t)spare_bytes, headroom_clean_bytes(tiers, tier)));
		step_bytes = MIN(step_bytes, HEADROOM_STEP_BYTES);
		struct need need = {
			.bytes = MIN((uint64_t)MAX(spare_bytes, 0) + step_bytes,
				     tiers->tier[tier].capacity_bytes),
			.forced = true,
			.for_write = true,
			/* A tier that has only been shrunk has time to move its files down. */
			.hurried = spare_bytes < 0 &&
				   (place_is_writing(tiers) || place_disk_bytes(tiers, tier) <= 0),
		};
		if (step_bytes && place_reserve(tiers, tier, &need)) {
			place_release(tiers, tier, need.bytes);
			if (place_spare_bytes(tiers, tier) <= spare_bytes)
				return; /* Writers are ahead; the next tick comes back. */
		} else {
			step_bytes /= 4; /* Some of the clean copies are in use. */
		}
	}
}

static int headroom_keep_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	headroom_evict(tiers, (enum tier)job->id, tiers->tier[job->id].wanted_spare_bytes);
	return 0;
}

void headroom_keep(struct tiers *tiers, enum tier tier, uint64_t bytes)
{
	uint64_t capacity_bytes = tiers->tier[tier].capacity_bytes, low_bytes = place_low_bytes(tiers, tier);
	if (index_totals(tiers->index).tier[tier].used_bytes > place_high_bytes(tiers, tier))
		bytes = MAX(bytes, capacity_bytes - MIN(low_bytes, capacity_bytes));
	tiers->tier[tier].wanted_spare_bytes = bytes;
	if (!tiers->tier[tier].local || place_spare_bytes(tiers, tier) >= (int64_t)bytes)
		return;
	if (headroom_clean_bytes(tiers, tier))
		job_start(tiers,
			  &(struct job){.run = headroom_keep_job, .id = tier, .pool = tiers->move_pool});
}

/* A tier whose disk can take more, whatever its capacity says, or -1. */
static int headroom_find_disk(struct tiers *tiers)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (place_disk_bytes(tiers, tier) > 0)
			return tier;
	return -1;
}

static int headroom_wait_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	for (;;) {
		TRY(upkeep_empty_trash(tiers, err));
		for (int tier = 0; tier < LOCAL_TIERS; tier++) {
			headroom_evict(tiers, tier, place_headroom_bytes(tiers, tier));
			if (headroom_find(tiers) >= 0)
				return 0;
		}
		int r = writeback_await_upload(tiers, err);
		if (r == -ECANCELED)
			return r;
		/* Only open files hold the room. They may be waiting for this one, so the capacity gives way.
		 */
		if (r == -ENOENT && headroom_find_disk(tiers) >= 0)
			return 0;
		if (r == -ENOENT && (orphans_any(tiers) || place_reserved_bytes(tiers)) &&
		    clock_steady_ns() - job->since_ns < FREEING_NS) {
			g_usleep(FREEING_POLL_US);
			continue;
		}
		if (r < 0 && health_expects_recovery(tiers) && health_rest(tiers, RECOVERY_POLL_NS))
			continue;
		if (r == -ENOENT)
			return error_set(err, -ENOSPC,
					 "the hot and warm disks are full or failing; see 'tierfs status'");
		if (r < 0)
			return error_set(err, -ENOSPC, "flash is full of data that cannot be flushed: %s",
					 err->text);
	}
}

int headroom_choose_tier(struct tiers *tiers, struct waiter *waiter)
{
	place_note_writing(tiers);
	int tier = headroom_find(tiers);
	if (waiter->waited & WAIT_ROOM)
		return tier >= 0 ? tier : MAX(headroom_find_disk(tiers), TIER_HOT);
	if (tier == TIER_HOT ||
	    (tier >= 0 && headroom_clean_bytes(tiers, TIER_HOT) < place_headroom_bytes(tiers, TIER_HOT)))
		return tier;
	return job_await(tiers, &(struct job){.run = headroom_wait_job, .pool = tiers->move_pool}, waiter,
			 WAIT_ROOM);
}

enum tier headroom_follow_rules(struct tiers *tiers, enum tier tier, const struct ruling *ruling)
{
	enum tier other = tier == TIER_HOT ? TIER_WARM : TIER_HOT;
	bool better =
		ruling_pin(ruling) == other || (!ruling_allows(ruling, tier) && ruling_allows(ruling, other));
	return better && place_disk_bytes(tiers, other) > 0 ? other : tier;
}

int headroom_choose_again(struct tiers *tiers, enum tier tier, int result, struct waiter *waiter)
{
	if (!health_is_failing(tiers, tier, NULL) || waiter->waited & WAIT_DISK)
		return result;
	return job_await(tiers, &(struct job){.run = headroom_wait_job, .pool = tiers->move_pool}, waiter,
			 WAIT_ROOM | WAIT_DISK);
}
