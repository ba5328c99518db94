#include "version_bytes.h"

#include "catalog.h"
#include "engine/core/health.h"
#include "engine/namespace/certainty.h"
#include "kept.h"
#include "pack.h"

int version_bytes_locate(struct engine *engine, const char *key, const struct manifest_entry *entry,
			 struct object *ret, char **ret_key, struct error *err)
{
	struct store_details details;
	int r = g_str_has_prefix(entry->source, KEPT_IMPORTED)
			? -ENOENT
			: engine->store->ops->stat(engine->store, key, ret, &details, err);
	int original = r == 0 ? kept_is_original(engine, key, entry, ret, err) : r == -ENOENT ? 0 : r;
	TRY(original);
	struct kept_key kept = kept_key(key, entry->source);
	*ret_key = g_strdup(original ? key : kept.text);
	return original ? 0 : kept_stat(engine, &kept, entry->size_bytes, ret, err);
}

static int version_bytes_read_object(struct store *store, const char *key, const char *cold_version,
				     const struct manifest_entry *entry, uint64_t offset_bytes, char *data,
				     size_t bytes, struct error *err)
{
	struct object found;
	TRY(store->ops->read(store, key, cold_version, offset_bytes, data, bytes,
			     store->remote ? &found : NULL, err));
	if (!store->remote)
		return 0;
	struct attributes original = certainty_of_original(key, &found);
	return kept_disproves(entry, &original)
		       ? error_set(err, -EPERM,
				   "%s has another owner or mode than the version gives it; read that file, "
				   "and create a new version",
				   entry->path)
		       : 0;
}

/* Most files are still under their own keys, and cost one request. */
static int version_bytes_read_once(struct engine *engine, const char *key, const struct manifest_entry *entry,
				   uint64_t offset_bytes, char *data, size_t bytes, struct error *err)
{
	struct store *store = engine->store;
	int r = g_str_has_prefix(entry->source, KEPT_IMPORTED)
			? -ESTALE
			: version_bytes_read_object(store, key, entry->source, entry, offset_bytes, data,
						    bytes, err);
	for (int tries = 0; r == -ESTALE && tries < 2; tries++) { /* It may be being kept just now. */
		struct object object;
		g_autofree char *found_key = NULL;
		TRY(version_bytes_locate(engine, key, entry, &object, &found_key, err));
		r = version_bytes_read_object(store, found_key, object.version, entry, offset_bytes, data,
					      bytes, err);
	}
	return r;
}

int version_bytes_read(struct engine *engine, const struct version *version, uint64_t number,
		       uint64_t offset_bytes, char *data, size_t bytes, struct error *err)
{
	const struct pack *pack = version->pack;
	struct manifest_entry entry;
	uint64_t start_bytes = 0;
	int r = pack ? erofs_find_file(pack->metadata_fd, number, &start_bytes)
		     : manifest_get(version->manifest, number, &entry);
	if (r < 0)
		return catalog_manifest_error(engine, err);
	struct cold_wait wait = {clock_steady_ns()};
	if (pack)
		return pack_read(engine, pack, start_bytes + offset_bytes, data, bytes, wait.since_ns, err);

	g_autofree char *key = g_strconcat(version->header.dataset, "/", entry.path, NULL);
	do
		r = version_bytes_read_once(engine, key, &entry, offset_bytes, data, bytes, err);
	while (health_retry_cold(engine, &r, &wait, err));
	if (r == -ENOENT || r == -ESTALE)
		return error_set(
			err, -ENOENT,
			"the bytes of %s are gone from %s@%s: something other than tierfs changed or removed "
			"them; 'tierfs dataset verify' lists such files",
			entry.path, version->header.dataset, version->header.name);
	engine->tier[TIER_COLD].read_bytes += r == 0 ? bytes : 0;
	return r;
}
