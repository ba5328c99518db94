#include "sync.h"

#include "base/crash.h"
#include "engine/core/health.h"
#include "engine/core/work.h"

struct sync {
	atomic_bool unsynced;
	atomic_uint_fast64_t synced_stamps[DRIVES_MAX];
};

struct sync *sync_new(const struct meta *meta)
{
	struct sync *sync = g_new0(struct sync, 1);
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		sync->synced_stamps[number] = MAX(meta->synced_stamp, meta->drives[number].synced_stamp);
	return sync;
}

bool sync_is_needed(struct engine *engine)
{
	return engine->sync->unsynced;
}

void sync_note_needed(struct engine *engine)
{
	engine->sync->unsynced = true;
}

bool sync_covers(struct engine *engine, const struct copy *copy)
{
	return copy->stamp <= engine->sync->synced_stamps[copy->drive];
}

uint64_t sync_stamp(const struct drive *drive)
{
	return drive->engine->sync->synced_stamps[drive->number];
}

static int sync_drive(struct drive *drive, struct error *err)
{
	/* A disk reports lost writes only once, so no sync counts until its copies were checked. */
	if (health_drive_is_failing(drive, err))
		return -EIO;
	return syncfs(drive->local->fd) < 0 ? health_local_error(drive, -errno, "sync", err) : 0;
}

static int sync_record(struct engine *engine, uint64_t stamp, const bool synced[DRIVES_MAX], bool all,
		       struct error *err)
{
	TRANSACTION(engine->index);
	struct meta meta;
	TRY(index_get_meta(engine->index, &meta));
	meta.synced_stamp = all ? stamp : meta.synced_stamp;
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		if (synced[number])
			meta.drives[number].synced_stamp = stamp;
	index_put_meta(engine->index, &meta);
	TRY(index_commit(engine->index, err));
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		if (synced[number])
			engine->sync->synced_stamps[number] = stamp;
	return 0;
}

int sync_tiers(struct engine *engine, struct error *err)
{
	engine->sync->unsynced = false;
	uint64_t stamp = index_last_id(engine->index);
	bool synced[DRIVES_MAX] = {false};
	int failure = 0;
	FOR_EACH_DRIVE (drive, engine) {
		int r = sync_drive(drive, err);
		synced[drive->number] = r == 0;
		if (r == 0)
			continue;
		failure = r;
		if (!health_drive_is_failing(drive, NULL)) /* Otherwise its probe asks, once it is well. */
			engine->sync->unsynced = true;
		else if (drive->holds_index && health_is_stalled(drive)) /* So would a write to the index. */
			return r;
	}
	CRASH_POINT("sync.tiers");
	TRY(sync_record(engine, stamp, synced, !failure, err));
	return failure;
}

static int sync_work(struct engine *engine, const struct work *work, struct error *err)
{
	sync_tiers(engine, &(struct error){""}); /* Whatever failed has said so. */
	FOR_EACH_DRIVE (drive, engine)
		if (drive->holds_index && health_drive_is_failing(drive, NULL))
			return 0;
	return index_sync_all(engine->index, err);
}

void sync_soon(struct engine *engine)
{
	work_start(engine, &(struct work){.run = sync_work, .pool = engine->move_pool});
}
