#include "modules.h"

#include "engine/access/version_open.h"
#include "engine/commands/enforce.h"
#include "engine/commands/pins.h"
#include "engine/commands/tuning.h"
#include "engine/core/health.h"
#include "engine/core/timer.h"
#include "engine/core/work.h"
#include "engine/files/data_path.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/orphans.h"
#include "engine/files/page_cache.h"
#include "engine/files/room.h"
#include "engine/files/stream_table.h"
#include "engine/files/throttle.h"
#include "engine/files/tracer.h"
#include "engine/files/trash.h"
#include "engine/files/usage.h"
#include "engine/mount/probe.h"
#include "engine/mount/tick.h"
#include "engine/namespace/list_ahead.h"
#include "engine/namespace/recheck.h"
#include "engine/namespace/refresher.h"
#include "engine/namespace/sample.h"
#include "engine/namespace/scan.h"
#include "engine/placement/growth.h"
#include "engine/placement/headroom.h"
#include "engine/placement/place.h"
#include "engine/prefetch/plan.h"
#include "engine/prefetch/prefetch.h"
#include "engine/repair/schedule.h"
#include "engine/state/bandwidth.h"
#include "engine/state/change_watch.h"
#include "engine/state/check_budget.h"
#include "engine/state/claim.h"
#include "engine/state/conflicts.h"
#include "engine/state/corrections.h"
#include "engine/state/freshness.h"
#include "engine/state/live_policy.h"
#include "engine/state/moved_trees.h"
#include "engine/state/queue_status.h"
#include "engine/state/quota.h"
#include "engine/state/refusals.h"
#include "engine/writeback/writeback.h"

void modules_new(struct engine *engine)
{
	engine->health = health_new();
	engine->timer = timer_new();
	engine->workqueue = workqueue_new();
	engine->bandwidth = bandwidth_new();
	engine->change_watches = change_watches_new();
	engine->claims = claims_new();
	engine->conflicts = conflicts_new();
	engine->corrections = corrections_new();
	engine->live_policy = live_policy_new(engine->config);
	engine->moved_trees = moved_trees_new();
	engine->quotas = quotas_new();
	engine->refusals = refusals_new();
	engine->data_path = data_path_new();
	engine->file_table = file_table_new();
	engine->orphans = orphans_new();
	engine->page_cache = page_cache_new();
	engine->room = room_new();
	engine->streams = streams_new();
	engine->throttle = throttle_new();
	engine->tracers = tracers_new();
	engine->trash = trash_new();
	engine->usage = usage_new(engine);
	engine->freshness = freshness_new();
	engine->check_budget = check_budget_new();
	engine->rechecks = rechecks_new();
	engine->list_ahead = list_ahead_new();
	engine->refresher = refresher_new();
	engine->sampler = sampler_new();
	engine->scanner = scanner_new();
	engine->backoffs = backoffs_new();
	engine->headroom = headroom_new();
	engine->growth = growth_new();
	engine->plans = plans_new(engine);
	engine->prefetch = prefetch_new(engine);
	engine->open_versions = open_versions_new();
	engine->enforce = enforce_new();
	engine->pins = pins_new();
	engine->schedule = schedule_new();
	engine->probes = probes_new();
	engine->tick = tick_new();
}

void modules_free(struct engine *engine)
{
	g_clear_pointer(&engine->tuning, tuning_free);
	g_clear_pointer(&engine->writeback, writeback_free);
	g_clear_pointer(&engine->queue, queue_free);
	g_clear_pointer(&engine->heat_table, heat_table_free);
	schedule_free(engine->schedule);
	open_versions_free(engine->open_versions);
	prefetch_free(engine->prefetch);
	plans_free(engine->plans);
	list_ahead_free(engine->list_ahead);
	rechecks_free(engine->rechecks);
	g_free(engine->check_budget);
	freshness_free(engine->freshness);
	usage_free(engine);
	trash_free(engine->trash);
	page_cache_free(engine->page_cache);
	g_free(engine->data_path);
	orphans_free(engine->orphans);
	live_policy_free(engine->live_policy);
	refusals_free(engine->refusals);
	moved_trees_free(engine->moved_trees);
	conflicts_free(engine->conflicts);
	claims_free(engine->claims);
	workqueue_free(engine->workqueue);
	health_free(engine->health);

	/* These own nothing but themselves. */
	void *const plain[] = {
		engine->timer,   engine->bandwidth,   engine->change_watches, engine->pin_table,
		engine->quotas,  engine->room,        engine->sync,           engine->throttle,
		engine->tracers, engine->scanner,     engine->backoffs,       engine->headroom,
		engine->enforce, engine->pins,        engine->probes,         engine->tick,
		engine->growth,  engine->corrections, engine->sampler};
	for (size_t i = 0; i < G_N_ELEMENTS(plain); i++)
		g_free(plain[i]);
}
