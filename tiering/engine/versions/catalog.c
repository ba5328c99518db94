#include "catalog.h"

#include "catalog_state.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "manifest/compressed.h"
#include "manifest_cache.h"
#include "version_pack.h"
#include "version_source.h"

#include <sys/stat.h>
#include <xxhash.h>

#define HASH_DIGITS 16

static GHashTable *catalog_new_view(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
}

static GHashTable *catalog_new_packs(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

int catalog_open(struct engine *engine, struct error *err)
{
	engine->catalog = g_new(struct catalog, 1);
	*engine->catalog = (struct catalog){
		.path = g_build_filename(engine->config->index_path, CATALOG_LOCAL, NULL),
		.syncing = LOCK_OF_RANK(RANK_CATALOG_SYNC),
		.loading = LOCK_OF_RANK(RANK_CATALOG_LOAD),
		.requesting = LOCK_OF_RANK(RANK_COMMAND),
		.saving = LOCK_OF_RANK(RANK_MANIFEST_CACHE),
		.tidying = LOCK_OF_RANK(RANK_COMMAND),
		.surveying = LOCK_OF_RANK(RANK_COMMAND),
		.lock = LOCK_OF_RANK(RANK_LEAF),
		.listed = catalog_new_view(),
		.packs = catalog_new_packs(),
		.loaded = g_ptr_array_new_with_free_func((GDestroyNotify)version_unref),
	};
	return manifest_cache_load_all(engine->catalog, err);
}

void catalog_free(struct catalog *catalog)
{
	for (unsigned i = 0; i < catalog->loaded->len; i++) {
		struct version *version = catalog->loaded->pdata[i];
		if (version->used_s != version->saved_used_s)
			manifest_cache_save(catalog, version, NULL);
	}
	g_hash_table_unref(catalog->listed);
	g_hash_table_unref(catalog->packs);
	g_ptr_array_unref(catalog->loaded);
	g_clear_pointer(&catalog->imports, g_ptr_array_unref);
	g_free(catalog->path);
	g_free(catalog);
}

struct listed catalog_name(const char *dataset, size_t dataset_bytes, const char *name)
{
	struct listed listed = {0};
	g_snprintf(listed.name, sizeof(listed.name), "%016" PRIx64 "@%s",
		   (uint64_t)XXH3_64bits(dataset, dataset_bytes), name);
	return listed;
}

bool catalog_is_of(const struct version *version, const char *dataset)
{
	return g_str_equal(version->header.dataset, dataset);
}

bool catalog_is_fresh(struct engine *engine, int64_t age_ns)
{
	LOCKED(&engine->catalog->lock);
	return engine->catalog->view_ns && clock_steady_ns() - engine->catalog->view_ns < age_ns;
}

static int catalog_note_page(void *view, const struct store_entry *entries, size_t count)
{
	for (const struct store_entry *entry = entries; entry < entries + count; entry++) {
		if (!S_ISREG(entry->object.attributes.mode) ||
		    strspn(entry->name, "0123456789abcdef") != HASH_DIGITS ||
		    entry->name[HASH_DIGITS] != '@' ||
		    !version_header_name_is_valid(entry->name + HASH_DIGITS + 1))
			continue;
		struct listed *listed = g_new(struct listed, 1);
		g_strlcpy(listed->name, entry->name, sizeof(listed->name));
		listed->object = entry->object;
		g_hash_table_replace(view, listed->name, listed);
	}
	return 0;
}

struct listing {
	GHashTable *view, *packs;
};

static int catalog_list_page(void *arg, const struct store_entry *entries, size_t count)
{
	const struct listing *listing = arg;
	for (const struct store_entry *entry = entries; entry < entries + count; entry++)
		if (S_ISREG(entry->object.attributes.mode) &&
		    g_str_has_prefix(entry->name, PACK_RECORD_PREFIX))
			g_hash_table_replace(listing->packs,
					     g_strdup(entry->name + strlen(PACK_RECORD_PREFIX)),
					     g_memdup2(&entry->object, sizeof(entry->object)));
	return catalog_note_page(listing->view, entries, count);
}

static bool packs_include(GHashTable *packs, GHashTable *others)
{
	GHashTableIter each;
	void *name;
	for (g_hash_table_iter_init(&each, others); g_hash_table_iter_next(&each, &name, NULL);)
		if (!g_hash_table_contains(packs, name))
			return false;
	return true;
}

/* Needs the lock. Returns whether any has gone. */
static bool catalog_note_packs(struct catalog *catalog, GHashTable *packs)
{
	g_autoptr(GHashTable) before = catalog->packs;
	catalog->packs = g_hash_table_ref(packs);
	if (!packs_include(before, packs))
		catalog->pack_found_ns = clock_steady_ns();
	return !packs_include(packs, before);
}

bool catalog_lists_pack(struct engine *engine, const char *pack_name, struct object *ret)
{
	LOCKED(&engine->catalog->lock);
	const struct object *record = g_hash_table_lookup(engine->catalog->packs, pack_name);
	if (record && ret)
		*ret = *record;
	return record;
}

static bool view_has(struct engine *engine, GHashTable *view, const struct listed *listed)
{
	const struct listed *found = g_hash_table_lookup(view, listed->name);
	return found && store_compare(engine->store, listed->object.version, found->object.version) >=
				LIKENESS_REWRITTEN;
}

/* Unloads the versions that the view no longer has. */
static void catalog_prune(struct engine *engine)
{
	struct catalog *catalog = engine->catalog;
	g_autoptr(GPtrArray) gone = g_ptr_array_new_with_free_func((GDestroyNotify)version_unref);
	lock_take(&catalog->lock);
	for (unsigned i = catalog->loaded->len; i--;)
		if (!view_has(engine, catalog->listed,
			      &((struct version *)catalog->loaded->pdata[i])->listed))
			g_ptr_array_add(gone, g_ptr_array_steal_index(catalog->loaded, i));
	lock_release(&catalog->lock);
	for (unsigned i = 0; i < gone->len; i++)
		manifest_cache_remove(catalog, ((struct version *)gone->pdata[i])->slot);
	if (gone->len)
		hidden_files_tidy_soon(engine);
}

int catalog_sync(struct engine *engine, int64_t age_ns, struct error *err)
{
	struct catalog *catalog = engine->catalog;
	int64_t oldest_ns = clock_steady_ns() - age_ns;
	LOCKED(&catalog->syncing);
	if (catalog->view_ns && catalog->view_ns > oldest_ns)
		return 0;
	int64_t began_ns = clock_steady_ns();
	g_autoptr(GHashTable) view = catalog_new_view();
	g_autoptr(GHashTable) packs = catalog_new_packs();
	TRY(health_note_cold(engine,
			     engine->store->ops->list(engine->store, CATALOG_FOLDER, catalog_list_page,
						      &(struct listing){view, packs}, NULL, err),
			     err));

	GHashTableIter each;
	void *listed;
	bool changed = g_hash_table_size(view) != g_hash_table_size(catalog->listed);
	for (g_hash_table_iter_init(&each, catalog->listed); g_hash_table_iter_next(&each, NULL, &listed);)
		changed |= !view_has(engine, view, listed);
	if (changed && !engine->store->remote) /* A disk that has gone lists as empty. */
		TRY(health_check_cold(engine, err));
	bool lost_pack;
	{
		LOCKED(&catalog->lock);
		GHashTable *old = catalog->listed;
		catalog->listed = view;
		view = old;
		catalog->view_ns = began_ns;
		catalog->changes += changed;
		lost_pack = catalog_note_packs(catalog, packs);
	}
	if (lost_pack)
		hidden_files_tidy_soon(engine);
	catalog_prune(engine);
	return 0;
}

static int listed_compare(const void *left, const void *right)
{
	return strcmp(((const struct listed *)left)->name, ((const struct listed *)right)->name);
}

static void catalog_collect(struct catalog *catalog, const char *prefix, GArray *found)
{
	GHashTableIter each;
	void *name, *listed;
	for (g_hash_table_iter_init(&each, catalog->listed); g_hash_table_iter_next(&each, &name, &listed);)
		if (g_str_has_prefix(name, prefix))
			g_array_append_vals(found, listed, 1);
}

GArray *catalog_listed(struct engine *engine, const char *key, uint64_t *ret_changes)
{
	struct catalog *catalog = engine->catalog;
	GArray *found = g_array_new(FALSE, FALSE, sizeof(struct listed));
	LOCKED(&catalog->lock);
	if (!key)
		catalog_collect(catalog, "", found);
	for (const char *slash = key ? strchr(key, '/') : NULL; slash && g_hash_table_size(catalog->listed);
	     slash = strchr(slash + 1, '/'))
		catalog_collect(catalog, catalog_name(key, (size_t)(slash - key), "").name, found);
	g_array_sort(found, listed_compare);
	if (ret_changes)
		*ret_changes = catalog->changes;
	return found;
}

uint64_t catalog_changes(struct engine *engine)
{
	LOCKED(&engine->catalog->lock);
	return engine->catalog->changes;
}

int catalog_check_unchanged(struct engine *engine, uint64_t changes, struct error *err)
{
	TRY(catalog_sync(engine, CATALOG_VIEW_NS / 2, err));
	return catalog_changes(engine) == changes ? 0
						  : error_set(err, OUTDATED, "the catalog has just changed");
}

GPtrArray *catalog_loaded(struct engine *engine)
{
	LOCKED(&engine->catalog->lock);
	return g_ptr_array_copy(engine->catalog->loaded, (GCopyFunc)(void (*)(void))version_ref, NULL);
}

static struct version *catalog_search(struct engine *engine, const char *listed_name, uint64_t slot)
{
	struct catalog *catalog = engine->catalog;
	LOCKED(&catalog->lock);
	for (unsigned i = 0; i < catalog->loaded->len; i++) {
		struct version *version = catalog->loaded->pdata[i];
		if (listed_name ? g_str_equal(version->listed.name, listed_name) &&
					  view_has(engine, catalog->listed, &version->listed)
				: version->manifest && version->slot == slot)
			return version_ref(version);
	}
	return NULL;
}

struct version *catalog_find(struct engine *engine, const char *listed_name)
{
	return catalog_search(engine, listed_name, 0);
}

struct version *catalog_find_slot(struct engine *engine, uint64_t slot)
{
	return catalog_search(engine, NULL, slot);
}

struct download {
	struct engine *engine;
	const struct listed *listed;
};

static int catalog_read(void *arg, uint64_t offset_bytes, void *buffer, size_t bytes, struct error *err)
{
	const struct download *download = arg;
	struct store *store = download->engine->store;
	g_autofree char *key = g_strconcat(CATALOG_FOLDER, download->listed->name, NULL);
	return health_note_cold(download->engine,
				store->ops->read(store, key, download->listed->object.version, offset_bytes,
						 buffer, bytes, NULL, err),
				err);
}

int catalog_download(struct engine *engine, const struct listed *listed, struct version_header *ret,
		     struct manifest *manifest, struct error *err)
{
	struct error cause = {""};
	int r = compressed_read(catalog_read, &(struct download){engine, listed}, listed->object.size_bytes,
				ret, manifest, &cause);
	if (r == 0 &&
	    !g_str_equal(catalog_name(ret->dataset, strlen(ret->dataset), ret->name).name, listed->name))
		r = error_set(&cause, -EBADMSG, "it is the manifest of %s@%s", ret->dataset, ret->name);
	if (r < 0)
		return error_set(err, r, "cannot load " CATALOG_FOLDER "%s: %s%s", listed->name, cause.text,
				 r == -EBADMSG ? "; restore it, or remove it with 'tierfs dataset delete'"
					       : "");
	return 0;
}

int catalog_read_version_header(struct engine *engine, const struct listed *listed,
				struct version_header *ret, struct error *err)
{
	AUTO_VERSION struct version *version = catalog_find(engine, listed->name);
	if (!version)
		return catalog_download(engine, listed, ret, NULL, err);
	*ret = version->header;
	return 0;
}

int catalog_begin(struct engine *engine, const struct version_header *header, struct version **ret,
		  struct error *err)
{
	struct version *version = *ret = version_new();
	if (header) {
		version->header = *header;
		version->pack_name = pack_name(header);
		version->listed = catalog_name(header->dataset, strlen(header->dataset), header->name);
	}
	version->slot = engine_new_id(engine) % (UINT64_C(1) << CATALOG_SLOT_BITS);
	g_autofree char *stem = manifest_cache_stem(engine->catalog, version->slot);
	if (mkdir(catalog_path(engine), 0700) < 0 && errno != EEXIST)
		return error_sys(err, -errno, "cannot create %s", catalog_path(engine));
	return manifest_create(stem, false, &version->manifest, err);
}

int catalog_shelve(struct engine *engine, struct version *version, struct error *err)
{
	struct catalog *catalog = engine->catalog;
	if (!version->header.complete) {
		g_clear_pointer(&version->manifest, manifest_free);
		manifest_cache_remove(catalog, version->slot);
	}
	lock_take(&catalog->lock);
	g_ptr_array_add(catalog->loaded, version_ref(version));
	lock_release(&catalog->lock);
	return version->manifest ? manifest_cache_save(catalog, version, err) : 0;
}

static int catalog_load_once(struct engine *engine, const char *listed_name, struct version **ret,
			     struct error *err)
{
	struct catalog *catalog = engine->catalog;
	LOCKED(&catalog->loading);
	if ((*ret = catalog_find(engine, listed_name)))
		return 0;
	struct listed listed;
	{
		LOCKED(&catalog->lock);
		const struct listed *found = g_hash_table_lookup(catalog->listed, listed_name);
		if (!found)
			return -ENOENT;
		listed = *found;
	}
	AUTO_VERSION struct version *version = NULL;
	TRY(catalog_begin(engine, NULL, &version, err));
	version->listed = listed;
	int r = catalog_download(engine, &listed, &version->header, version->manifest, err);
	version->pack_name = pack_name(&version->header);
	if (r < 0)
		manifest_cache_remove(catalog, version->slot);
	TRY(r < 0 ? r : catalog_shelve(engine, version, err));
	*ret = g_steal_pointer(&version);
	return 0;
}

int catalog_load(struct engine *engine, const char *listed_name, struct version **ret, struct error *err)
{
	if ((*ret = catalog_find(engine, listed_name)))
		return 0;
	int r = catalog_load_once(engine, listed_name, ret, err);
	if (r != -ESTALE)
		return r;
	TRY(catalog_sync(engine, 0, err)); /* An intent has just become a manifest, or it was deleted. */
	return catalog_load_once(engine, listed_name, ret, err);
}

int catalog_get(struct engine *engine, const char *dataset, const char *name, struct version **ret,
		struct error *err)
{
	struct listed listed = catalog_name(dataset, strlen(dataset), name);
	int synced = catalog_sync(engine, 0, err);
	int r = catalog_load(engine, listed.name, ret, err);
	if (r == 0 && !catalog_is_of(*ret, dataset)) {
		g_clear_pointer(ret, version_unref);
		r = -ENOENT;
	}
	if (r == -ENOENT)
		return synced < 0 ? synced
				  : error_set(err, r,
					      "there is no version %s@%s; 'tierfs dataset list' shows those "
					      "there are",
					      dataset, name);
	if (r == 0 && !(*ret)->manifest)
		return error_set(err, INCOMPLETE,
				 "%s@%s is still being made, or that was interrupted; make it again", dataset,
				 name);
	return r < 0 ? r : version_pack_load(engine, *ret, err);
}

void catalog_note(struct engine *engine, const char *listed_name, const struct object *object)
{
	struct catalog *catalog = engine->catalog;
	{
		LOCKED(&catalog->lock);
		g_hash_table_remove(catalog->listed, listed_name);
		if (object)
			catalog_note_page(catalog->listed, &(struct store_entry){listed_name, NULL, *object},
					  1);
		catalog->changes++;
	}
	catalog_prune(engine);
}

int catalog_supersede(struct engine *engine, struct version *version, struct error *err)
{
	g_autoptr(GPtrArray) earlier = catalog_loaded(engine);
	for (unsigned i = earlier->len; i--;) {
		const struct version *old = earlier->pdata[i];
		if (!g_str_equal(old->listed.name, version->listed.name) ||
		    !g_str_equal(old->header.id, version->header.id)) {
			g_ptr_array_remove_index(earlier, i);
			continue;
		}
		version->used_s = old->used_s;
		version_copy_holdings(version, old);
	}
	TRY(catalog_shelve(engine, version, err));
	for (unsigned i = 0; i < earlier->len; i++) {
		manifest_cache_remove(engine->catalog, ((struct version *)earlier->pdata[i])->slot);
		LOCKED(&engine->catalog->lock);
		g_ptr_array_remove(engine->catalog->loaded, earlier->pdata[i]);
	}
	return 0;
}

const char *catalog_path(struct engine *engine)
{
	return engine->catalog->path;
}

int catalog_manifest_error(struct engine *engine, struct error *err)
{
	return error_sys(err, -EIO, "cannot read a manifest in %s", catalog_path(engine));
}

void catalog_note_used(struct engine *engine, struct version *version)
{
	LOCKED(&engine->catalog->lock);
	version->used_s = clock_wall_ns() / NS_PER_S;
}
