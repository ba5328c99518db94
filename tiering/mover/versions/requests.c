/* A request keeps the first so many files of a version, or of its shards, on flash: all, if they fit. */
#include "mover/crew.h"
#include "mover/namespace/listing.h"
#include "mover/placement/pins.h"
#include "mover/reading/stream.h"
#include "mover/versions/datasets.h"
#include "mover/versions/holder.h"

/* Of each tier, this share is never reserved, so that writers and other jobs can go on. */
#define UNRESERVED_SHARE 8

struct staging {
	struct tiers *tiers;
	struct version *version;
	struct crew crew;
	int64_t hot_bytes; /* What the version may still take there. */
};

struct fetch {
	uint64_t ino;
	enum tier first;
};

size_t requests_count(struct version *version)
{
	const char *id;
	json_t *until_s;
	void *next;
	json_object_foreach_safe (version->requests, next, id, until_s)
		if (json_integer_value(until_s) <= clock_wall_ns() / NS_PER_S)
			json_object_del(version->requests, id);
	return json_object_size(version->requests);
}

/* Returns what the requests for versions other than the one in `except_slot` have reserved. */
static uint64_t requests_total(struct catalog *catalog, uint64_t except_slot)
{
	uint64_t bytes = 0;
	int64_t last_s = 0;
	LOCKED(&catalog->lock);
	for (unsigned i = 0; i < catalog->loaded->len; i++) {
		struct version *version = catalog->loaded->pdata[i];
		const char *id;
		json_t *until_s;
		bytes += requests_count(version) && version->slot != except_slot ? version->held_bytes : 0;
		json_object_foreach (version->requests, id, until_s)
			last_s = MAX(last_s, json_integer_value(until_s));
	}
	catalog->requested_until_s = last_s;
	return bytes;
}

static bool requests_shards_have(GBytes *shards, uint64_t number)
{
	gsize bytes = 0;
	const uint8_t *bits = shards ? g_bytes_get_data(shards, &bytes) : NULL;
	return !shards || (number / 8 < bytes && bits[number / 8] >> (number % 8) & 1);
}

static uint64_t requests_held_entries(struct catalog *catalog, struct version *version)
{
	LOCKED(&catalog->lock);
	return requests_count(version) ? version->held_entries : 0;
}

static bool requests_hold_entry(struct catalog *catalog, struct version *version, uint64_t number)
{
	LOCKED(&catalog->lock);
	return requests_count(version) && number < version->held_entries &&
	       requests_shards_have(version->shards, number);
}

/* What `version` may have on each tier. Other requests are taken to have hot first. */
static int requests_room(struct tiers *tiers, const struct version *version, int64_t ret_bytes[LOCAL_TIERS],
			 struct error *err)
{
	uint64_t pinned_bytes[LOCAL_TIERS] = {0};
	TRY(pins_measure(tiers, true, pinned_bytes, &(struct progress){.report = progress_unwatched}, err));
	int64_t others_bytes = (int64_t)requests_total(tiers->catalog, version->slot);
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		int64_t capacity_bytes = (int64_t)tiers->tier[tier].capacity_bytes;
		int64_t free_bytes = MAX(
			capacity_bytes - capacity_bytes / UNRESERVED_SHARE - (int64_t)pinned_bytes[tier], 0);
		ret_bytes[tier] = MAX(free_bytes - others_bytes, 0);
		others_bytes = MAX(others_bytes - free_bytes, 0);
	}
	return 0;
}

/* What a version's requests keep, as in struct version. */
struct holding {
	uint64_t entries, bytes;
	GBytes *shards;
};

/* The entries of the shard, and with `adds`, those that are held already. NULL if that is all of them. */
static int requests_choose(struct tiers *tiers, struct version *version, struct shard shard, bool adds,
			   GBytes **ret, struct error *err)
{
	if (!shard.count || (adds && !version->shards))
		return 0;
	size_t bytes = version->title.entries / 8 + 1;
	g_autofree uint8_t *bits = g_malloc0(bytes);
	for (uint64_t number = 0; number < version->title.entries; number++) {
		struct manifest_entry entry;
		if (manifest_get(version->manifest, number, &entry) < 0)
			return error_sys(err, -EIO, "cannot read a manifest in %s", tiers->catalog->path);
		if (S_ISREG(entry.attributes.mode) &&
		    (shard_takes_next(&shard) || (adds && requests_shards_have(version->shards, number))))
			bits[number / 8] |= 1 << (number % 8);
	}
	*ret = g_bytes_new_take(g_steal_pointer(&bits), bytes);
	return 0;
}

/* How many entries fit, filling hot and then warm. */
static int requests_fit(struct tiers *tiers, struct version *version, struct holding *holding,
			struct progress *progress, struct error *err)
{
	int64_t room_bytes[LOCAL_TIERS];
	TRY(requests_room(tiers, version, room_bytes, err));
	uint64_t files = 0, bytes = 0;
	struct manifest_entry entry;
	for (; holding->entries < version->title.entries; holding->entries++) {
		if (!requests_shards_have(holding->shards, holding->entries))
			continue;
		if (manifest_get(version->manifest, holding->entries, &entry) < 0)
			return error_sys(err, -EIO, "cannot read a manifest in %s", tiers->catalog->path);
		int64_t disk_bytes = (int64_t)local_disk_bytes(entry.size_bytes);
		enum tier tier = disk_bytes <= room_bytes[TIER_HOT] ? TIER_HOT : TIER_WARM;
		if ((room_bytes[tier] -= disk_bytes) < 0)
			break;
		holding->bytes += (uint64_t)disk_bytes;
		files += S_ISREG(entry.attributes.mode);
		bytes += entry.size_bytes;
	}
	if (holding->entries < version->title.entries && files < version->title.files)
		error_set(&progress->note, 0,
			  "only %" PRIu64 " of its %" PRIu64
			  " files (%s of %s) fit on flash; the rest are read from cold",
			  files, version->title.files, units_size(bytes).text,
			  units_size(version->title.bytes).text);
	return 0;
}

/* Needs catalog->requesting, without which version->shards does not change. */
static int requests_reserve(struct tiers *tiers, struct version *version, struct shard shard, bool adds,
			    struct progress *progress, struct error *err)
{
	g_autoptr(GBytes) shards = NULL;
	TRY(requests_choose(tiers, version, shard, adds, &shards, err));
	struct holding holding = {.shards = shards};
	TRY(requests_fit(tiers, version, &holding, progress, err));
	LOCKED(&tiers->catalog->lock);
	version->held_entries = holding.entries;
	version->held_bytes = holding.bytes;
	shards = version->shards;
	version->shards = holding.shards;
	return 0;
}

int request_add(struct tiers *tiers, struct version *version, const char *id, int64_t until_s,
		struct shard shard, struct progress *progress, struct error *err)
{
	struct catalog *catalog = tiers->catalog;
	LOCKED(&catalog->requesting);
	pthread_mutex_lock(&catalog->lock);
	size_t count = requests_count(version);
	bool renews = json_object_get(version->requests, id);
	pthread_mutex_unlock(&catalog->lock);
	if (count >= REQUESTS_MAX && !renews)
		return error_set(err, -E2BIG, "a version may have %d requests at once; release some",
				 REQUESTS_MAX);
	if (!renews || shard.count || version->shards)
		TRY(requests_reserve(tiers, version, shard, count > renews, progress, err));
	{
		LOCKED(&catalog->lock);
		json_object_set_new(version->requests, id, json_integer(until_s));
	}
	requests_total(catalog, 0);
	return shelf_save(catalog, version, err);
}

int request_remove(struct tiers *tiers, struct version *version, const char *id, struct error *err)
{
	LOCKED(&tiers->catalog->requesting);
	{
		LOCKED(&tiers->catalog->lock);
		json_object_del(version->requests, id);
	}
	requests_total(tiers->catalog, 0);
	return shelf_save(tiers->catalog, version, err);
}

bool requests_hold(struct tiers *tiers, const struct content *content)
{
	g_autofree char *key = NULL;
	g_autofree char *cold_version = NULL;
	if (tiers->catalog->requested_until_s <= clock_wall_ns() / NS_PER_S ||
	    !holder_origin(tiers, content, &key, &cold_version))
		return false;
	g_autoptr(GPtrArray) versions = catalog_loaded(tiers);
	for (unsigned i = 0; i < versions->len; i++) {
		struct version *version = versions->pdata[i];
		size_t bytes = strlen(version->title.dataset);
		uint64_t number, held = requests_held_entries(tiers->catalog, version);
		struct manifest_entry entry;
		if (held && strncmp(key, version->title.dataset, bytes) == 0 && key[bytes] == '/' &&
		    manifest_find(version->manifest, key + bytes + 1, &number, &entry) == 0 &&
		    requests_hold_entry(tiers->catalog, version, number) &&
		    g_str_equal(entry.source, cold_version))
			return true;
	}
	return false;
}

static int staging_count(void *arg, const struct inode *inode, const struct content *content)
{
	struct staging *staging = arg;
	bool whole = copy_is_whole(&content->copy);
	if (whole && content->copy.tier == TIER_HOT)
		staging->hot_bytes -= (int64_t)content->copy.disk_bytes;
	staging->crew.progress->total_files += !whole;
	staging->crew.progress->total_bytes += whole ? 0 : content->size_bytes;
	return 0;
}

static int staging_fetch(struct tiers *tiers, void *arg, struct error *err)
{
	const struct fetch *fetch = arg;
	AUTO_FILE struct file *file = NULL;
	if (files_get(tiers, fetch->ino, &file) < 0)
		return 0;
	struct fill fill = {fetch->first, TIER_WARM, {.forced = true}, PRIORITY_BACKGROUND};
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
	return crew_add(&staging->crew, staging_fetch, g_memdup2(&fetch, sizeof(fetch)), content->size_bytes);
}

static bool staging_takes(void *arg, uint64_t number)
{
	struct staging *staging = arg;
	return requests_hold_entry(staging->tiers->catalog, staging->version, number);
}

static int request_stage_once(struct tiers *tiers, struct version *version, struct progress *progress,
			      struct error *err)
{
	int64_t room_bytes[LOCAL_TIERS];
	TRY(requests_room(tiers, version, room_bytes, err));
	uint64_t root = frozen_ino(version, 0);
	struct staging staging = {tiers, version, crew_begin(tiers, progress), room_bytes[TIER_HOT]};
	struct frozen_choice held = {staging_takes, &staging};
	progress->total_files = progress->files;
	progress->total_bytes = progress->bytes;
	TRY(frozen_walk(tiers, root, &held, staging_count, &staging, progress, err));
	return crew_end(&staging.crew,
			frozen_walk(tiers, root, &held, staging_start, &staging, progress, err), err);
}

int request_stage(struct tiers *tiers, struct version *version, struct progress *progress, struct error *err)
{
	int r = request_stage_once(tiers, version, progress, err);
	if (r != -ESTALE)
		return r;
	/* Another node has changed the live tree, so more of its files need stand-ins. */
	g_autofree char *key = g_strconcat(version->title.dataset, "/", NULL);
	TRY(refresh_run(tiers, key, &(struct progress){.report = progress_unwatched}, err));
	return request_stage_once(tiers, version, progress, err);
}

struct unwatched {
	struct progress progress;
	struct tiers *tiers;
	struct version *version;
};

static bool request_is_wanted(struct progress *progress)
{
	struct unwatched *unwatched = (struct unwatched *)progress;
	return requests_held_entries(unwatched->tiers->catalog, unwatched->version);
}

static int request_stage_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	AUTO_VERSION struct version *version = catalog_find_slot(tiers, job->id);
	struct unwatched unwatched = {{.report = request_is_wanted}, tiers, version};
	int r = version ? request_stage(tiers, version, &unwatched.progress, err) : 0;
	return r == -ECANCELED ? 0 : r;
}

void request_stage_soon(struct tiers *tiers, const struct version *version)
{
	job_start(tiers,
		  &(struct job){.run = request_stage_job, .id = version->slot, .pool = tiers->catalog->pool});
}

void requests_resume(struct tiers *tiers)
{
	requests_total(tiers->catalog, 0);
	g_autoptr(GPtrArray) versions = catalog_loaded(tiers);
	for (unsigned i = 0; i < versions->len; i++)
		if (requests_held_entries(tiers->catalog, versions->pdata[i]))
			request_stage_soon(tiers, versions->pdata[i]);
}
