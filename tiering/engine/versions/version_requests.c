#include "version_requests.h"

#include "catalog.h"
#include "catalog_state.h"
#include "manifest_cache.h"
#include "version_source.h"

/* Drops those that have expired. Needs the catalog's lock. */
static size_t requests_count(struct version *version)
{
	const char *id;
	json_t *until_s;
	void *next;
	json_object_foreach_safe (version->requests, next, id, until_s)
		if (json_integer_value(until_s) <= clock_wall_ns() / NS_PER_S)
			json_object_del(version->requests, id);
	return json_object_size(version->requests);
}

uint64_t version_requests_total(struct catalog *catalog, uint64_t except_slot)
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

bool version_shards_have(GBytes *shards, uint64_t number)
{
	gsize bytes = 0;
	const uint8_t *bits = shards ? g_bytes_get_data(shards, &bytes) : NULL;
	return !shards || (number / 8 < bytes && bits[number / 8] >> (number % 8) & 1);
}

uint64_t version_requests_held_entries(struct catalog *catalog, struct version *version)
{
	LOCKED(&catalog->lock);
	return requests_count(version) ? version->held_entries : 0;
}

bool version_requests_hold_entry(struct catalog *catalog, struct version *version, uint64_t number)
{
	LOCKED(&catalog->lock);
	return requests_count(version) && number < version->held_entries &&
	       version_shards_have(version->shards, number);
}

bool version_requests_hold(struct engine *engine, const struct content *content)
{
	g_autofree char *key = NULL;
	g_autofree char *cold_version = NULL;
	if (engine->catalog->requested_until_s <= clock_wall_ns() / NS_PER_S ||
	    !version_source_origin(engine, content, &key, &cold_version))
		return false;
	g_autoptr(GPtrArray) versions = catalog_loaded(engine);
	for (unsigned i = 0; i < versions->len; i++) {
		struct version *version = versions->pdata[i];
		size_t bytes = strlen(version->header.dataset);
		uint64_t number, held = version_requests_held_entries(engine->catalog, version);
		struct manifest_entry entry;
		if (held && strncmp(key, version->header.dataset, bytes) == 0 && key[bytes] == '/' &&
		    manifest_find(version->manifest, key + bytes + 1, &number, &entry) == 0 &&
		    version_requests_hold_entry(engine->catalog, version, number) &&
		    g_str_equal(entry.source, cold_version))
			return true;
	}
	return false;
}

struct lock *version_requests_lock(struct engine *engine)
{
	return &engine->catalog->requesting;
}

size_t version_requests_count(struct engine *engine, struct version *version, const char *id,
			      bool *ret_has_id)
{
	LOCKED(&engine->catalog->lock);
	size_t count = requests_count(version);
	if (id)
		*ret_has_id = json_object_get(version->requests, id);
	return count;
}

int version_requests_set(struct engine *engine, struct version *version, const char *id, int64_t until_s,
			 struct error *err)
{
	{
		LOCKED(&engine->catalog->lock);
		if (until_s)
			json_object_set_new(version->requests, id, json_integer(until_s));
		else
			json_object_del(version->requests, id);
	}
	version_requests_total(engine->catalog, 0);
	return manifest_cache_save(engine->catalog, version, err);
}

void version_requests_reserve(struct engine *engine, struct version *version, struct reservation reservation)
{
	LOCKED(&engine->catalog->lock);
	version->held_entries = reservation.entries;
	version->held_bytes = reservation.bytes;
	g_clear_pointer(&version->shards, g_bytes_unref);
	version->shards = reservation.shards ? g_bytes_ref(reservation.shards) : NULL;
}

void version_requests_describe(struct engine *engine, struct version *loaded, json_t *row)
{
	json_t *requests = json_array();
	LOCKED(&engine->catalog->lock);
	const char *id;
	json_t *until_s;
	size_t count = loaded ? requests_count(loaded) : 0;
	json_object_foreach (count ? loaded->requests : NULL, id, until_s)
		json_array_append_new(requests, json_pack("{ss,so}", "id", id, "until_s",
							  json_integer_value(until_s) == REQUEST_FOR_GOOD
								  ? json_null()
								  : json_copy(until_s)));
	json_object_set_new(row, "requests", requests);
	json_object_set_new(row, "reserved_bytes", json_integer(count ? (json_int_t)loaded->held_bytes : 0));
	json_object_set_new(row, "last_used_s",
			    loaded && loaded->used_s ? json_integer(loaded->used_s) : json_null());
}
