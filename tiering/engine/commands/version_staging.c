#include "version_staging.h"

#include "engine/core/task_group.h"
#include "engine/core/work.h"
#include "engine/fetch/admit.h"
#include "engine/fetch/fill.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/namespace/refresh.h"
#include "engine/versions/pack_mounts.h"
#include "engine/versions/version_pack.h"
#include "engine/versions/version_requests.h"
#include "engine/versions/version_source.h"
#include "version_reserving.h"

/* A small image is shared out among the connections, for as long as each request has this many files. */
#define FILES_PER_REQUEST 128
#define QUICK_IMAGE_BYTES (128 * CHUNK_BYTES)
#define QUICK_IMAGE_NS (250 * NS_PER_MS)
#define QUICK_IMAGE_POLL_US 2000

struct staging {
	struct engine *engine;
	struct version *version;
	struct task_group task_group;
	int64_t hot_bytes; /* What the version may still take there. */
	enum tier held_on; /* Of the file that is being visited. */
};

struct fetch {
	uint64_t ino;
	enum tier first;
};

static int staging_count(void *arg, const struct inode *inode, const struct content *content)
{
	struct staging *staging = arg;
	bool whole = copy_is_whole(&content->copy);
	if (whole && copy_tier(&content->copy) == TIER_HOT)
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
	struct fetch fetch = {inode->ino, disk_bytes <= staging->hot_bytes ? staging->held_on : TIER_WARM};
	staging->hot_bytes -= fetch.first == TIER_HOT ? disk_bytes : 0;
	return task_group_add(&staging->task_group, staging_fetch, g_memdup2(&fetch, sizeof(fetch)),
			      content->size_bytes);
}

static bool staging_takes(void *arg, uint64_t number)
{
	struct staging *staging = arg;
	staging->held_on = version_requests_tier(staging->engine, staging->version, number);
	return staging->held_on != TIER_COLD;
}

static bool staging_image_proceed(void *arg, uint64_t bytes)
{
	struct progress *progress = arg;
	progress->bytes = MIN(progress->bytes + bytes, progress->total_bytes);
	return progress->report(progress);
}

static int staging_image(struct engine *engine, struct version *version,
			 const int64_t room_bytes[LOCAL_TIERS], struct progress *progress, struct error *err)
{
	struct content content;
	struct reservation held = version_requests_of_image(engine, version);
	version->pack_staged = true;
	TRY(version_source_find(engine, version, NULL, SOURCE_ANY, &content, err));
	AUTO_FILE struct file *file = NULL;
	if (copy_is_whole(&content.copy) || !held.bytes || file_get(engine, content.ino, &file) < 0)
		return 0;
	bool whole = held.bytes == content.size_bytes;
	progress->total_bytes = progress->bytes + held.bytes;
	progress->total_files = progress->files + (whole ? version->header.files : 0);
	uint64_t hot_bytes = held.hot_bytes; /* An operator's request may hold all of it on either tier. */
	if (hot_bytes > (uint64_t)room_bytes[TIER_HOT])
		hot_bytes = held.bytes <= (uint64_t)room_bytes[TIER_WARM]
				    ? 0
				    : (uint64_t)room_bytes[TIER_HOT] / CHUNK_BYTES * CHUNK_BYTES;
	struct fill fill = {
		TIER_HOT, TIER_WARM,       {.forced = true},        URGENCY_BACKGROUND, staging_image_proceed,
		progress, .spreads = true, .limit_bytes = hot_bytes};
	fill.request_bytes = MAX(held.bytes / engine->store->parallelism,
				 content.size_bytes / MAX(version->header.files, 1) * FILES_PER_REQUEST);
	TRY(hot_bytes ? stream_fill(file, &fill, err) : 0);
	fill.first = TIER_WARM;
	fill.settled_bytes = hot_bytes;
	fill.limit_bytes = held.bytes;
	TRY(held.bytes > hot_bytes ? stream_fill(file, &fill, err) : 0);
	progress->files = progress->total_files;
	progress->bytes = progress->total_bytes;
	return 0;
}

static int staging_run(struct engine *engine, struct version *version, struct progress *progress,
		       struct error *err)
{
	int64_t room_bytes[LOCAL_TIERS];
	TRY(version_reserving_room(engine, (struct hold){caller_uid(progress->user), 0, version}, room_bytes,
				   err));
	TRY(version_pack_load(engine, version, err));
	if (version->pack)
		return staging_image(engine, version, room_bytes, progress, err);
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
	int r = staging_run(engine, version, progress, err);
	if (r != -ESTALE)
		return r;
	/* Another node has changed the live tree, so more of its files need hidden files. */
	g_autofree char *key = g_strconcat(version->header.dataset, "/", NULL);
	TRY(refresh_run(engine, key, &(struct progress){.report = progress_unwatched}, err));
	return staging_run(engine, version, progress, err);
}

struct unwatched {
	struct progress progress;
	struct engine *engine;
	struct version *version;
};

static bool staging_is_wanted(struct progress *progress)
{
	struct unwatched *unwatched = (struct unwatched *)progress;
	return version_requests_any(unwatched->engine, unwatched->version);
}

static int staging_work(struct engine *engine, const struct work *work, struct error *err)
{
	AUTO_VERSION struct version *version = catalog_find_slot(engine, work->id);
	struct unwatched unwatched = {{.report = staging_is_wanted}, engine, version};
	int r = version ? version_stage(engine, version, &unwatched.progress, err) : 0;
	return r == -ECANCELED ? 0 : r;
}

void version_stage_soon(struct engine *engine, const struct version *version)
{
	work_start(engine,
		   &(struct work){.run = staging_work, .id = version->slot, .pool = engine->command_pool});
}

void version_staging_await_small_image(struct engine *engine, const struct version *version)
{
	if (!version->pack || version->pack->layout.image_bytes > QUICK_IMAGE_BYTES)
		return;
	struct content image;
	for (int64_t until_ns = clock_steady_ns() + QUICK_IMAGE_NS; clock_steady_ns() < until_ns;
	     g_usleep(QUICK_IMAGE_POLL_US))
		if (version_source_find(engine, version, NULL, SOURCE_EXISTING, &image, NULL) == 0 &&
		    copy_is_whole(&image.copy))
			return;
}

void version_staging_tick(struct engine *engine)
{
	g_autoptr(GPtrArray) versions = catalog_loaded(engine);
	for (unsigned i = 0; i < versions->len; i++) {
		struct version *version = versions->pdata[i];
		if (!version->being_packed && version_is_packed(engine, version) &&
		    !pack_mounts_awaits_staging(version) && version_requests_any(engine, version) &&
		    !atomic_exchange(&version->pack_staged, true))
			version_stage_soon(engine, version);
	}
}

void version_staging_resume(struct engine *engine)
{
	version_requests_resume(engine);
	g_autoptr(GPtrArray) versions = catalog_loaded(engine);
	for (unsigned i = 0; i < versions->len; i++)
		if (version_requests_any(engine, versions->pdata[i]))
			version_stage_soon(engine, versions->pdata[i]);
}
