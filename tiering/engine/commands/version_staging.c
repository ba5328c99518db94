/* A request keeps the first so many files of a version, or of its shards, on flash: all, if they fit.
 * Of a packed version, it keeps the first so many bytes of the image. */
#include "version_staging.h"

#include "allowance.h"
#include "engine/core/task_group.h"
#include "engine/core/work.h"
#include "engine/fetch/admit.h"
#include "engine/fetch/fill.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/namespace/refresh.h"
#include "engine/state/user_pins.h"
#include "engine/versions/pack_mounts.h"
#include "engine/versions/version_pack.h"
#include "engine/versions/version_requests.h"
#include "engine/versions/version_source.h"
#include "engine/versions/version_view.h"
#include "pins.h"

/* Of each tier, this share is never reserved, so that writers and other jobs can go on. */
#define UNRESERVED_SHARE 8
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

/* What `version` may have on each tier. Other requests are taken to have hot first. */
static int requests_room(struct engine *engine, struct hold hold, int64_t ret_bytes[LOCAL_TIERS],
			 struct error *err)
{
	uint64_t pinned_bytes[LOCAL_TIERS] = {0};
	TRY(pins_measure(engine, true, pinned_bytes, &(struct progress){.report = progress_unwatched}, err));
	int64_t others_bytes =
		(int64_t)version_requests_sum(engine, (struct holdings_choice){HOLDINGS_OF_ALL, hold.uid,
									       hold.version, hold.shards})
			.bytes;
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		int64_t capacity_bytes = (int64_t)engine->tier[tier].capacity_bytes;
		int64_t free_bytes = MAX(
			capacity_bytes - capacity_bytes / UNRESERVED_SHARE - (int64_t)pinned_bytes[tier], 0);
		ret_bytes[tier] = MAX(free_bytes - others_bytes, 0);
		others_bytes = MAX(others_bytes - free_bytes, 0);
	}
	return 0;
}

/* A request that is being made. */
struct reserving {
	struct engine *engine;
	struct version *version;
	struct version_header header; /* With the totals of what its user may read. */
	struct reservation reservation;
	struct progress *progress;
	struct error *err;
};

/* Chooses the files that its user may read, of the shard and of `held`. Leaves NULL if that is all of them.
 */
static int requests_choose(struct reserving *reserving, struct shard shard, GBytes *held)
{
	const struct version *version = reserving->version;
	if (version->pack || (!shard.count && reserving->header.entries == version->header.entries))
		return 0;
	size_t bytes = version->header.entries / 8 + 1;
	g_autofree uint8_t *bits = g_malloc0(bytes);
	AUTO(version_view_clear) struct version_view view = {reserving->progress->user};
	for (uint64_t number = 0; number < version->header.entries; number++) {
		struct manifest_entry entry;
		if (manifest_get(version->manifest, number, &entry) < 0)
			return catalog_manifest_error(reserving->engine, reserving->err);
		bool admitted = version_view_admits(&view, &entry);
		if (S_ISREG(entry.attributes.mode) &&
		    (shard_takes_next(&shard) || (held && version_shards_have(held, number))) && admitted)
			bits[number / 8] |= 1 << (number % 8);
	}
	reserving->reservation.shards = g_bytes_new_take(g_steal_pointer(&bits), bytes);
	return 0;
}

/* Cuts the room down to a user's allowance. Returns the setting that did so, or NULL. */
static const char *requests_limit(struct engine *engine, struct hold hold, int64_t room_bytes[LOCAL_TIERS])
{
	const char *key = NULL;
	g_autoptr(GPtrArray) pins = user_pins_list(engine);
	for (int tier = 0; tier < LOCAL_TIERS && hold.uid != CALLER_OPERATOR; tier++) {
		struct allowance allowance = allowance_for(engine, pins, hold, tier);
		key = MAX(allowance.bytes, 0) < room_bytes[tier] ? allowance.key : key;
		room_bytes[tier] = CLAMP(allowance.bytes, 0, room_bytes[tier]);
	}
	return key;
}

/* An image that fits one tier goes there whole, as only then can it be passed through. */
static void requests_fit_image(struct reserving *reserving, struct hold hold,
			       const int64_t room_bytes[LOCAL_TIERS], const char *limit)
{
	const struct version *version = reserving->version;
	uint64_t image_bytes = version->pack->layout.image_bytes;
	uint64_t hot_room_bytes = (uint64_t)room_bytes[TIER_HOT],
		 warm_room_bytes = (uint64_t)room_bytes[TIER_WARM];
	uint64_t bytes = image_bytes, hot_bytes = image_bytes;
	if (image_bytes > MAX(hot_room_bytes, warm_room_bytes)) {
		hot_bytes = hot_room_bytes / CHUNK_BYTES * CHUNK_BYTES;
		bytes = MIN(image_bytes, hot_bytes + warm_room_bytes / CHUNK_BYTES * CHUNK_BYTES);
	} else if (image_bytes > hot_room_bytes && hold.uid != CALLER_OPERATOR) {
		hot_bytes = 0;
	}
	reserving->reservation =
		(struct reservation){.entries = bytes == image_bytes ? version->header.entries : 0,
				     .bytes = bytes,
				     .hot_bytes = hot_bytes};
	if (bytes < image_bytes)
		error_set(&reserving->progress->note, 0,
			  "only %s of its pack's %s fit %s%s; the rest is read from cold",
			  units_size(bytes).text, units_size(image_bytes).text,
			  limit ? "what is left of " : "on flash", limit ? limit : "");
}

/* Finds how many entries fit, filling hot and then warm. A user's keep to the tier that they are counted on.
 */
static int requests_fit(struct reserving *reserving, struct hold hold)
{
	const struct version *version = reserving->version;
	struct reservation *reservation = &reserving->reservation;
	int64_t room_bytes[LOCAL_TIERS];
	TRY(requests_room(reserving->engine, hold, room_bytes, reserving->err));
	const char *limit = requests_limit(reserving->engine, hold, room_bytes);
	if (version->pack) {
		requests_fit_image(reserving, hold, room_bytes, limit);
		return 0;
	}
	uint64_t files = 0, bytes = 0;
	bool on_hot = true;
	struct manifest_entry entry;
	for (; reservation->entries < version->header.entries; reservation->entries++) {
		if (!version_shards_have(reservation->shards, reservation->entries))
			continue;
		if (manifest_get(version->manifest, reservation->entries, &entry) < 0)
			return catalog_manifest_error(reserving->engine, reserving->err);
		int64_t disk_bytes = (int64_t)local_disk_bytes(entry.size_bytes);
		enum tier tier = on_hot && disk_bytes <= room_bytes[TIER_HOT] ? TIER_HOT : TIER_WARM;
		if ((room_bytes[tier] -= disk_bytes) < 0)
			break;
		reservation->bytes += (uint64_t)disk_bytes;
		on_hot = tier == TIER_HOT || hold.uid == CALLER_OPERATOR;
		reservation->hot_entries = on_hot ? reservation->entries + 1 : reservation->hot_entries;
		reservation->hot_bytes = on_hot ? reservation->bytes : reservation->hot_bytes;
		files += S_ISREG(entry.attributes.mode);
		bytes += entry.size_bytes;
	}
	if (reservation->entries < version->header.entries && files < reserving->header.files)
		error_set(&reserving->progress->note, 0,
			  "only %" PRIu64 " of its %" PRIu64
			  " files (%s of %s) fit %s%s; the rest are read from cold",
			  files, reserving->header.files, units_size(bytes).text,
			  units_size(reserving->header.bytes).text, limit ? "what is left of " : "on flash",
			  limit ? limit : "");
	return 0;
}

/* A limit may have been lowered since it was reserved. */
static bool requests_are_allowed(struct engine *engine, struct hold hold, const struct reservation *held)
{
	int64_t room_bytes[LOCAL_TIERS] = {(int64_t)held->hot_bytes,
					   (int64_t)(held->bytes - held->hot_bytes)};
	return !requests_limit(engine, hold, room_bytes);
}

int version_request(struct engine *engine, struct version *version, const char *id, int64_t until_s,
		    struct shard shard, struct progress *progress, struct error *err)
{
	struct reserving reserving = {engine, version, .progress = progress, err};
	TRY(version_view_header(version, progress, &reserving.header));
	uint32_t uid = caller_uid(progress->user);
	LOCKED(version_requests_lock(engine));
	bool renews;
	AUTO(reservation_clear) struct reservation held = {0};
	size_t count = version_requests_of(engine, version, uid, id, &renews, &held);
	unsigned count_max = progress->user ? USER_REQUESTS_MAX : REQUESTS_MAX;
	if (count >= count_max && !renews)
		return progress_refuse(progress, err, -E2BIG,
				       "a version may have %u requests %sat once; release some", count_max,
				       progress->user ? "of one user " : "");
	if (renews && !shard.count && !held.shards &&
	    requests_are_allowed(engine, (struct hold){uid, 0, version}, &held))
		return version_requests_set(engine, version, uid, id, until_s, &held, err);

	bool adds = count > renews; /* To what their other requests hold. */
	TRY(requests_choose(&reserving, adds && !held.shards ? (struct shard){0} : shard,
			    adds ? held.shards : NULL));
	g_autoptr(GBytes) shards = reserving.reservation.shards;
	TRY(requests_fit(&reserving, (struct hold){uid, 0, version, shards}));
	return version_requests_set(engine, version, uid, id, until_s, &reserving.reservation, err);
}

int version_release(struct engine *engine, struct version *version, uint32_t uid, const char *id,
		    struct error *err)
{
	LOCKED(version_requests_lock(engine));
	return version_requests_set(engine, version, uid, id, 0, NULL, err);
}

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

static int request_stage_once(struct engine *engine, struct version *version, struct progress *progress,
			      struct error *err)
{
	int64_t room_bytes[LOCAL_TIERS];
	TRY(requests_room(engine, (struct hold){caller_uid(progress->user), 0, version}, room_bytes, err));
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
	return version_requests_any(unwatched->engine, unwatched->version);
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
