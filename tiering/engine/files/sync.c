#include "sync.h"

#include "base/crash.h"
#include "engine/core/health.h"
#include "engine/core/work.h"

struct sync {
	atomic_bool unsynced;
	atomic_uint_fast64_t synced_stamp;
};

struct sync *sync_new(uint64_t synced_stamp)
{
	struct sync *sync = g_new0(struct sync, 1);
	sync->synced_stamp = synced_stamp;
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

bool sync_covers(struct engine *engine, uint64_t stamp)
{
	return stamp <= engine->sync->synced_stamp;
}

int sync_tiers(struct engine *engine, struct error *err)
{
	engine->sync->unsynced = false;
	uint64_t stamp = index_last_id(engine->index);
	int r = 0;
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		/* A disk reports lost writes only once, so no sync counts until its copies were checked. */
		if (health_is_failing(engine, tier, err))
			r = -EIO;
		else if (engine->tier[tier].local && syncfs(engine->tier[tier].local->fd) < 0)
			r = health_local_error(engine, tier, -errno, "sync", err);
	}
	if (r < 0) {
		engine->sync->unsynced = true;
		return r;
	}
	CRASH_POINT("sync.tiers");

	TRANSACTION(engine->index);
	struct meta meta;
	TRY(index_get_meta(engine->index, &meta));
	meta.synced_stamp = stamp;
	index_put_meta(engine->index, &meta);
	TRY(index_commit(engine->index, err));
	engine->sync->synced_stamp = stamp;
	return 0;
}

static int sync_work(struct engine *engine, const struct work *work, struct error *err)
{
	if (sync_tiers(engine, &(struct error){""}) < 0) /* Whatever failed has said so. */
		return 0;
	return index_sync_all(engine->index, err);
}

void sync_soon(struct engine *engine)
{
	work_start(engine, &(struct work){.run = sync_work, .pool = engine->move_pool});
}
