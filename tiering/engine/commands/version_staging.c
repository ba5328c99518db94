/* A request keeps the first so many files of a version, or of its shards, on flash: all, if they fit. */
#include "version_staging.h"

#include "engine/core/task_group.h"
#include "engine/core/work.h"
#include "engine/fetch/admit.h"
#include "engine/fetch/fill.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/namespace/refresh.h"
#include "engine/versions/version_requests.h"
#include "pins.h"

/* Of each tier, this share is never reserved, so that writers and other jobs can go on. */
#define UNRESERVED_SHARE 8

struct staging {
	struct engine *engine;
	struct version *version;
	struct task_group task_group;
	int64_t hot_bytes; /* What the version may still take there. */
};

struct fetch {
	uint64_t ino;
	enum tier first;
};

/* What `version` may have on each tier. Other requests are taken to have hot first. */
static int requests_room(struct engine *engine, const struct version *version, int64_t ret_bytes[LOCAL_TIERS],
			 struct error *err)
{
	uint64_t pinned_bytes[LOCAL_TIERS] = {0};
	TRY(pins_measure(engine, true, pinned_bytes, &(struct progress){.report = progress_unwatched}, err));
	int64_t others_bytes = (int64_t)version_requests_total(engine->catalog, version->slot);
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		int64_t capacity_bytes = (int64_t)engine->tier[tier].capacity_bytes;
		int64_t free_bytes = MAX(
			capacity_bytes - capacity_bytes / UNRESERVED_SHARE - (int64_t)pinned_bytes[tier], 0);
		ret_bytes[tier] = MAX(free_bytes - others_bytes, 0);
		others_bytes = MAX(others_bytes - free_bytes, 0);
	}
	return 0;
}

/* The entries of the shard, and with `adds`, those that are held already. NULL if that is all of them. */
static int requests_choose(struct engine *engine, struct version *version, struct shard shard, bool adds,
			   GBytes **ret, struct error *err)
{
	if (!shard.count || (adds && !version->shards))
		return 0;
	size_t bytes = version->header.entries / 8 + 1;
	g_autofree uint8_t *bits = g_malloc0(bytes);
	for (uint64_t number = 0; number < version->header.entries; number++) {
		struct manifest_entry entry;
		if (manifest_get(version->manifest, number, &entry) < 0)
			return error_sys(err, -EIO, "cannot read a manifest in %s", catalog_path(engine));
		if (S_ISREG(entry.attributes.mode) &&
		    (shard_takes_next(&shard) || (adds && version_shards_have(version->shards, number))))
			bits[number / 8] |= 1 << (number % 8);
	}
	*ret = g_bytes_new_take(g_steal_pointer(&bits), bytes);
	return 0;
}

/* How many entries fit, filling hot and then warm. */
static int requests_fit(struct engine *engine, struct version *version, struct reservation *reservation,
			struct progress *progress, struct error *err)
{
	int64_t room_bytes[LOCAL_TIERS];
	TRY(requests_room(engine, version, room_bytes, err));
	uint64_t files = 0, bytes = 0;
	struct manifest_entry entry;
	for (; reservation->entries < version->header.entries; reservation->entries++) {
		if (!version_shards_have(reservation->shards, reservation->entries))
			continue;
		if (manifest_get(version->manifest, reservation->entries, &entry) < 0)
			return error_sys(err, -EIO, "cannot read a manifest in %s", catalog_path(engine));
		int64_t disk_bytes = (int64_t)local_disk_bytes(entry.size_bytes);
		enum tier tier = disk_bytes <= room_bytes[TIER_HOT] ? TIER_HOT : TIER_WARM;
		if ((room_bytes[tier] -= disk_bytes) < 0)
			break;
		reservation->bytes += (uint64_t)disk_bytes;
		files += S_ISREG(entry.attributes.mode);
		bytes += entry.size_bytes;
	}
	if (reservation->entries < version->header.entries && files < version->header.files)
		error_set(&progress->note, 0,
			  "only %" PRIu64 " of its %" PRIu64
			  " files (%s of %s) fit on flash; the rest are read from cold",
			  files, version->header.files, units_size(bytes).text,
			  units_size(version->header.bytes).text);
	return 0;
}

/* Needs the requests' lock, without which version->shards does not change. */
static int requests_reserve(struct engine *engine, struct version *version, struct shard shard, bool adds,
			    struct progress *progress, struct error *err)
{
	g_autoptr(GBytes) shards = NULL;
	TRY(requests_choose(engine, version, shard, adds, &shards, err));
	struct reservation reservation = {.shards = shards};
	TRY(requests_fit(engine, version, &reservation, progress, err));
	version_requests_reserve(engine, version, reservation);
	return 0;
}

int version_request(struct engine *engine, struct version *version, const char *id, int64_t until_s,
		    struct shard shard, struct progress *progress, struct error *err)
{
	LOCKED(version_requests_lock(engine));
	bool renews;
	size_t count = version_requests_count(engine, version, id, &renews);
	if (count >= REQUESTS_MAX && !renews)
		return error_set(err, -E2BIG, "a version may have %d requests at once; release some",
				 REQUESTS_MAX);
	if (!renews || shard.count || version->shards)
		TRY(requests_reserve(engine, version, shard, count > renews, progress, err));
	return version_requests_set(engine, version, id, until_s, err);
}

int version_release(struct engine *engine, struct version *version, const char *id, struct error *err)
{
	LOCKED(version_requests_lock(engine));
	return version_requests_set(engine, version, id, 0, err);
}

static int staging_count(void *arg, const struct inode *inode, const struct content *content)
{
	struct staging *staging = arg;
	bool whole = copy_is_whole(&content->copy);
	if (whole && content->copy.tier == TIER_HOT)
		staging->hot_bytes -= (int64_t)content->copy.disk_bytes;
	staging->task_group.progress->total_files += !whole;
	staging->task_group.progress->total_bytes += whole ? 0 : content->size_bytes;
	return 0;
}

static int staging_fetch(struct engine *engine, void *arg, struct error *err)
{
	const struct fetch *fetch = arg;
	AUTO_FILE struct file *file = NULL;
	if (file_get(engine, fetch->ino, &file) < 0)
		return 0;
	struct fill fill = {fetch->first, TIER_WARM, {.forced = true}, URGENCY_BACKGROUND};
	int r = stream_fill(file, &fill, err);
	fill.first = TIER_HOT;
	return r == -ENOSPC && fetch->first != TIER_HOT ? stream_fill(file, &fill, err) : r;
}

static int staging_start(void *arg, const struct inode *inode, const struct content *content)
{
	struct staging *staging = arg;
	if (copy_is_whole(&content->copy))
		return 0;
	int64_t disk_bytes = (int64_t)local_disk_bytes(content->size_bytes);
	struct fetch fetch = {inode->ino, disk_bytes <= staging->hot_bytes ? TIER_HOT : TIER_WARM};
	staging->hot_bytes -= fetch.first == TIER_HOT ? disk_bytes : 0;
	return task_group_add(&staging->task_group, staging_fetch, g_memdup2(&fetch, sizeof(fetch)),
			      content->size_bytes);
}

static bool staging_takes(void *arg, uint64_t number)
{
	struct staging *staging = arg;
	return version_requests_hold_entry(staging->engine->catalog, staging->version, number);
}

static int request_stage_once(struct engine *engine, struct version *version, struct progress *progress,
			      struct error *err)
{
	int64_t room_bytes[LOCAL_TIERS];
	TRY(requests_room(engine, version, room_bytes, err));
	uint64_t root = version_ino(version, 0);
	struct staging staging = {engine, version, task_group_begin(engine, progress), room_bytes[TIER_HOT]};
	struct version_inode_choice held = {staging_takes, &staging};
	progress->total_files = progress->files;
	progress->total_bytes = progress->bytes;
	TRY(version_inode_walk(engine, root, &held, staging_count, &staging, progress, err));
	return task_group_end(&staging.task_group,
			      version_inode_walk(engine, root, &held, staging_start, &staging, progress, err),
			      err);
}

int version_stage(struct engine *engine, struct version *version, struct progress *progress,
		  struct error *err)
{
	int r = request_stage_once(engine, version, progress, err);
	if (r != -ESTALE)
		return r;
	/* Another node has changed the live tree, so more of its files need hidden files. */
	g_autofree char *key = g_strconcat(version->header.dataset, "/", NULL);
	TRY(refresh_run(engine, key, &(struct progress){.report = progress_unwatched}, err));
	return request_stage_once(engine, version, progress, err);
}

struct unwatched {
	struct progress progress;
	struct engine *engine;
	struct version *version;
};

static bool request_is_wanted(struct progress *progress)
{
	struct unwatched *unwatched = (struct unwatched *)progress;
	return version_requests_held_entries(unwatched->engine->catalog, unwatched->version);
}

static int request_stage_work(struct engine *engine, const struct work *work, struct error *err)
{
	AUTO_VERSION struct version *version = catalog_find_slot(engine, work->id);
	struct unwatched unwatched = {{.report = request_is_wanted}, engine, version};
	int r = version ? version_stage(engine, version, &unwatched.progress, err) : 0;
	return r == -ECANCELED ? 0 : r;
}

void version_stage_soon(struct engine *engine, const struct version *version)
{
	work_start(
		engine,
		&(struct work){.run = request_stage_work, .id = version->slot, .pool = engine->command_pool});
}

void version_staging_resume(struct engine *engine)
{
	version_requests_total(engine->catalog, 0);
	g_autoptr(GPtrArray) versions = catalog_loaded(engine);
	for (unsigned i = 0; i < versions->len; i++)
		if (version_requests_held_entries(engine->catalog, versions->pdata[i]))
			version_stage_soon(engine, versions->pdata[i]);
}
