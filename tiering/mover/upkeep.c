#include "mover/upkeep.h"

#include "base/crash.h"
#include "mover/cluster/refresher.h"
#include "mover/health.h"
#include "mover/placement/patrol.h"
#include "mover/placement/place.h"
#include "mover/placement/rulebook.h"
#include "mover/placement/warmth.h"
#include "mover/repair/care.h"
#include "mover/writeback/written.h"
#include "store/shared.h"

#define WATCH_NS (50 * NS_PER_MS)
#define IDLE_NS NS_PER_S
#define SYNC_NS (5 * NS_PER_S)
#define HEAT_NS (30 * NS_PER_S)
/* Less growth than this is not worth a write to the index. */
#define GROWTH_BYTES_MIN (256 << 10)

struct trash {
	enum tier tier;
	struct local_name name;
	uint64_t disk_bytes;
};

struct upkeep {
	struct tiers *tiers;
	pthread_t thread;
	bool started;
	atomic_bool unsynced, noted;
	atomic_uint_fast64_t synced_stamp;

	pthread_mutex_t lock;
	pthread_cond_t wake;
	bool watching; /* It will wake soon anyway. */
	GArray *trash, *held_trash[LOCAL_TIERS];
};

struct upkeep *upkeep_new(struct tiers *tiers, uint64_t synced_stamp)
{
	struct upkeep *upkeep = g_new0(struct upkeep, 1);
	upkeep->tiers = tiers;
	upkeep->synced_stamp = synced_stamp;
	pthread_mutex_init(&upkeep->lock, NULL);
	pthread_cond_init(&upkeep->wake, NULL);
	upkeep->trash = g_array_new(FALSE, FALSE, sizeof(struct trash));
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		upkeep->held_trash[tier] = g_array_new(FALSE, FALSE, sizeof(struct trash));
	return upkeep;
}

void upkeep_free(struct upkeep *upkeep)
{
	g_array_unref(upkeep->trash);
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		g_array_unref(upkeep->held_trash[tier]);
	g_free(upkeep);
}

void upkeep_note_writer(struct tiers *tiers)
{
	struct upkeep *upkeep = tiers->upkeep;
	LOCKED(&upkeep->lock);
	upkeep->noted = true;
	if (!upkeep->watching)
		pthread_cond_signal(&upkeep->wake);
}

void upkeep_note_unsynced(struct tiers *tiers)
{
	tiers->upkeep->unsynced = true;
}

bool upkeep_is_synced(struct tiers *tiers, uint64_t stamp)
{
	return stamp <= tiers->upkeep->synced_stamp;
}

int upkeep_sync(struct tiers *tiers, struct error *err)
{
	tiers->upkeep->unsynced = false;
	uint64_t stamp = index_last_id(tiers->index);
	int r = 0;
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		/* A disk reports lost writes only once, so no sync counts until its copies were checked. */
		if (health_is_failing(tiers, tier, err))
			r = -EIO;
		else if (tiers->tier[tier].local && syncfs(tiers->tier[tier].local->fd) < 0)
			r = health_local_error(tiers, tier, -errno, "sync", err);
	}
	if (r < 0) {
		tiers->upkeep->unsynced = true;
		return r;
	}
	CRASH_POINT("sync.tiers");

	TRANSACTION(tiers->index);
	struct meta meta;
	TRY(index_get_meta(tiers->index, &meta));
	meta.synced_stamp = stamp;
	index_put_meta(tiers->index, &meta);
	TRY(index_commit(tiers->index, err));
	tiers->upkeep->synced_stamp = stamp;
	return 0;
}

static int upkeep_sync_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	if (upkeep_sync(tiers, &(struct error){""}) < 0) /* Whatever failed has said so. */
		return 0;
	return index_sync(tiers->index, index_position(tiers->index), err);
}

/* False if the tier is well. */
static bool upkeep_hold(struct tiers *tiers, const struct trash *trash)
{
	LOCKED(&tiers->upkeep->lock);
	if (!health_is_failing(tiers, trash->tier, NULL))
		return false;
	g_array_append_vals(tiers->upkeep->held_trash[trash->tier], trash, 1);
	return true;
}

void upkeep_note_restored(struct tiers *tiers, enum tier tier)
{
	LOCKED(&tiers->upkeep->lock);
	GArray *held = tiers->upkeep->held_trash[tier];
	if (!held->len)
		return;
	g_array_append_vals(tiers->upkeep->trash, held->data, held->len);
	g_array_set_size(held, 0);
	pthread_cond_signal(&tiers->upkeep->wake);
}

void upkeep_discard(struct tiers *tiers, const struct content *content)
{
	if (content->generation == 1 && !health_is_failing(tiers, content->copy.tier, NULL)) {
		local_remove(tiers_local(tiers, content), content_copy_name(content));
		return;
	}
	struct trash trash = {content->copy.tier, content_copy_name(content), content->copy.disk_bytes};
	place_overdraw(tiers, trash.tier, trash.disk_bytes);
	pthread_mutex_lock(&tiers->upkeep->lock);
	g_array_append_val(tiers->upkeep->trash, trash);
	pthread_mutex_unlock(&tiers->upkeep->lock);
	upkeep_note_writer(tiers);
}

int upkeep_empty_trash(struct tiers *tiers, struct error *err)
{
	struct upkeep *upkeep = tiers->upkeep;
	pthread_mutex_lock(&upkeep->lock);
	g_autoptr(GArray) all = upkeep->trash;
	upkeep->trash = g_array_new(FALSE, FALSE, sizeof(struct trash));
	pthread_mutex_unlock(&upkeep->lock);
	if (!all->len)
		return 0;

	int r = index_sync(tiers->index, index_position(tiers->index), err);
	CRASH_POINT("trash.synced");
	for (unsigned i = 0; i < all->len; i++) {
		struct trash *trash = &g_array_index(all, struct trash, i);
		if (upkeep_hold(tiers, trash))
			continue;
		if (r == 0) /* Otherwise the next mount's sweep takes it. */
			local_remove(tiers->tier[trash->tier].local, trash->name);
		place_release(tiers, trash->tier, trash->disk_bytes);
	}
	return r;
}

static int upkeep_trash_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	return upkeep_empty_trash(tiers, err);
}

/* Counts what open files have grown by, and keeps room ahead of them. Returns whether there are any. */
static bool upkeep_watch_writers(struct tiers *tiers)
{
	g_autoptr(GPtrArray) files = files_in_use(tiers, true);
	uint64_t grown_bytes[LOCAL_TIERS] = {0};
	for (unsigned i = 0; i < files->len; i++) {
		struct file *file = files->pdata[i];
		struct stat copy;
		if (pthread_mutex_trylock(&file->lock) != 0)
			continue;
		if (file->open && !health_is_stalled(tiers, file->tier) &&
		    local_stat(tiers->tier[file->tier].local,
			       (struct local_name){file->content, file->serial}, &copy) == 0) {
			int64_t growth_bytes = copy.st_blocks * 512 - (int64_t)file->disk_bytes;
			grown_bytes[file->tier] += (uint64_t)MAX(growth_bytes, 0);
			if (llabs(growth_bytes) >= GROWTH_BYTES_MIN)
				written_absorb(file, false, &(struct error){""});
		}
		pthread_mutex_unlock(&file->lock);
	}
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		if (grown_bytes[tier] < GROWTH_BYTES_MIN)
			continue;
		place_note_writing(tiers);
		headroom_keep(tiers, tier,
			      MIN(place_headroom_bytes(tiers, tier) + 4 * grown_bytes[tier],
				  MAX(tiers->tier[tier].capacity_bytes / 8, 1)));
	}
	return files->len;
}

static int upkeep_check_cold_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	health_check_cold(tiers, &(struct error){""});
	return 0;
}

static void upkeep_start_job(struct tiers *tiers, job_fn *run, uint64_t id)
{
	job_start(tiers, &(struct job){.run = run, .id = id, .pool = tiers->move_pool});
}

static bool upkeep_is_due(int64_t *last_ns, int64_t period_ns)
{
	bool due = clock_steady_ns() - *last_ns >= period_ns;
	if (due)
		*last_ns = clock_steady_ns();
	return due;
}

static void *upkeep_thread(void *arg)
{
	struct upkeep *upkeep = arg;
	struct tiers *tiers = upkeep->tiers;
	int64_t checked_ns = 0, held_ns = 0, synced_ns = clock_steady_ns(), heated_ns = synced_ns;
	pthread_setname_np(pthread_self(), "upkeep");
	while (!tiers->stopping) {
		bool noted = atomic_exchange(&upkeep->noted, false);
		bool watching = upkeep_watch_writers(tiers) || noted;
		bool check = upkeep_is_due(&checked_ns, IDLE_NS);
		if (check && health_is_failing(tiers, TIER_COLD, NULL))
			upkeep_start_job(tiers, upkeep_check_cold_job, 0);
		for (int tier = 0; tier < LOCAL_TIERS && (check || noted); tier++) {
			struct error cause;
			if (!health_is_failing(tiers, tier, &cause))
				headroom_keep(tiers, tier, 0);
			else if (health_is_stalled(tiers, tier)) /* Its probe cannot say so. */
				health_fail(tiers, tier, cause.text);
		}
		if (check) {
			care_tick(tiers);
			patrol_tick(tiers);
			refresher_tick(tiers);
		}
		if (check && tiers->shared)
			shared_tick(tiers->shared);
		if (upkeep->unsynced && upkeep_is_due(&synced_ns, SYNC_NS))
			upkeep_start_job(tiers, upkeep_sync_job, 0);
		if (check && upkeep_is_due(&held_ns, MIN(tiers->config->held_after_ns / 2, HEAT_NS)))
			warmth_read_open_files(tiers);
		if (upkeep_is_due(&heated_ns, HEAT_NS)) {
			warmth_save_soon(tiers);
			rulebook_save_egress(tiers, NULL);
		}

		LOCKED(&upkeep->lock);
		if (upkeep->trash->len)
			upkeep_start_job(tiers, upkeep_trash_job, 0);
		upkeep->watching = watching || upkeep->noted || upkeep->trash->len;
		if (!tiers->stopping)
			clock_wait(&upkeep->wake, &upkeep->lock, upkeep->watching ? WATCH_NS : IDLE_NS);
	}
	return NULL;
}

void upkeep_start(struct tiers *tiers)
{
	tiers->upkeep->started =
		pthread_create(&tiers->upkeep->thread, NULL, upkeep_thread, tiers->upkeep) == 0;
}

void upkeep_stop(struct tiers *tiers)
{
	struct upkeep *upkeep = tiers->upkeep;
	pthread_mutex_lock(&upkeep->lock);
	pthread_cond_signal(&upkeep->wake);
	pthread_mutex_unlock(&upkeep->lock);
	if (upkeep->started)
		pthread_join(upkeep->thread, NULL);
	upkeep->started = false;
}
