#include "version_move.h"

#include "base/crash.h"
#include "catalog_publish.h"
#include "engine/namespace/listing.h"
#include "engine/namespace/restamp.h"
#include "index/contents.h"
#include "index/pending.h"
#include "kept.h"
#include "manifest_cache.h"
#include "store/checksum.h"
#include "version_pack.h"

struct moving {
	struct engine *engine;
	const struct relocation_check *check; /* NULL once changes are being made. */
	GHashTable *manifests, *kept;         /* The copy's objects, by name. */
	/* The version in hand, and what it becomes. */
	struct version *version, *moved;
	const struct object *pack_record; /* NULL unless it is packed, and so needs no other object. */
	bool changed;
	struct error *err;
};

static int moving_note_page(void *objects, const struct store_entry *entries, size_t count)
{
	for (const struct store_entry *entry = entries; entry < entries + count; entry++)
		g_hash_table_replace(objects, g_strdup(entry->name),
				     g_memdup2(&entry->object, sizeof(entry->object)));
	return 0;
}

static const struct object *moving_find_kept(struct moving *moving, const struct kept_key *kept,
					     uint64_t size_bytes)
{
	const struct object *object = g_hash_table_lookup(moving->kept, kept_name(kept));
	return object && object->size_bytes == size_bytes ? object : NULL;
}

/* Whether what the index has seen under `key` is the version's file. */
static bool moving_is_seen(struct engine *engine, const char *key, const struct manifest_entry *entry,
			   struct cold_record *ret)
{
	struct content content;
	if (index_get_cold_record(engine->index, key, ret) < 0 || !S_ISREG(ret->object.attributes.mode) ||
	    ret->object.size_bytes != entry->size_bytes ||
	    g_str_equal(ret->object.version, RESTAMP_NO_VERSION))
		return false;
	if (g_str_equal(ret->object.version, entry->source) ||
	    ret->former_version_hash == local_version_hash(entry->source))
		return true;
	if (entry->summed && index_get_content(engine->index, ret->id, &content) == 0 && content.summed &&
	    content.generation == ret->generation)
		return checksum_equal(&entry->sum, &content.sum);
	return ret->object.attributes.mtime_ns == entry->attributes.mtime_ns;
}

/* For a key of which the index knows nothing, or not this. Returns 1 if the copy has the file there. */
static int moving_find_unseen(struct moving *moving, const char *key, const struct manifest_entry *entry,
			      struct object *ret)
{
	struct engine *engine = moving->engine;
	struct store_details details;
	struct cold_record seen;
	int r = engine->store->ops->stat(engine->store, key, ret, &details, moving->err);
	if (r < 0 || !S_ISREG(ret->attributes.mode) || ret->size_bytes != entry->size_bytes)
		return r == -ENOENT ? 0 : r;
	if (entry->summed)
		return restamp_has_checksum(engine, key, ret, &entry->sum, moving->err);
	return store_matches(engine->store, entry->source, ret->version) ||
	       index_get_cold_record(engine->index, key, &seen) == -ENOENT;
}

static int moving_check_file(struct moving *moving, const char *key, const struct manifest_entry *entry)
{
	struct kept_key kept = kept_key(key, entry->source);
	const struct object *kept_object = moving_find_kept(moving, &kept, entry->size_bytes);
	struct cold_record seen;
	int good;
	if (kept_object)
		good = !entry->summed || moving->check->quick
			       ? 1
			       : restamp_has_checksum(moving->engine, kept.text, kept_object, &entry->sum,
						      moving->err);
	else
		good = moving_is_seen(moving->engine, key, entry, &seen)
			       ? 1
			       : moving_find_unseen(moving, key, entry, &seen.object);
	const struct version_header *header = &moving->version->header;
	g_autofree char *path = g_strdup_printf("%s@%s/%s", header->dataset, header->name, entry->path);
	if (!good)
		moving->check->fault(moving->check->arg, path, "the copy lacks its bytes");
	return MIN(good, 0);
}

/* Gives `entry` the source by which the copy has it. Its own key comes first, as the live file's cache serves
 * only that. */
static int moving_rebind(struct moving *moving, const char *key, struct manifest_entry *entry)
{
	struct engine *engine = moving->engine;
	struct kept_key kept = kept_key(key, entry->source);
	const struct object *kept_object = moving_find_kept(moving, &kept, entry->size_bytes);
	struct cold_record seen;
	int found =
		!g_str_has_prefix(entry->source, KEPT_IMPORTED) && moving_is_seen(engine, key, entry, &seen);
	if (!found && !kept_object)
		TRY(found = moving_find_unseen(moving, key, entry, &seen.object));
	if (found && !store_matches(engine->store, entry->source, seen.object.version)) {
		g_strlcpy(entry->source, seen.object.version, sizeof(entry->source));
		moving->changed = true;
	}
	struct kept_key wanted = kept_key(key, entry->source);
	return kept_object ? kept_adopt(engine, &kept, &wanted, moving->err) : 0;
}

static int moving_visit(void *arg, const struct manifest_entry *none, const struct manifest_entry *entry)
{
	struct moving *moving = arg;
	g_autofree char *key = g_strconcat(moving->version->header.dataset, "/", entry->path, NULL);
	if (moving->check)
		return S_ISREG(entry->attributes.mode) ? moving_check_file(moving, key, entry) : 0;
	struct manifest_entry moved = *entry;
	if (S_ISREG(entry->attributes.mode) && !moving->pack_record)
		TRY(moving_rebind(moving, key, &moved));
	return manifest_add(moving->moved->manifest, &moved, moving->err);
}

/* A quick check reads only the end of each part. */
static int moving_check_part(struct moving *moving, const struct pack *pack, uint64_t part)
{
	struct engine *engine = moving->engine;
	uint64_t end_bytes = part * PACK_PART_BYTES + pack_part_bytes(pack, part);
	size_t bytes = moving->check->quick ? 1 : pack_part_bytes(pack, part);
	AUTO_BUFFER struct buffer *buffer = budget_take(engine->budget, bytes, BUDGET_WAIT);
	int r = pack_read_stored(engine, pack, end_bytes - bytes, buffer->data, bytes, clock_steady_ns(),
				 moving->err);
	if (r == 0 && !moving->check->quick)
		r = pack_check(pack, end_bytes - bytes, buffer->data, bytes, moving->err);
	if (r != -ENOENT && r != -EBADMSG)
		return r;
	struct part_key key;
	TRY(pack_part_key(pack, part, &key, moving->err));
	moving->check->fault(moving->check->arg, key.text,
			     "the copy lacks this part of a pack, or has other bytes");
	return 0;
}

static int moving_check(struct moving *moving)
{
	struct version *version = moving->version;
	if (!moving->pack_record)
		return manifest_merge(NULL, version->manifest, moving_visit, moving);
	TRY(version_pack_load_from(moving->engine, version, moving->pack_record, moving->err));
	for (uint64_t part = 0; part < pack_parts(version->pack); part++)
		TRY(moving_check_part(moving, version->pack, part));
	return 0;
}

static int moving_apply(struct moving *moving)
{
	struct engine *engine = moving->engine;
	AUTO_VERSION struct version *moved = NULL;
	TRY(catalog_begin(engine, &moving->version->header, &moved, moving->err));
	moved->listed = moving->version->listed;
	moving->moved = moved;
	moving->changed = false;
	TRY(manifest_merge(NULL, moving->version->manifest, moving_visit, moving));
	TRY(manifest_finish(moved->manifest, moving->err));
	if (moving->pack_record)
		TRY(version_pack_load_from(engine, moved, moving->pack_record, moving->err));
	if (moving->changed)
		TRY(catalog_store(engine, moved, moving->err));
	CRASH_POINT("relocate.manifest");
	return catalog_supersede(engine, moved, moving->err);
}

static int moving_version(struct moving *moving, const char *name, const struct object *object)
{
	struct engine *engine = moving->engine;
	AUTO_VERSION struct version *version = NULL;
	TRY(catalog_begin(engine, NULL, &version, moving->err));
	g_strlcpy(version->listed.name, name, sizeof(version->listed.name));
	version->listed.object = *object;
	moving->version = version;
	int r = catalog_download(engine, &version->listed, &version->header, version->manifest, moving->err);
	g_autofree char *record = g_strconcat(PACK_RECORD_PREFIX, pack_name(&version->header).text, NULL);
	moving->pack_record = g_hash_table_lookup(moving->manifests, record);
	if (r == 0 && version->header.complete)
		r = moving->check ? moving_check(moving) : moving_apply(moving);
	manifest_cache_remove(engine->catalog, version->slot);
	if (r != -EBADMSG)
		return r;
	g_autofree char *key = g_strconcat(CATALOG_FOLDER, name, NULL);
	if (moving->check)
		moving->check->fault(moving->check->arg, key, "the copy of this manifest is damaged");
	return 0;
}

/* The versions that this node has loaded, and those in the old cold tier if that is a directory within reach.
 */
static void moving_check_catalog(struct moving *moving)
{
	g_autoptr(GHashTable) known = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GArray) listed = catalog_listed(moving->engine, NULL, NULL);
	for (unsigned i = 0; i < listed->len; i++)
		g_hash_table_add(known, g_strdup(g_array_index(listed, struct listed, i).name));
	struct meta meta;
	g_autofree char *folder = index_get_meta(moving->engine->index, &meta) == 0 && meta.cold[0] == '/'
					  ? g_build_filename(meta.cold, CATALOG_FOLDER, NULL)
					  : NULL;
	g_autoptr(GDir) old = folder ? g_dir_open(folder, 0, NULL) : NULL;
	for (const char *name; old && (name = g_dir_read_name(old));)
		g_hash_table_add(known, g_strdup(name));

	GHashTableIter each;
	void *name;
	for (g_hash_table_iter_init(&each, known); g_hash_table_iter_next(&each, &name, NULL);) {
		g_autofree char *key = g_strconcat(CATALOG_FOLDER, name, NULL);
		if (!g_hash_table_contains(moving->manifests, name))
			moving->check->fault(moving->check->arg, key, "the copy lacks this version");
	}
}

static int moving_run(struct engine *engine, const struct relocation_check *check, struct error *err)
{
	g_autoptr(GHashTable) manifests = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_autoptr(GHashTable) kept = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	struct moving moving = {engine, check, manifests, kept, .err = err};
	TRY(listing_read(engine, CATALOG_FOLDER, clock_steady_ns(), moving_note_page, manifests, err));
	TRY(listing_read(engine, KEPT_FOLDER, clock_steady_ns(), moving_note_page, kept, err));
	if (check)
		moving_check_catalog(&moving);
	GHashTableIter each;
	void *name, *object;
	for (g_hash_table_iter_init(&each, manifests); g_hash_table_iter_next(&each, &name, &object);)
		if (strchr(name, '@') && S_ISREG(((struct object *)object)->attributes.mode))
			TRY(moving_version(&moving, name, object));
	return 0;
}

int version_move_check(struct engine *engine, const struct relocation_check *check, struct error *err)
{
	return moving_run(engine, check, err);
}

int version_move_apply(struct engine *engine, struct error *err)
{
	return moving_run(engine, NULL, err);
}
