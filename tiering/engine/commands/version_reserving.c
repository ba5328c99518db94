#include "version_reserving.h"

#include "engine/state/user_pins.h"
#include "engine/versions/version_requests.h"
#include "engine/versions/version_view.h"
#include "pins.h"

/* Of each tier, this share is never reserved, so that writers and other jobs can go on. */
#define UNRESERVED_SHARE 8

int version_reserving_room(struct engine *engine, struct hold hold, int64_t ret_bytes[LOCAL_TIERS],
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
static int reserving_choose(struct reserving *reserving, struct shard shard, GBytes *held)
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
static const char *reserving_limit(struct engine *engine, struct hold hold, int64_t room_bytes[LOCAL_TIERS])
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
static void reserving_fit_image(struct reserving *reserving, struct hold hold,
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
static int reserving_fit(struct reserving *reserving, struct hold hold)
{
	const struct version *version = reserving->version;
	struct reservation *reservation = &reserving->reservation;
	int64_t room_bytes[LOCAL_TIERS];
	TRY(version_reserving_room(reserving->engine, hold, room_bytes, reserving->err));
	const char *limit = reserving_limit(reserving->engine, hold, room_bytes);
	if (version->pack) {
		reserving_fit_image(reserving, hold, room_bytes, limit);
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
static bool reserving_is_allowed(struct engine *engine, struct hold hold, const struct reservation *held)
{
	int64_t room_bytes[LOCAL_TIERS] = {(int64_t)held->hot_bytes,
					   (int64_t)(held->bytes - held->hot_bytes)};
	return !reserving_limit(engine, hold, room_bytes);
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
	    reserving_is_allowed(engine, (struct hold){uid, 0, version}, &held))
		return version_requests_set(engine, version, uid, id, until_s, &held, err);

	bool adds = count > renews; /* To what their other requests hold. */
	TRY(reserving_choose(&reserving, adds && !held.shards ? (struct shard){0} : shard,
			     adds ? held.shards : NULL));
	g_autoptr(GBytes) shards = reserving.reservation.shards;
	TRY(reserving_fit(&reserving, (struct hold){uid, 0, version, shards}));
	return version_requests_set(engine, version, uid, id, until_s, &reserving.reservation, err);
}

int version_release(struct engine *engine, struct version *version, uint32_t uid, const char *id,
		    struct error *err)
{
	LOCKED(version_requests_lock(engine));
	return version_requests_set(engine, version, uid, id, 0, NULL, err);
}
