#include "version_requests.h"

#include "catalog.h"
#include "catalog_state.h"
#include "manifest_cache.h"
#include "version_pack.h"
#include "version_source.h"

/* So that a version's row fits one message. */
#define REQUESTS_SHOWN 288

static struct holding *holding_at(const struct version *version, unsigned place)
{
	return version->holdings->pdata[place];
}

/* Drops those that have expired, and returns how many are left. Needs the catalog's lock. */
static size_t requests_count(struct version *version)
{
	size_t count = 0;
	for (unsigned i = version->holdings->len; i--;) {
		struct holding *holding = holding_at(version, i);
		const char *id;
		json_t *until_s;
		void *next;
		json_object_foreach_safe (holding->requests, next, id, until_s)
			if (json_integer_value(until_s) <= clock_wall_ns() / NS_PER_S)
				json_object_del(holding->requests, id);
		count += json_object_size(holding->requests);
		if (json_object_size(holding->requests))
			continue;
		reservation_clear(&holding->reservation);
		holding->reservation = (struct reservation){0};
		if (i)
			g_ptr_array_remove_index(version->holdings, i);
	}
	return count;
}

static bool shards_equal(GBytes *left, GBytes *right)
{
	return left == right || (left && right && g_bytes_equal(left, right));
}

static bool holding_is_chosen(const struct version *version, const struct holding *holding,
			      const struct holdings_choice *choice)
{
	if (version == choice->except &&
	    (holding->uid == choice->uid || shards_equal(holding->reservation.shards, choice->except_shards)))
		return false;
	return choice->whose == HOLDINGS_OF_UID
		       ? holding->uid == choice->uid
		       : choice->whose == HOLDINGS_OF_ALL || holding->uid != CALLER_OPERATOR;
}

static uint64_t excess(uint64_t bytes, uint64_t over_bytes)
{
	return bytes - MIN(bytes, over_bytes);
}

static void holdings_add_up(const struct version *version, const struct holdings_choice *choice,
			    struct holdings_sum *sum)
{
	for (unsigned i = 0; i < version->holdings->len; i++) {
		if (!holding_is_chosen(version, holding_at(version, i), choice))
			continue;
		const struct reservation *held = &holding_at(version, i)->reservation;
		uint64_t bytes = 0, hot_bytes = 0, warm_bytes = 0; /* What is counted already. */
		for (unsigned k = 0; k < i; k++) {
			const struct reservation *other = &holding_at(version, k)->reservation;
			if (!holding_is_chosen(version, holding_at(version, k), choice) ||
			    !shards_equal(held->shards, other->shards))
				continue;
			bytes = MAX(bytes, other->bytes);
			hot_bytes = MAX(hot_bytes, other->hot_bytes);
			warm_bytes = MAX(warm_bytes, other->bytes - other->hot_bytes);
		}
		sum->bytes += excess(held->bytes, bytes);
		sum->tier_bytes[TIER_HOT] += excess(held->hot_bytes, hot_bytes);
		sum->tier_bytes[TIER_WARM] += excess(held->bytes - held->hot_bytes, warm_bytes);
	}
}

struct holdings_sum version_requests_sum(struct engine *engine, struct holdings_choice choice)
{
	struct catalog *catalog = engine->catalog;
	struct holdings_sum sum = {0};
	LOCKED(&catalog->lock);
	for (unsigned i = 0; i < catalog->loaded->len; i++)
		if (requests_count(catalog->loaded->pdata[i]))
			holdings_add_up(catalog->loaded->pdata[i], &choice, &sum);
	return sum;
}

void version_requests_resume(struct engine *engine)
{
	struct catalog *catalog = engine->catalog;
	int64_t last_s = 0;
	LOCKED(&catalog->lock);
	for (unsigned i = 0; i < catalog->loaded->len; i++) {
		const struct version *version = catalog->loaded->pdata[i];
		const char *id;
		json_t *until_s;
		for (unsigned k = 0; k < version->holdings->len; k++)
			json_object_foreach (holding_at(version, k)->requests, id, until_s)
				last_s = MAX(last_s, json_integer_value(until_s));
	}
	catalog->requested_until_s = last_s;
}

bool version_shards_have(GBytes *shards, uint64_t number)
{
	gsize bytes = 0;
	const uint8_t *bits = shards ? g_bytes_get_data(shards, &bytes) : NULL;
	return !shards || (number / 8 < bytes && bits[number / 8] >> (number % 8) & 1);
}

bool version_requests_any(struct engine *engine, struct version *version)
{
	LOCKED(&engine->catalog->lock);
	return requests_count(version);
}

enum tier version_requests_tier(struct engine *engine, struct version *version, uint64_t number)
{
	enum tier tier = TIER_COLD;
	LOCKED(&engine->catalog->lock);
	requests_count(version);
	for (unsigned i = 0; i < version->holdings->len && tier != TIER_HOT; i++) {
		const struct reservation *held = &holding_at(version, i)->reservation;
		if (number < held->entries && version_shards_have(held->shards, number))
			tier = number < held->hot_entries ? TIER_HOT : TIER_WARM;
	}
	return tier;
}

struct reservation version_requests_of_image(struct engine *engine, struct version *version)
{
	struct reservation most = {0};
	LOCKED(&engine->catalog->lock);
	requests_count(version);
	for (unsigned i = 0; i < version->holdings->len; i++) {
		/* A request from before the packing counts the files alone, without the metadata. */
		const struct reservation *held = &holding_at(version, i)->reservation;
		bool whole = held->entries == version->header.entries && !held->shards;
		uint64_t bytes = whole ? version->pack->layout.image_bytes : held->bytes;
		most.bytes = MAX(most.bytes, bytes);
		most.hot_bytes =
			MAX(most.hot_bytes, held->hot_bytes == held->bytes ? bytes : held->hot_bytes);
	}
	return most;
}

uint64_t version_requests_held_bytes(struct engine *engine, const struct content *content, enum tier tier)
{
	if (!version_source_is_image(content))
		return version_requests_hold(engine, content) ? UINT64_MAX : 0;
	AUTO_VERSION struct version *version = version_pack_find(engine, content->cold_key);
	struct reservation held =
		version ? version_requests_of_image(engine, version) : (struct reservation){0};
	return tier == TIER_HOT ? held.hot_bytes : held.bytes;
}

bool version_requests_hold(struct engine *engine, const struct content *content)
{
	g_autofree char *key = NULL;
	g_autofree char *cold_version = NULL;
	if (engine->catalog->requested_until_s <= clock_wall_ns() / NS_PER_S ||
	    !version_source_origin(engine, content, &key, &cold_version))
		return false;
	if (version_source_is_image(content))
		return version_requests_held_bytes(engine, content, copy_tier(&content->copy));
	g_autoptr(GPtrArray) versions = catalog_loaded(engine);
	for (unsigned i = 0; i < versions->len; i++) {
		struct version *version = versions->pdata[i];
		size_t bytes = strlen(version->header.dataset);
		uint64_t number;
		struct manifest_entry entry;
		if (strncmp(key, version->header.dataset, bytes) == 0 && key[bytes] == '/' &&
		    !version->pack && version_requests_any(engine, version) &&
		    manifest_find(version->manifest, key + bytes + 1, &number, &entry) == 0 &&
		    version_requests_tier(engine, version, number) <=
			    MIN(copy_tier(&content->copy), TIER_WARM) &&
		    g_str_equal(entry.source, cold_version))
			return true;
	}
	return false;
}

struct lock *version_requests_lock(struct engine *engine)
{
	return &engine->catalog->requesting;
}

size_t version_requests_of(struct engine *engine, struct version *version, uint32_t uid, const char *id,
			   bool *ret_has_id, struct reservation *ret)
{
	LOCKED(&engine->catalog->lock);
	requests_count(version);
	const struct holding *holding = version_holding(version, uid);
	*ret_has_id = json_object_get(holding->requests, id);
	reservation_copy(ret, &holding->reservation);
	return json_object_size(holding->requests);
}

int version_requests_set(struct engine *engine, struct version *version, uint32_t uid, const char *id,
			 int64_t until_s, const struct reservation *reservation, struct error *err)
{
	{
		LOCKED(&engine->catalog->lock);
		struct holding *holding = version_holding(version, uid);
		if (until_s)
			json_object_set_new(holding->requests, id, json_integer(until_s));
		else
			json_object_del(holding->requests, id);
		if (reservation)
			reservation_copy(&holding->reservation, reservation);
		requests_count(version);
	}
	version_requests_resume(engine);
	return manifest_cache_save(engine->catalog, version, err);
}

static void holding_list(const struct holding *holding, bool with_ids, json_t *rows)
{
	const char *id;
	json_t *until_s;
	json_object_foreach (holding->requests, id, until_s)
		json_array_append_new(
			rows, json_pack("{ss?,so,so*}", "id", with_ids ? id : NULL, "until_s",
					json_integer_value(until_s) == REQUEST_FOR_GOOD ? json_null()
											: json_copy(until_s),
					"uid",
					holding->uid == CALLER_OPERATOR ? NULL : json_integer(holding->uid)));
}

json_t *version_requests_list(struct engine *engine, struct version *version, const struct caller *user)
{
	json_t *rows = json_array();
	LOCKED(&engine->catalog->lock);
	requests_count(version);
	holding_list(version_holding(version, caller_uid(user)), true, rows);
	for (unsigned i = 0; i < version->holdings->len; i++)
		if (holding_at(version, i)->uid != caller_uid(user))
			holding_list(holding_at(version, i), !user, rows);
	return rows;
}

void version_requests_describe(struct engine *engine, struct version *loaded, const struct caller *user,
			       json_t *row)
{
	json_t *requests = loaded ? version_requests_list(engine, loaded, user) : json_array();
	while (json_array_size(requests) > REQUESTS_SHOWN)
		json_array_remove(requests, json_array_size(requests) - 1);
	json_object_set_new(row, "requests", requests);
	struct holdings_sum sum = {0};
	LOCKED(&engine->catalog->lock);
	/* What others have reserved may be of files that this user may not read. */
	bool all = !user || (loaded && loaded->open_to_all);
	if (loaded)
		holdings_add_up(
			loaded,
			&(struct holdings_choice){all ? HOLDINGS_OF_ALL : HOLDINGS_OF_UID, caller_uid(user)},
			&sum);
	json_object_set_new(row, "reserved_bytes", json_integer((json_int_t)sum.bytes));
	json_object_set_new(row, "last_used_s",
			    loaded && loaded->used_s ? json_integer(loaded->used_s) : json_null());
}
