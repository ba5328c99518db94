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
	uint64_t reserved_bytes[DRIVES_MAX];
	_Atomic uint32_t turns[LOCAL_TIERS];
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

uint64_t room_headroom_bytes(const struct drive *drive)
{
	return MIN(drive->capacity_bytes / 16, HEADROOM_BYTES_MAX);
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

static uint64_t room_share_bytes(const struct drive *drive, double share)
{
	uint64_t capacity_bytes = drive->capacity_bytes;
	return share < 1 ? (uint64_t)((double)capacity_bytes * share) : capacity_bytes;
}

uint64_t room_low_bytes(const struct drive *drive)
{
	return room_share_bytes(drive, drive->engine->room->low_share);
}

uint64_t room_high_bytes(const struct drive *drive)
{
	return room_share_bytes(drive, drive->engine->room->high_share);
}

bool room_is_usable(const struct drive *drive)
{
	return drive->local && !health_drive_is_failing(drive, NULL);
}

bool room_takes_copies(const struct drive *drive)
{
	return !drive->drained && room_is_usable(drive);
}

struct drive_order room_order(struct engine *engine, enum tier tier)
{
	struct drive_order all = {0};
	double total_bytes = 0;
	FOR_EACH_DRIVE_OF (drive, engine, tier) {
		if (!room_takes_copies(drive))
			continue;
		all.drives[all.count++] = drive;
		total_bytes += (double)drive->capacity_bytes;
	}
	if (all.count < 2)
		return all;
	/* Steps of the golden ratio fall evenly, however few are taken. */
	uint32_t turn = atomic_fetch_add(&engine->room->turns[tier], 0x9e3779b9U);
	double point_bytes = total_bytes * turn / UINT32_MAX;
	unsigned first = 0;
	while (first + 1 < all.count && (point_bytes -= (double)all.drives[first]->capacity_bytes) >= 0)
		first++;
	struct drive_order order = {all.count};
	for (unsigned i = 0; i < all.count; i++)
		order.drives[i] = all.drives[(first + i) % all.count];
	return order;
}

int64_t room_disk_bytes(const struct drive *drive)
{
	struct local_space space;
	if (!room_is_usable(drive) || local_space(drive->local, &space) < 0 ||
	    space.free_files < DISK_FLOOR_FILES)
		return 0;
	uint64_t owed_bytes = drive->holds_index ? drive->engine->room->ballast_missing_bytes : 0;
	return (int64_t)(space.free_bytes - owed_bytes - MIN(space.total_bytes / 32, DISK_FLOOR_BYTES_MAX));
}

bool room_shares_disk(const struct drive *one, const struct drive *other)
{
	return one->disk == other->disk && room_is_usable(one) && room_is_usable(other);
}

/* Needs the lock. */
static int64_t room_count_free(const struct drive *drive, int64_t disk_bytes, enum room_user user)
{
	struct room *room = drive->engine->room;
	FOR_EACH_DRIVE_OF (other, drive->engine, drive->tier)
		if (other != drive && other->disk == drive->disk)
			disk_bytes -= (int64_t)room->reserved_bytes[other->number];
	int64_t used_bytes = (int64_t)drive_totals(drive).used_bytes;
	int64_t bytes = MIN((int64_t)drive->capacity_bytes - used_bytes, disk_bytes);
	int64_t last_write_ns = room->last_write_ns;
	if (user == ROOM_FOR_READER && last_write_ns && clock_steady_ns() - last_write_ns < HEADROOM_KEPT_NS)
		bytes -= (int64_t)room_headroom_bytes(drive);
	if (user != ROOM_FOR_WRITER) {
		uint64_t mark_bytes =
			user == ROOM_FOR_READER ? room_low_bytes(drive) : room_high_bytes(drive);
		bytes = MIN(bytes, (int64_t)mark_bytes - used_bytes);
	}
	return bytes - (int64_t)room->reserved_bytes[drive->number];
}

static int64_t room_measure(const struct drive *drive, enum room_user user)
{
	int64_t disk_bytes = room_disk_bytes(drive);
	LOCKED(&drive->engine->room->lock);
	return room_count_free(drive, disk_bytes, user);
}

int64_t room_free_bytes(const struct drive *drive)
{
	return room_measure(drive, ROOM_FOR_READER);
}

int64_t room_spare_bytes(const struct drive *drive)
{
	return room_measure(drive, ROOM_FOR_WRITER);
}

bool room_try(struct drive *drive, uint64_t bytes, enum room_user user)
{
	int64_t disk_bytes = room_disk_bytes(drive);
	LOCKED(&drive->engine->room->lock);
	if (disk_bytes <= 0 || room_count_free(drive, disk_bytes, user) < (int64_t)bytes)
		return false;
	drive->engine->room->reserved_bytes[drive->number] += bytes;
	return true;
}

void room_overdraw(struct drive *drive, uint64_t bytes)
{
	LOCKED(&drive->engine->room->lock);
	drive->engine->room->reserved_bytes[drive->number] += bytes;
}

void room_release(struct drive *drive, uint64_t bytes)
{
	LOCKED(&drive->engine->room->lock);
	drive->engine->room->reserved_bytes[drive->number] -= bytes;
}

uint64_t room_reserved_bytes(struct engine *engine)
{
	uint64_t bytes = 0;
	LOCKED(&engine->room->lock);
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		bytes += engine->room->reserved_bytes[number];
	return bytes;
}

bool room_await(struct drive *drive, uint64_t bytes, enum room_user user)
{
	struct engine *engine = drive->engine;
	int64_t until_ns = clock_steady_ns() + (user == ROOM_FOR_COMMAND ? SETTLE_NS : 0);
	for (;; g_usleep(SETTLE_POLL_US)) {
		int64_t disk_bytes = room_disk_bytes(drive);
		LOCKED(&engine->room->lock);
		if (room_count_free(drive, disk_bytes, user) >= 0)
			return true;
		if (engine->room->reserved_bytes[drive->number] <= bytes || engine->stopping ||
		    clock_steady_ns() >= until_ns)
			return false;
	}
}

int64_t room_reserve(struct drive *drive, uint64_t bytes, enum room_user user)
{
	int64_t disk_bytes = room_disk_bytes(drive);
	LOCKED(&drive->engine->room->lock);
	int64_t free_bytes = room_count_free(drive, disk_bytes, user);
	drive->engine->room->reserved_bytes[drive->number] += bytes;
	return (int64_t)bytes - MAX(free_bytes, 0);
}

int64_t room_tier_disk_bytes(struct engine *engine, enum tier tier)
{
	int64_t bytes = 0;
	FOR_EACH_DRIVE_OF (drive, engine, tier) {
		bool counted = drive->drained;
		FOR_EACH_DRIVE_OF (other, engine, tier)
			counted |= other < drive && !other->drained && room_shares_disk(drive, other);
		bytes += counted ? 0 : MAX(room_disk_bytes(drive), 0);
	}
	return bytes;
}

int64_t room_tier_free_bytes(struct engine *engine, enum tier tier)
{
	int64_t bytes = 0;
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		bytes += room_takes_copies(drive) ? MAX(room_free_bytes(drive), 0) : 0;
	return engine->tier[tier].drives > 1 ? MIN(bytes, room_tier_disk_bytes(engine, tier)) : bytes;
}

uint64_t room_tier_high_bytes(struct engine *engine, enum tier tier)
{
	uint64_t bytes = 0;
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		bytes += room_high_bytes(drive);
	return bytes;
}

uint64_t room_tier_headroom_bytes(struct engine *engine, enum tier tier)
{
	uint64_t bytes = 0;
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		bytes += room_headroom_bytes(drive);
	return bytes;
}

uint64_t room_tier_largest_bytes(struct engine *engine, enum tier tier)
{
	uint64_t bytes = 0;
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		bytes = MAX(bytes, drive->capacity_bytes);
	return bytes;
}

void room_set_ballast_missing(struct engine *engine, uint64_t bytes)
{
	engine->room->ballast_missing_bytes = bytes;
}

uint64_t room_ballast_missing_bytes(struct engine *engine)
{
	return engine->room->ballast_missing_bytes;
}
