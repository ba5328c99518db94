#include "mover/tiers.h"

#include "base/crash.h"
#include "base/log.h"
#include "mover/cluster/refresher.h"
#include "mover/health.h"
#include "mover/namespace/listing.h"
#include "mover/placement/patrol.h"
#include "mover/placement/pins.h"
#include "mover/placement/standing.h"
#include "mover/placement/tracer.h"
#include "mover/placement/tuning.h"
#include "mover/placement/warmth.h"
#include "mover/prefetch/plan.h"
#include "mover/prefetch/prefetch.h"
#include "mover/reading/stream.h"
#include "mover/repair/care.h"
#include "mover/repair/probe.h"
#include "mover/repair/recover.h"
#include "mover/upkeep.h"
#include "mover/usage.h"
#include "mover/versions/datasets.h"
#include "store/frames.h"
#include "store/shared.h"

#define MOVE_THREADS_MIN 16
#define CLUSTER_THREADS 64

static int tiers_recover(struct tiers *tiers, struct meta *meta, const bool lost[LOCAL_TIERS],
			 struct error *err)
{
	char boot[sizeof(meta->boot)];
	recover_describe_boot(tiers, boot, sizeof(boot));
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (lost[tier])
			TRY(recover_lost_tier(tiers, tier, err));
	/* Under a live mount the power has stayed on, and a disk that was away is its probe's to check. */
	if (!tiers->legacy->resumed && meta->boot[0] && strcmp(meta->boot, boot) != 0)
		TRY(recover_power_loss(tiers, meta->synced_stamp, err));
	CRASH_POINT("recover.done");

	if (meta->boot[0]) {
		meta->needs_sweep = true;
		upkeep_note_unsynced(tiers);
	}
	if (!tiers->legacy->resumed)
		g_strlcpy(meta->boot, boot, sizeof(meta->boot));
	{
		TRANSACTION(tiers->index);
		index_put_meta(tiers->index, meta);
		tiers->first_id = index_new_id(tiers->index);
		TRY(index_commit(tiers->index, err));
	}
	return index_sync(tiers->index, index_position(tiers->index), err);
}

static int tiers_assemble(struct tiers *tiers, struct error *err)
{
	struct meta meta;
	bool lost[LOCAL_TIERS];
	TRY(attach_tiers(tiers, &meta, lost, err));
	tiers->read_only = tiers->config->read_only || tiers->store->read_only;
	tiers->uses_ring = transfer_setup(tiers->config->io_uring);
	tiers->cold_pool = pool_new("cold", tiers->store->parallelism);
	tiers->move_pool = pool_new("move", MAX(tiers->store->parallelism * 2, MOVE_THREADS_MIN));
	tiers->compress_pool = pool_new("compress", frames_encoders());
	tiers->cluster_pool = pool_new("cluster", CLUSTER_THREADS);
	if (tiers->config->shared.place.path)
		tiers->shared = shared_new(tiers->config, tiers->budget, tiers->node);
	tiers->pins = pins_open(tiers);
	TRY(catalog_open(tiers, err));
	rulebook_load_egress(tiers);
	tiers->writeback = writeback_new(tiers);
	tiers->upkeep = upkeep_new(tiers, meta.synced_stamp);
	if (warmth_open(tiers) < 0)
		return index_refuse(tiers->config->index_path, "its heat records cannot be read", err);
	return tiers_recover(tiers, &meta, lost, err);
}

static void tiers_free(struct tiers *tiers)
{
	refresher_free(tiers->refresher);
	g_clear_pointer(&tiers->cluster_pool, pool_free);
	g_clear_pointer(&tiers->move_pool, pool_free);
	g_clear_pointer(&tiers->cold_pool, pool_free);
	g_clear_pointer(&tiers->compress_pool, pool_free);
	g_clear_pointer(&tiers->catalog, catalog_free);
	streams_free(tiers);
	files_free(tiers);
	g_clear_pointer(&tiers->writeback, writeback_free);
	g_clear_pointer(&tiers->upkeep, upkeep_free);
	g_clear_pointer(&tiers->index, index_close);
	g_clear_pointer(&tiers->warmth, warmth_free);
	if (tiers->store)
		tiers->store->ops->close(tiers->store);
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		g_clear_pointer(&tiers->tier[tier].local, local_close);
		g_free(tiers->tier[tier].probe);
	}
	plans_free(tiers->plans);
	prefetch_free(tiers->prefetch);
	listings_free(tiers->listings);
	place_free(tiers->place);
	rulebook_free(tiers->rulebook);
	g_free(tiers->tracers);
	care_free(tiers->care);
	usage_free(tiers->usage);
	g_clear_pointer(&tiers->tuning, tuning_free);
	g_free(tiers->quotas);
	g_free(tiers->pins);
	g_free(tiers->patrol);
	jobs_free(tiers->jobs);
	health_free(tiers->health);
	g_clear_pointer(&tiers->shared, shared_free); /* Last, as its filesystem may hang. */
	budget_free(tiers->budget);
	g_free(tiers->store_path);
	g_free(tiers);
}

int tiers_open(const struct config *config, const struct tiers_hooks *hooks, struct tiers **ret,
	       struct error *err)
{
	struct tiers *tiers = g_new0(struct tiers, 1);
	tiers->config = config;
	tiers->cores = g_get_num_processors();
	tiers->hooks = *hooks;
	tiers->legacy = hooks->legacy ? hooks->legacy : &tiers->own_legacy;
	tiers->budget = budget_new(config->memory_bytes / 2); /* The index and the tables have the rest. */
	tiers->health = health_new();
	tiers->care = care_new();
	tiers->usage = usage_new();
	tiers->jobs = jobs_new();
	tiers->tracers = tracers_new();
	tiers->files = files_new();
	tiers->place = place_new();
	tiers->rulebook = rulebook_new(config);
	tiers->quotas = quotas_new();
	tiers->patrol = patrol_new();
	tiers->streams = streams_new();
	tiers->listings = listings_new();
	tiers->prefetch = prefetch_new(tiers);
	tiers->plans = plans_new(tiers);
	tiers->refresher = refresher_new();
	int r = tiers_assemble(tiers, err);
	if (r == -EIO && tiers->index && index_is_damaged(tiers->index))
		r = index_refuse(config->index_path, "a part of it cannot be read", err);
	if (r < 0) {
		tiers_free(tiers);
		return r;
	}
	tiers->legacy->resumed = true;
	*ret = tiers;
	return 0;
}

void tiers_start(struct tiers *tiers)
{
	probe_start(tiers);
	orphans_load(tiers);
	upkeep_start(tiers);
	writeback_start(tiers);
	scan_start(tiers);
	sweep_start(tiers);
	requests_resume(tiers);
	prefetch_start(tiers->prefetch);
}

void tiers_stop(struct tiers *tiers)
{
	tiers->stopping = true;
	tiers->store->stopping = true;
	if (tiers->shared)
		shared_stop(tiers->shared);
	health_wake(tiers);
	probe_stop(tiers);
	upkeep_stop(tiers);
	writeback_stop(tiers);
	prefetch_stop(tiers->prefetch);
	plans_stop(tiers->plans);
	refresher_stop(tiers->refresher);
	pool_drain(tiers->cluster_pool);
	pool_drain(tiers->catalog->pool);
	for (int pass = 0; pass < 2; pass++) { /* Each may hand the other a last task. */
		pool_drain(tiers->move_pool);
		pool_drain(tiers->cold_pool);
	}
	pool_drain(tiers->compress_pool);
}

static int tiers_finish(struct tiers *tiers, bool unmounted, struct error *err)
{
	TRY(warmth_save(tiers, err));
	TRY(rulebook_save_egress(tiers, err));
	TRY(upkeep_empty_trash(tiers, err));
	if (!unmounted)
		return 0;
	TRY(upkeep_sync(tiers, err));
	TRY(recover_note_synced(tiers, err));
	{
		TRANSACTION(tiers->index);
		struct meta meta;
		TRY(index_get_meta(tiers->index, &meta));
		meta.boot[0] = '\0';
		index_put_meta(tiers->index, &meta);
		TRY(index_commit(tiers->index, err));
	}
	return index_sync(tiers->index, index_position(tiers->index), err);
}

void tiers_close(struct tiers *tiers, bool unmounted)
{
	struct error err = {"the index cannot be read"};
	tiers_stop(tiers);
	if (tiers_finish(tiers, unmounted, &err) < 0)
		log_error("the next mount will have to recover: %s", err.text);
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		attach_leave_witness(tiers, tier);
	tiers_free(tiers);
}
