#include "growth.h"

#include "base/clock.h"
#include "engine/core/work.h"
#include "engine/files/file_table.h"
#include "engine/files/orphans.h"
#include "engine/files/room.h"
#include "engine/files/trash.h"
#include "engine/files/writing.h"
#include "engine/state/queue_status.h"
#include "headroom.h"
#include "spill.h"

/* With this much free, eviction has many seconds in which to get ahead of any writer. */
#define AMPLE_FREE_BYTES (INT64_C(32) << 30)
/* A disk that can hold a file this large is not given up for a larger one. */
#define AMPLE_FILE_BYTES (INT64_C(128) << 30)
/* Ends the name of a work whose change the disk has refused, although it seemed to have room. */
#define REFUSED_MARK "!"

struct growth {
	struct lock lock; /* Held while room is made, since what one file gives up may do for the next. */
	atomic_uint_fast64_t claimed_bytes[LOCAL_TIERS]; /* By changes and spills under way. */
};

/* A file that waits for room. */
struct shortage {
	struct file *file;
	uint64_t more_bytes, bytes; /* What the change needs, and what the file has. */
	enum tier tier;
	bool refused;
	bool hopeless; /* No disk could hold it, even with nothing else of ours on it. */
};

struct growth *growth_new(void)
{
	struct growth *growth = g_new0(struct growth, 1);
	growth->lock = LOCK_OF_RANK(RANK_COMMAND);
	return growth;
}

/* The size of the largest file that the tier's disk could hold. */
static int64_t growth_reach_bytes(struct engine *engine, enum tier tier)
{
	if (!room_is_usable(engine, tier))
		return 0;
	struct totals totals = index_totals(engine->index);
	uint64_t ours_bytes = totals.tier[tier].used_bytes + room_reserved_bytes(engine);
	if (room_shares_disk(engine))
		ours_bytes += totals.tier[room_other_tier(tier)].used_bytes;
	return room_disk_bytes(engine, tier) + (int64_t)ours_bytes;
}

bool growth_is_ample(struct file *file)
{
	struct engine *engine = file->engine;
	if (room_disk_bytes(engine, file->tier) < AMPLE_FREE_BYTES)
		return false;
	if (!room_is_usable(engine, room_other_tier(file->tier)) || room_shares_disk(engine))
		return true;
	int64_t reach_bytes = growth_reach_bytes(engine, file->tier);
	return reach_bytes >= AMPLE_FILE_BYTES ||
	       reach_bytes >= growth_reach_bytes(engine, room_other_tier(file->tier));
}

static int growth_spill_work(struct engine *engine, const struct work *work, struct error *err)
{
	LOCKED(&engine->growth->lock); /* Each spill holds it. */
	return 0;
}

int growth_await_spill(struct file *file, struct waiter *waiter)
{
	if (!file->spilling)
		return 0;
	const struct work work = {.run = growth_spill_work, .id = file->ino, .pool = file->engine->move_pool};
	return work_await(file->engine, &work, waiter, WAIT_ROOM);
}

/* Frees the tier's disk of clean copies until it can take `bytes`. Returns whether it can. */
static bool growth_free(struct engine *engine, enum tier tier, uint64_t bytes)
{
	return headroom_free_disk(engine, tier, bytes + engine->growth->claimed_bytes[tier]);
}

static int growth_spill(const struct shortage *shortage, struct error *err)
{
	struct engine *engine = shortage->file->engine;
	enum tier to = room_other_tier(shortage->tier);
	uint64_t bytes = shortage->bytes + shortage->more_bytes;
	if (!room_is_usable(engine, to) || room_shares_disk(engine))
		return -ENOSPC;
	uint64_t clean_bytes = headroom_clean_bytes(engine, to);
	if (room_disk_bytes(engine, to) + (int64_t)clean_bytes < (int64_t)bytes)
		return -ENOSPC;
	room_overdraw(engine, to, bytes); /* Keeps readers' copies out. */
	engine->growth->claimed_bytes[to] += bytes;
	int r = growth_free(engine, to, 0) ? spill_run(shortage->file, to, err) : -ENOSPC;
	engine->growth->claimed_bytes[to] -= bytes;
	room_release(engine, to, bytes);
	return r;
}

/* Returns 0 if the change is worth another try, and -ENOSPC if only write-back can help now. */
static int growth_try(struct shortage *shortage, struct error *err)
{
	struct file *file = shortage->file;
	struct engine *engine = file->engine;
	LOCKED(&engine->growth->lock);
	bool movable;
	{
		LOCKED(&file->lock);
		if (!file->writers || file->tier != shortage->tier)
			return 0;
		TRY(writing_record_stat(file, false, err));
		shortage->bytes = file->disk_bytes;
		movable = !file->backing_id;
	}
	TRY(trash_empty(engine, err));
	int64_t bytes = (int64_t)(shortage->bytes + shortage->more_bytes);
	bool fits = growth_reach_bytes(engine, shortage->tier) >= bytes;
	shortage->hopeless =
		!fits && !(movable && growth_reach_bytes(engine, room_other_tier(shortage->tier)) >= bytes);
	if (fits && (shortage->refused ? headroom_drop_some(engine, shortage->tier, shortage->more_bytes)
				       : growth_free(engine, shortage->tier, shortage->more_bytes)))
		return 0;
	int r = movable ? growth_spill(shortage, err) : -ENOSPC;
	return r == -EBUSY ? -ENOSPC : r;
}

/* Another unflushed file may have just been closed, which the kernel reports a moment later. */
static bool growth_is_unsettled(struct engine *engine)
{
	return index_totals(engine->index).unflushed_files > 1 || orphans_any(engine) ||
	       room_reserved_bytes(engine) || engine->growth->claimed_bytes[TIER_HOT] ||
	       engine->growth->claimed_bytes[TIER_WARM];
}

static int growth_work(struct engine *engine, const struct work *work, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, work->id, &file));
	lock_take(&file->lock);
	struct shortage shortage = {file, g_ascii_strtoull(work->name, NULL, 10), .tier = file->tier,
				    .refused = g_str_has_suffix(work->name, REFUSED_MARK)};
	lock_release(&file->lock);
	room_note_writing(engine);
	int64_t settled_ns = clock_steady_ns() + FREEING_NS;
	for (bool last = false;;) {
		int r = growth_try(&shortage, err);
		if (r != -ENOSPC)
			return r;
		if (last || shortage.hopeless)
			return error_set(err, -ENOSPC,
					 "no local disk has room for inode %" PRIu64 " to grow to %s",
					 file->ino, units_size(shortage.bytes + shortage.more_bytes).text);
		r = queue_await_upload(engine, err);
		if (r == -ECANCELED)
			return r;
		if (r < 0 && r != -ENOENT)
			return error_set(err, -ENOSPC, "flash is full of data that cannot be flushed: %s",
					 err->text);
		/* One more try even so: an upload may have ended just before the wait began. */
		last = r == -ENOENT && (!growth_is_unsettled(engine) || clock_steady_ns() > settled_ns);
		if (r == -ENOENT)
			g_usleep(FREEING_POLL_US);
	}
}

static int growth_await(const struct growth_change *change, uint64_t bytes, bool refused)
{
	struct engine *engine = change->file->engine;
	g_autofree char *name = g_strdup_printf("%" PRIu64 "%s", bytes, refused ? REFUSED_MARK : "");
	const struct work work = {growth_work, change->file->ino, name, engine->move_pool};
	return work_await(engine, &work, change->waiter, WAIT_ROOM);
}

/* How much of the range lies beyond the blocks that the copy has. In a sparse file that is a guess. */
static uint64_t growth_new_bytes(const struct growth_change *change)
{
	struct stat copy;
	if (local_stat(file_local(change->file), file_copy_name(change->file), &copy) < 0)
		return 0;
	uint64_t end_bytes = change->offset_bytes + change->bytes;
	return MIN(change->bytes, end_bytes - MIN(end_bytes, (uint64_t)copy.st_blocks * 512));
}

int growth_begin(struct growth_change *change)
{
	struct file *file = change->file;
	struct engine *engine = file->engine;
	LOCKED(&file->lock);
	TRY(growth_await_spill(file, change->waiter));
	change->tier = file->tier;
	atomic_uint_fast64_t *claimed_bytes = &engine->growth->claimed_bytes[change->tier];
	uint64_t others_bytes = atomic_fetch_add(claimed_bytes, change->bytes);
	int64_t free_bytes = room_disk_bytes(engine, change->tier) - (int64_t)others_bytes;
	if (free_bytes < (int64_t)change->bytes && room_is_usable(engine, change->tier)) {
		uint64_t new_bytes = growth_new_bytes(change);
		if (new_bytes && free_bytes < (int64_t)new_bytes) {
			*claimed_bytes -= change->bytes;
			return growth_await(change, new_bytes, false);
		}
	}
	file->changes++;
	return 0;
}

int growth_end(struct growth_change *change, int result)
{
	struct engine *engine = change->file->engine;
	engine->growth->claimed_bytes[change->tier] -= change->bytes;
	change->file->changes--;
	if (result != -ENOSPC)
		return result;
	/* The first time, another writer may just have been quicker. */
	return growth_await(change, MAX(change->bytes, 1), change->waiter->waited & WAIT_ROOM);
}
