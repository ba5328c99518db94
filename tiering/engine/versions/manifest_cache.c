/* A loaded version is three local files: its manifest's two, and SLOT.json, which is written last.
 * A pack's come later (pack.h). */
#include "manifest_cache.h"

#include "catalog.h"
#include "catalog_state.h"

#define SUFFIX ".json"

char *manifest_cache_stem(const struct catalog *catalog, uint64_t slot)
{
	return g_strdup_printf("%s/%" PRIu64, catalog->path, slot);
}

static char *manifest_cache_record_path(const struct catalog *catalog, uint64_t slot)
{
	return g_strdup_printf("%s/%" PRIu64 SUFFIX, catalog->path, slot);
}

static json_t *holding_encode(const struct holding *holding)
{
	const struct reservation *held = &holding->reservation;
	json_t *record =
		json_pack("{so,sI,sI}", "requests", json_deep_copy(holding->requests), "held_entries",
			  (json_int_t)held->entries, "held_bytes", (json_int_t)held->bytes);
	if (holding->uid != CALLER_OPERATOR || held->hot_bytes != held->bytes)
		json_object_update_new(record, json_pack("{sI,sI,sI}", "uid", (json_int_t)holding->uid,
							 "hot_entries", (json_int_t)held->hot_entries,
							 "hot_bytes", (json_int_t)held->hot_bytes));
	if (held->shards) {
		g_autofree char *text =
			g_base64_encode(g_bytes_get_data(held->shards, NULL), g_bytes_get_size(held->shards));
		json_object_set_new(record, "shards", json_string(text));
	}
	return record;
}

static uint64_t record_number(const json_t *record, const char *field, uint64_t otherwise)
{
	const json_t *number = json_object_get(record, field);
	return number ? (uint64_t)json_integer_value(number) : otherwise;
}

static void holding_decode(struct version *version, const json_t *record)
{
	struct holding *holding =
		version_holding(version, (uint32_t)record_number(record, "uid", CALLER_OPERATOR));
	struct reservation *held = &holding->reservation;
	json_object_update(holding->requests, json_object_get(record, "requests"));
	held->entries = record_number(record, "held_entries", 0);
	held->bytes = record_number(record, "held_bytes", 0);
	held->hot_entries = record_number(record, "hot_entries", held->entries);
	held->hot_bytes = record_number(record, "hot_bytes", held->bytes);
	const char *shards = json_string_value(json_object_get(record, "shards"));
	if (shards && !held->shards) {
		gsize bytes;
		guchar *bits = g_base64_decode(shards, &bytes);
		held->shards = g_bytes_new_take(bits, bytes);
	}
}

/* Returns the text, or NULL if it is no longer loaded. */
static char *manifest_cache_encode(struct catalog *catalog, struct version *version)
{
	g_autofree char *cold_version = g_uri_escape_string(version->listed.object.version, NULL, FALSE);
	LOCKED(&catalog->lock);
	if (!g_ptr_array_find(catalog->loaded, version, NULL))
		return NULL;
	version->saved_used_s = version->used_s;
	json_t *users = json_array();
	for (unsigned i = 1; i < version->holdings->len; i++)
		json_array_append_new(users, holding_encode(version->holdings->pdata[i]));
	g_autoptr(json_t) record =
		json_pack("{si,so,ss,sI,sI,so}", "format", MANIFEST_CACHE_FORMAT, "title",
			  version_header_encode(&version->header), "cold_version", cold_version, "cold_bytes",
			  (json_int_t)version->listed.object.size_bytes, "used_s",
			  (json_int_t)version->used_s, "users", users);
	json_object_update_new(record, holding_encode(version->holdings->pdata[0]));
	return json_dumps(record, JSON_COMPACT);
}

int manifest_cache_save(struct catalog *catalog, struct version *version, struct error *err)
{
	LOCKED(&catalog->saving);
	g_autofree char *path = manifest_cache_record_path(catalog, version->slot);
	g_autofree char *text = manifest_cache_encode(catalog, version);
	g_autoptr(GError) failure = NULL;
	if (text && !g_file_set_contents_full(path, text, -1,
					      G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
					      0600, &failure))
		return error_set(err, -EIO, "cannot record a version: %s", failure->message);
	return 0;
}

void manifest_cache_remove(struct catalog *catalog, uint64_t slot)
{
	LOCKED(&catalog->saving);
	g_autofree char *path = manifest_cache_record_path(catalog, slot);
	g_autofree char *stem = manifest_cache_stem(catalog, slot);
	unlink(path);
	manifest_remove(stem);
	static const char *const suffixes[] = {PACK_RECORD_SUFFIX, PACK_DRAFT_SUFFIX, PACK_METADATA_SUFFIX};
	for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
		g_autofree char *file = g_strconcat(stem, suffixes[i], NULL);
		unlink(file);
	}
}

static int manifest_cache_load(struct catalog *catalog, uint64_t slot, struct error *err)
{
	g_autofree char *path = manifest_cache_record_path(catalog, slot);
	g_autofree char *stem = manifest_cache_stem(catalog, slot);
	g_autoptr(json_t) record = json_load_file(path, 0, NULL);
	if (json_integer_value(json_object_get(record, "format")) > MANIFEST_CACHE_FORMAT)
		return error_set(err, -EPROTO,
				 "%s is of a newer format than this tierfs reads; upgrade tierfs", path);

	AUTO_VERSION struct version *version = version_new();
	const char *escaped;
	json_t *header;
	json_int_t cold_bytes, used_s;
	if (json_unpack(record, "{so,ss,sI,sI}", "title", &header, "cold_version", &escaped, "cold_bytes",
			&cold_bytes, "used_s", &used_s) < 0 ||
	    version_header_decode(header, &version->header, NULL) < 0 ||
	    manifest_open(stem, &version->manifest, NULL) < 0 ||
	    version->manifest->entries != version->header.entries) {
		manifest_cache_remove(catalog, slot); /* The cold tier has it. */
		return 0;
	}
	g_autofree char *cold_version = g_uri_unescape_string(escaped, NULL);
	version->listed =
		catalog_name(version->header.dataset, strlen(version->header.dataset), version->header.name);
	version->listed.object = (struct object){{S_IFREG}, .size_bytes = (uint64_t)cold_bytes};
	g_strlcpy(version->listed.object.version, cold_version ? cold_version : "", VERSION_BYTES);
	version->slot = slot;
	version->pack_name = pack_name(&version->header);
	version->pack = pack_reopen(stem, &version->header);
	version->used_s = version->saved_used_s = used_s;
	holding_decode(version, record);
	const json_t *users = json_object_get(record, "users");
	for (size_t i = 0; i < json_array_size(users); i++)
		holding_decode(version, json_array_get(users, i));

	struct listed *listed = g_memdup2(&version->listed, sizeof(*listed));
	g_hash_table_replace(catalog->listed, listed->name, listed);
	g_ptr_array_add(catalog->loaded, version_ref(version));
	return 0;
}

int manifest_cache_load_all(struct catalog *catalog, struct error *err)
{
	g_autoptr(GDir) folder = g_dir_open(catalog->path, 0, NULL);
	for (const char *name; folder && (name = g_dir_read_name(folder));) {
		char *suffix;
		uint64_t slot = g_ascii_strtoull(name, &suffix, 10);
		g_autofree char *record = manifest_cache_record_path(catalog, slot);
		if (g_str_equal(suffix, SUFFIX))
			TRY(manifest_cache_load(catalog, slot, err));
		else if (access(record, F_OK) < 0 && errno == ENOENT) /* It was never finished. */
			manifest_cache_remove(catalog, slot);
	}
	return 0;
}
