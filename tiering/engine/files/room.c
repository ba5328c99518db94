#include "room.h"

#include "base/clock.h"
#include "engine/core/health.h"

#define HEADROOM_BYTES_MAX (UINT64_C(256) << 20)

#define HEADROOM_KEPT_NS (600 * NS_PER_S)

/* Left free on the disk itself, whatever the capacity says, for the index and for the disk's other users. */
#define DISK_FLOOR_BYTES_MAX (UINT64_C(256) << 20)

#define DISK_FLOOR_FILES 64

#define SETTLE_NS (2 * NS_PER_S)

#define SETTLE_POLL_US 5000

#define WRITING_NS (2 * NS_PER_S)

struct room {
	struct lock lock;
	uint64_t reserved_bytes[LOCAL_TIERS];
	atomic_int_fast64_t last_write_ns;
	_Atomic double low_share, high_share;
	atomic_uint_fast64_t ballast_missing_bytes;
};

struct room *room_new(void)
{
	struct room *room = g_new0(struct room, 1);
	room->lock = LOCK_OF_RANK(RANK_LEAF);
	room->low_share = room->high_share = 1;
	return room;
}

uint64_t room_headroom_bytes(struct engine *engine, enum tier tier)
{
	return MIN(engine->tier[tier].capacity_bytes / 16, HEADROOM_BYTES_MAX);
}

void room_note_writing(struct engine *engine)
{
	engine->room->last_write_ns = clock_steady_ns();
}

bool room_is_writing(struct engine *engine)
{
	int64_t last_write_ns = engine->room->last_write_ns;
	return last_write_ns && clock_steady_ns() - last_write_ns < WRITING_NS;
}

void room_set_watermarks(struct engine *engine, const struct config *config)
{
	double low_percent = config->low_watermark_percent;
	engine->room->high_share = config->high_watermark_percent / 100;
	engine->room->low_share = (low_percent > 0 ? low_percent : config->high_watermark_percent) / 100;
}

static uint64_t room_share_bytes(struct engine *engine, enum tier tier, double share)
{
	uint64_t capacity_bytes = engine->tier[tier].capacity_bytes;
	return share < 1 ? (uint64_t)((double)capacity_bytes * share) : capacity_bytes;
}

uint64_t room_low_bytes(struct engine *engine, enum tier tier)
{
	return room_share_bytes(engine, tier, engine->room->low_share);
}

uint64_t room_high_bytes(struct engine *engine, enum tier tier)
{
	return room_share_bytes(engine, tier, engine->room->high_share);
}

bool room_is_usable(struct engine *engine, enum tier tier)
{
	return engine->tier[tier].local && !health_is_failing(engine, tier, NULL);
}

int64_t room_disk_bytes(struct engine *engine, enum tier tier)
{
	struct local_space space;
	if (!room_is_usable(engine, tier) || local_space(engine->tier[tier].local, &space) < 0 ||
	    space.free_files < DISK_FLOOR_FILES)
		return 0;
	uint64_t owed_bytes = engine->tier[tier].holds_index ? engine->room->ballast_missing_bytes : 0;
	return (int64_t)(space.free_bytes - owed_bytes - MIN(space.total_bytes / 32, DISK_FLOOR_BYTES_MAX));
}

bool room_shares_disk(struct engine *engine)
{
	struct stat hot, warm;
	return room_is_usable(engine, TIER_HOT) && room_is_usable(engine, TIER_WARM) &&
	       fstat(engine->tier[TIER_HOT].local->fd, &hot) == 0 &&
	       fstat(engine->tier[TIER_WARM].local->fd, &warm) == 0 && hot.st_dev == warm.st_dev;
}

/* Needs the lock. */
static int64_t room_count_free(struct engine *engine, enum tier tier, int64_t disk_bytes, enum room_user user)
{
	int64_t used_bytes = (int64_t)index_totals(engine->index).tier[tier].used_bytes;
	int64_t bytes = MIN((int64_t)engine->tier[tier].capacity_bytes - used_bytes, disk_bytes);
	int64_t last_write_ns = engine->room->last_write_ns;
	if (user == ROOM_FOR_READER && last_write_ns && clock_steady_ns() - last_write_ns < HEADROOM_KEPT_NS)
		bytes -= (int64_t)room_headroom_bytes(engine, tier);
	if (user != ROOM_FOR_WRITER) {
		uint64_t mark_bytes = user == ROOM_FOR_READER ? room_low_bytes(engine, tier)
							      : room_high_bytes(engine, tier);
		bytes = MIN(bytes, (int64_t)mark_bytes - used_bytes);
	}
	return bytes - (int64_t)engine->room->reserved_bytes[tier];
}

static int64_t room_measure(struct engine *engine, enum tier tier, enum room_user user)
{
	int64_t disk_bytes = room_disk_bytes(engine, tier);
	LOCKED(&engine->room->lock);
	return room_count_free(engine, tier, disk_bytes, user);
}

int64_t room_free_bytes(struct engine *engine, enum tier tier)
{
	return room_measure(engine, tier, ROOM_FOR_READER);
}

int64_t room_spare_bytes(struct engine *engine, enum tier tier)
{
	return room_measure(engine, tier, ROOM_FOR_WRITER);
}

bool room_try(struct engine *engine, enum tier tier, uint64_t bytes)
{
	int64_t disk_bytes = room_disk_bytes(engine, tier);
	LOCKED(&engine->room->lock);
	if (disk_bytes <= 0 || room_count_free(engine, tier, disk_bytes, ROOM_FOR_READER) < (int64_t)bytes)
		return false;
	engine->room->reserved_bytes[tier] += bytes;
	return true;
}

void room_overdraw(struct engine *engine, enum tier tier, uint64_t bytes)
{
	LOCKED(&engine->room->lock);
	engine->room->reserved_bytes[tier] += bytes;
}

void room_release(struct engine *engine, enum tier tier, uint64_t bytes)
{
	LOCKED(&engine->room->lock);
	engine->room->reserved_bytes[tier] -= bytes;
}

uint64_t room_reserved_bytes(struct engine *engine)
{
	LOCKED(&engine->room->lock);
	return engine->room->reserved_bytes[TIER_HOT] + engine->room->reserved_bytes[TIER_WARM];
}

bool room_await(struct engine *engine, enum tier tier, uint64_t bytes, enum room_user user)
{
	int64_t until_ns = clock_steady_ns() + (user == ROOM_FOR_COMMAND ? SETTLE_NS : 0);
	for (;; g_usleep(SETTLE_POLL_US)) {
		int64_t disk_bytes = room_disk_bytes(engine, tier);
		LOCKED(&engine->room->lock);
		if (room_count_free(engine, tier, disk_bytes, user) >= 0)
			return true;
		if (engine->room->reserved_bytes[tier] <= bytes || engine->stopping ||
		    clock_steady_ns() >= until_ns)
			return false;
	}
}

int64_t room_reserve(struct engine *engine, enum tier tier, uint64_t bytes, enum room_user user)
{
	int64_t disk_bytes = room_disk_bytes(engine, tier);
	LOCKED(&engine->room->lock);
	int64_t free_bytes = room_count_free(engine, tier, disk_bytes, user);
	engine->room->reserved_bytes[tier] += bytes;
	return (int64_t)bytes - MAX(free_bytes, 0);
}

void room_set_ballast_missing(struct engine *engine, uint64_t bytes)
{
	engine->room->ballast_missing_bytes = bytes;
}

uint64_t room_ballast_missing_bytes(struct engine *engine)
{
	return engine->room->ballast_missing_bytes;
}
