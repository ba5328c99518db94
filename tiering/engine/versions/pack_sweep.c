#include "pack_sweep.h"

#include "catalog.h"
#include "engine/core/health.h"

#define BATCH 128

struct pack_sweep {
	struct engine *engine;
	uint64_t changes; /* Of the catalog, when it was looked through. */
	const char *folder;
	struct progress *progress;
	struct error *err;
};

static int pack_sweep_note_folders(void *names, const struct store_entry *entries, size_t count)
{
	for (const struct store_entry *entry = entries; entry < entries + count; entry++)
		if (S_ISDIR(entry->object.attributes.mode))
			g_hash_table_add(names, g_strdup(entry->name));
	return 0;
}

/* A bundle may bring the same version back at any time. */
static int pack_sweep_go_on(struct pack_sweep *sweep)
{
	if (sweep->engine->stopping || !sweep->progress->report(sweep->progress))
		return -ECANCELED;
	return catalog_check_unchanged(sweep->engine, sweep->changes, sweep->err);
}

static int pack_sweep_remove_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct pack_sweep *sweep = arg;
	struct store *store = sweep->engine->store;
	for (size_t first = 0; first < count; first += BATCH) {
		g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
		struct store_removal removals[BATCH];
		for (size_t i = first; i < MIN(first + BATCH, count); i++) {
			g_ptr_array_add(keys, g_strconcat(sweep->folder, entries[i].name, NULL));
			removals[i - first] =
				(struct store_removal){keys->pdata[i - first], entries[i].object};
		}
		TRY(pack_sweep_go_on(sweep));
		store->ops->remove(store, removals, keys->len, sweep->err);
		for (size_t i = 0; i < keys->len; i++) {
			if (removals[i].result == -ESTALE)
				continue;
			TRY(removals[i].result);
			sweep->progress->removed++;
			sweep->progress->bytes += removals[i].expected.size_bytes;
		}
	}
	return 0;
}

int pack_sweep_record(struct engine *engine, const char *name, struct error *err)
{
	g_autofree char *key = g_strconcat(CATALOG_FOLDER PACK_RECORD_PREFIX, name, NULL);
	struct store_removal removal = {key};
	if (!catalog_lists_pack(engine, name, &removal.expected))
		return 0;
	engine->store->ops->remove(engine->store, &removal, 1, err);
	TRY(health_note_cold(engine, removal.result, err));
	return catalog_sync(engine, 0, err);
}

/* The record goes first, so that none ever names parts which are gone. */
static int pack_sweep_remove(struct pack_sweep *sweep, const char *name)
{
	struct store *store = sweep->engine->store;
	g_autofree char *folder = g_strconcat(PACK_FOLDER, name, "/", NULL);
	sweep->folder = folder;
	TRY(pack_sweep_go_on(sweep));
	TRY(pack_sweep_record(sweep->engine, name, sweep->err));
	TRY(store->ops->list(store, folder, pack_sweep_remove_page, sweep, NULL, sweep->err));
	struct store_removal removal = {folder, {{S_IFDIR}}};
	store->ops->remove(store, &removal, 1, sweep->err);
	return removal.result == -ENOTEMPTY ? 0 : removal.result;
}

int pack_sweep(struct engine *engine, struct progress *progress, struct error *err)
{
	struct pack_sweep sweep = {engine, .progress = progress, .err = err};
	g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	/* Before the catalog: whatever is found was then stored for a version that is in it, or is gone. */
	TRY(engine->store->ops->list(engine->store, PACK_FOLDER, pack_sweep_note_folders, names, NULL, err));
	if (!g_hash_table_size(names))
		return 0;
	TRY(catalog_sync(engine, 0, err));
	g_autoptr(GArray) listed = catalog_listed(engine, NULL, &sweep.changes);
	for (unsigned i = 0; i < listed->len; i++) {
		struct version_header header;
		TRY(catalog_read_version_header(engine, &g_array_index(listed, struct listed, i), &header,
						err));
		g_hash_table_remove(names, pack_name(&header).text);
	}
	GHashTableIter each;
	void *name;
	for (g_hash_table_iter_init(&each, names); g_hash_table_iter_next(&each, &name, NULL);)
		TRY(pack_sweep_remove(&sweep, name));
	return 0;
}
