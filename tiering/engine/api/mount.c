#include "engine/mount.h"

#include "base/crash.h"
#include "base/log.h"
#include "base/pool.h"
#include "engine/commands/tuning.h"
#include "engine/commands/version_staging.h"
#include "engine/core/health.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/orphans.h"
#include "engine/files/stream_table.h"
#include "engine/files/sync.h"
#include "engine/files/tier_recorder.h"
#include "engine/files/trash.h"
#include "engine/mount/attach.h"
#include "engine/mount/probe.h"
#include "engine/mount/tick.h"
#include "engine/namespace/refresher.h"
#include "engine/namespace/scan.h"
#include "engine/prefetch/plan.h"
#include "engine/prefetch/prefetch.h"
#include "engine/repair/disk_life.h"
#include "engine/repair/recover.h"
#include "engine/repair/schedule.h"
#include "engine/repair/sweep.h"
#include "engine/state/bandwidth.h"
#include "engine/state/pin_table.h"
#include "engine/state/queue_status.h"
#include "engine/state/user_pins.h"
#include "engine/versions/catalog.h"
#include "engine/versions/imports.h"
#include "engine/writeback/drain.h"
#include "engine/writeback/writeback.h"
#include "index/verify.h"
#include "modules.h"
#include "store/frames_write.h"
#include "store/shared.h"

#define MOVE_THREADS_MIN 16
#define CONSISTENCY_THREADS 64
/* One for each of the rules' two rounds, and two that stage versions. */
#define COMMAND_THREADS 4

static int engine_recover(struct engine *engine, struct meta *meta, const bool lost[DRIVES_MAX],
			  struct error *err)
{
	char boot[sizeof(meta->boot)];
	disk_life_describe(engine, boot, sizeof(boot));
	bool unclean = !engine->handover->resumed && meta->boot[0];
	FOR_EACH_DRIVE (drive, engine)
		if (unclean && !drive->disk && !lost[drive->number])
			TRY(recover_absent_drive(drive, &meta->drives[drive->number], err));
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		if (lost[number])
			TRY(recover_lost_drive(&engine->drives[number], err));
	/* Under a live mount the power has stayed on, and a disk that was away is its probe's to check. */
	if (unclean && !disk_life_has_lasted(meta->boot, boot))
		TRY(recover_power_loss(engine, err));
	CRASH_POINT("recover.done");

	if (meta->boot[0]) {
		meta->needs_sweep = true;
		sync_note_needed(engine);
	}
	if (!engine->handover->resumed)
		g_strlcpy(meta->boot, boot, sizeof(meta->boot));
	{
		TRANSACTION(engine->index);
		index_put_meta(engine->index, meta);
		engine->first_id = index_new_id(engine->index);
		TRY(index_commit(engine->index, err));
	}
	FOR_EACH_DRIVE (drive, engine)
		if (!health_drive_is_failing(drive, NULL))
			TRY(recover_returned_drive(drive, err));
	return index_sync_all(engine->index, err);
}

static int engine_assemble(struct engine *engine, struct error *err)
{
	struct meta meta;
	bool lost[DRIVES_MAX];
	TRY(attach_tiers(engine, &meta, lost, err));
	drives_set_capacities(engine, engine->config);
	engine->read_only = engine->config->read_only || engine->store->read_only;
	engine->fetch_pool = pool_new_ranked("fetch", engine->store->parallelism, RANK_FETCH_POOL);
	engine->move_pool = pool_new_ranked("move", MAX(engine->store->parallelism * 2, MOVE_THREADS_MIN),
					    RANK_MOVE_POOL);
	engine->compress_pool = pool_new_ranked("compress", frames_encoders(), RANK_MOVE_POOL);
	engine->listing_pool = pool_new_ranked("listing", engine->store->parallelism, RANK_LISTING_POOL);
	engine->consistency_pool = pool_new_ranked("consistency", CONSISTENCY_THREADS, RANK_COMMAND_POOL);
	engine->command_pool = pool_new_ranked("command", COMMAND_THREADS, RANK_COMMAND_POOL);
	if (engine->config->shared.place.path)
		engine->shared = shared_new(engine->config, engine->budget, engine->node);
	engine->pin_table = pin_table_open(engine);
	engine->user_pins = user_pins_open(engine);
	engine->queue = queue_new(engine);
	TRY(catalog_open(engine, err));
	imports_open(engine);
	bandwidth_load_egress(engine);
	engine->writeback = writeback_new(engine);
	engine->sync = sync_new(&meta);
	if (heat_table_open(engine) < 0)
		return index_refuse(engine->config->index_path, "its heat records cannot be read", err);
	TRY(engine_recover(engine, &meta, lost, err));
	return writeback_recover(engine, err);
}

static void engine_free(struct engine *engine)
{
	refresher_free(engine->refresher);
	g_clear_pointer(&engine->command_pool, pool_free);
	g_clear_pointer(&engine->consistency_pool, pool_free);
	g_clear_pointer(&engine->move_pool, pool_free);
	g_clear_pointer(&engine->fetch_pool, pool_free);
	g_clear_pointer(&engine->listing_pool, pool_free);
	g_clear_pointer(&engine->compress_pool, pool_free);
	g_clear_pointer(&engine->catalog, catalog_free);
	g_clear_pointer(&engine->user_pins, user_pins_free);
	streams_free(engine);
	file_table_free(engine);
	g_clear_pointer(&engine->index, index_close);
	if (engine->store)
		engine->store->ops->close(engine->store);
	FOR_EACH_DRIVE (drive, engine)
		g_clear_pointer(&drive->local, local_close);
	modules_free(engine);
	g_clear_pointer(&engine->shared, shared_free); /* Last, as its filesystem may hang. */
	budget_free(engine->budget);
	g_free(engine->store_path);
	g_free(engine);
}

int engine_open(const struct config *config, const struct engine_hooks *hooks, struct engine **ret,
		struct error *err)
{
	struct engine *engine = g_new0(struct engine, 1);
	engine->config = config;
	engine->cores = g_get_num_processors();
	engine->hooks = *hooks;
	engine->handover = hooks->handover ? hooks->handover : &engine->own_handover;
	engine->further_handover = hooks->handover ? hooks->further_handover : &engine->own_further_handover;
	engine->budget = budget_new(config->memory_bytes / 2); /* The index and the tables have the rest. */
	modules_new(engine);
	int r = engine_assemble(engine, err);
	if (r == -EIO && engine->index && index_is_damaged(engine->index))
		r = index_refuse(config->index_path, "a part of it cannot be read", err);
	if (r < 0) {
		engine_free(engine);
		return r;
	}
	if (!engine->handover->resumed)
		engine->handover->hears_closes = true;
	engine->handover->resumed = true;
	*ret = engine;
	return 0;
}

int engine_load_policy(struct engine *engine, uint64_t mount_id, struct error *err)
{
	return tuning_open(engine, mount_id, err);
}

void engine_reload_policy(struct engine *engine)
{
	tuning_reload_soon(engine);
}

void engine_start(struct engine *engine, const char *mountpoint, bool restarted)
{
	tier_recorder_start(engine);
	probe_start(engine);
	orphans_load(engine);
	tick_start(engine);
	writeback_start(engine);
	refresher_start(engine, restarted);
	scan_start(engine);
	imports_scan(engine);
	sweep_start(engine);
	version_staging_resume(engine);
	prefetch_start(engine->prefetch);
	plans_start(engine, mountpoint, restarted);
}

int engine_drain(struct engine *engine, bool last, struct progress *progress, struct error *err)
{
	return writeback_drain(engine, last, progress, err);
}

void engine_stop(struct engine *engine, bool unmounting)
{
	if (unmounting)
		schedule_finish(engine);
	engine->stopping = true;
	engine->store->stopping = true;
	if (engine->shared)
		shared_stop(engine->shared);
	health_wake(engine);
	probe_stop(engine);
	tick_stop(engine);
	writeback_stop(engine);
	prefetch_stop(engine->prefetch);
	plans_stop(engine->plans);
	refresher_stop(engine);
	pool_drain(engine->consistency_pool);
	pool_drain(engine->command_pool);
	for (int pass = 0; pass < 2; pass++) { /* Each may hand another a last task. */
		pool_drain(engine->move_pool);
		pool_drain(engine->fetch_pool);
		pool_drain(engine->listing_pool);
	}
	pool_drain(engine->compress_pool);
}

static int engine_finish(struct engine *engine, bool unmounted, struct error *err)
{
	TRY(heat_table_save(engine, err));
	TRY(bandwidth_save_egress(engine, err));
	TRY(trash_empty(engine, err));
	if (!unmounted)
		return 0;
	uint64_t stamp = index_last_id(engine->index);
	int r = sync_tiers(engine, err);
	TRY(recover_note_synced(engine, stamp, r < 0 ? NULL : err));
	if (r == 0) {
		TRANSACTION(engine->index);
		struct meta meta;
		TRY(index_get_meta(engine->index, &meta));
		meta.boot[0] = '\0';
		index_put_meta(engine->index, &meta);
		TRY(index_commit(engine->index, err));
	}
	TRY(index_sync_all(engine->index, err));
	return r;
}

void engine_close(struct engine *engine, bool unmounted)
{
	struct error err = {"the index cannot be read"};
	engine_stop(engine, false);
	tier_recorder_stop(engine, unmounted);
	if (engine_finish(engine, unmounted, &err) < 0)
		log_error("the next mount will have to recover: %s", err.text);
	FOR_EACH_DRIVE (drive, engine)
		probe_note_synced_position(drive);
	engine_free(engine);
}

bool engine_left_calls_waiting(void)
{
	return store_any_abandoned();
}
