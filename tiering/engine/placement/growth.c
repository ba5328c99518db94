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

struct growth {
	struct lock lock; /* Held while room is made, since what one file gives up may do for the next. */
	atomic_uint_fast64_t claimed_bytes[DRIVES_MAX]; /* By changes and spills under way. */
};

/* A file that waits for room. */
struct shortage {
	struct file *file;
	uint64_t more_bytes, bytes; /* What the change needs, and what the file has. */
	struct drive *drive;
	bool refused, draining;
	bool hopeless; /* No disk could hold it, even with nothing else of ours on it. */
};

struct growth *growth_new(void)
{
	struct growth *growth = g_new0(struct growth, 1);
	growth->lock = LOCK_OF_RANK(RANK_COMMAND);
	return growth;
}

/* The size of the largest file that the drive's disk could hold. */
static int64_t growth_reach_bytes(const struct drive *drive)
{
	if (!room_is_usable(drive))
		return 0;
	uint64_t ours_bytes = room_reserved_bytes(drive->engine);
	FOR_EACH_DRIVE (other, drive->engine)
		ours_bytes += room_shares_disk(drive, other) ? drive_totals(other).used_bytes : 0;
	return room_disk_bytes(drive) + (int64_t)ours_bytes;
}

static bool growth_may_spill(const struct drive *from, const struct drive *to)
{
	return room_takes_copies(to) && to != from && (from->drained || !room_shares_disk(from, to));
}

/* The same, of the disks that a file on this drive could go to. */
static int64_t growth_reach_elsewhere_bytes(const struct drive *drive)
{
	int64_t bytes = 0;
	FOR_EACH_DRIVE (other, drive->engine)
		if (growth_may_spill(drive, other))
			bytes = MAX(bytes, growth_reach_bytes(other));
	return bytes;
}

bool growth_is_ample(struct file *file)
{
	if (room_disk_bytes(file->drive) < AMPLE_FREE_BYTES)
		return false;
	int64_t elsewhere_bytes = growth_reach_elsewhere_bytes(file->drive);
	return !elsewhere_bytes || growth_reach_bytes(file->drive) >= MIN(AMPLE_FILE_BYTES, elsewhere_bytes);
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

/* Frees the drive's disk of clean copies until it can take `bytes`. Returns whether it can. */
static bool growth_free(struct drive *drive, uint64_t bytes)
{
	return headroom_free_disk(drive, bytes + drive->engine->growth->claimed_bytes[drive->number]);
}

/* The drive whose disk could take the most, in the file's own tier if one there can take `bytes`; or NULL. */
static struct drive *growth_choose_refuge(const struct drive *from, uint64_t bytes)
{
	struct drive *best = NULL;
	int64_t best_bytes = (int64_t)bytes;
	for (unsigned i = 0; i < LOCAL_TIERS && !best; i++) {
		FOR_EACH_DRIVE_OF (to, from->engine, i ? room_other_tier(from->tier) : from->tier) {
			int64_t room_bytes = room_disk_bytes(to) + (int64_t)headroom_clean_bytes(to);
			if (growth_may_spill(from, to) && room_bytes >= best_bytes) {
				best = to;
				best_bytes = room_bytes;
			}
		}
	}
	return best;
}

static int growth_spill(const struct shortage *shortage, struct error *err)
{
	struct engine *engine = shortage->file->engine;
	uint64_t bytes = shortage->bytes + shortage->more_bytes;
	struct drive *to = growth_choose_refuge(shortage->drive, bytes);
	if (!to)
		return -ENOSPC;
	room_overdraw(to, bytes); /* Keeps readers' copies out. */
	engine->growth->claimed_bytes[to->number] += bytes;
	int r = growth_free(to, 0) ? spill_run(shortage->file, to, !shortage->draining, err) : -ENOSPC;
	engine->growth->claimed_bytes[to->number] -= bytes;
	room_release(to, bytes);
	return r;
}

int growth_carry_off(struct file *file, const struct drive *from, struct error *err)
{
	LOCKED(&file->engine->growth->lock);
	struct shortage shortage = {file, .draining = true};
	{
		LOCKED(&file->lock);
		if (!file->plain || file->drive != from)
			return 0;
		TRY(writing_record_stat(file, false, err));
		if (!file->handles)
			file_release_copy(file);
		if (file->backing_id)
			return error_set(err, -EBUSY, "it is open");
		shortage.bytes = file->disk_bytes;
		shortage.drive = file->drive;
	}
	int r = growth_spill(&shortage, err);
	return r == -ENOSPC ? error_set(err, r, "it is unflushed, and no other drive has room for it") : r;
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
		if (!file->writers || file->drive != shortage->drive)
			return 0;
		TRY(writing_record_stat(file, false, err));
		shortage->bytes = file->disk_bytes;
		movable = !file->backing_id;
	}
	TRY(trash_empty(engine, err));
	int64_t bytes = (int64_t)(shortage->bytes + shortage->more_bytes);
	bool fits = growth_reach_bytes(shortage->drive) >= bytes;
	shortage->hopeless = !fits && !(movable && growth_reach_elsewhere_bytes(shortage->drive) >= bytes);
	if (fits && (shortage->refused ? headroom_drop_some(shortage->drive, shortage->more_bytes)
				       : growth_free(shortage->drive, shortage->more_bytes)))
		return 0;
	int r = movable ? growth_spill(shortage, err) : -ENOSPC;
	return r == -EBUSY ? -ENOSPC : r;
}

/* Another unflushed file may have just been closed, which the kernel reports a moment later. */
static bool growth_is_unsettled(struct engine *engine)
{
	FOR_EACH_DRIVE (drive, engine)
		if (engine->growth->claimed_bytes[drive->number])
			return true;
	return index_totals(engine->index).unflushed_files > 1 || orphans_any(engine) ||
	       room_reserved_bytes(engine);
}

/* The work's name is the number of bytes, so that only changes of one size share it. */
static int growth_make_room(struct engine *engine, const struct work *work, bool refused, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, work->id, &file));
	lock_take(&file->lock);
	struct shortage shortage = {file, g_ascii_strtoull(work->name, NULL, 10), .drive = file->drive,
				    .refused = refused};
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

static int growth_work(struct engine *engine, const struct work *work, struct error *err)
{
	return growth_make_room(engine, work, false, err);
}

/* For a change that the disk has refused, although it seemed to have room. */
static int growth_refused_work(struct engine *engine, const struct work *work, struct error *err)
{
	return growth_make_room(engine, work, true, err);
}

static int growth_await(const struct growth_change *change, uint64_t bytes, bool refused)
{
	struct engine *engine = change->file->engine;
	g_autofree char *name = g_strdup_printf("%" PRIu64, bytes);
	const struct work work = {refused ? growth_refused_work : growth_work, change->file->ino, name,
				  engine->move_pool};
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
	change->drive = file->drive;
	atomic_uint_fast64_t *claimed_bytes = &engine->growth->claimed_bytes[change->drive->number];
	uint64_t others_bytes = atomic_fetch_add(claimed_bytes, change->bytes);
	int64_t free_bytes = room_disk_bytes(change->drive) - (int64_t)others_bytes;
	if (free_bytes < (int64_t)change->bytes && room_is_usable(change->drive)) {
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
	engine->growth->claimed_bytes[change->drive->number] -= change->bytes;
	change->file->changes--;
	if (result != -ENOSPC && result != -EDQUOT)
		return result;
	/* The first time, another writer may just have been quicker. */
	return growth_await(change, MAX(change->bytes, 1), change->waiter->waited & WAIT_ROOM);
}
