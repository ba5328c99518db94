#include "pack_writer.h"

#include "base/crash.h"
#include "base/log.h"
#include "catalog.h"
#include "catalog_state.h"
#include "engine/core/health.h"
#include "engine/core/task_group.h"
#include "engine/namespace/listing.h"
#include "manifest_cache.h"
#include "version_pack.h"
#include "version_source.h"

#include <assert.h>

#define TURN_POLL_US 50000
#define UPLOADS_MAX 8

struct pack_writer {
	struct engine *engine;
	struct version *version;
	struct pack *pack;
	GHashTable *stored; /* The objects that were in its folder at the start, by name. */
	uint64_t resumed_bytes, at_bytes;
	struct buffer *part; /* The one that at_bytes is in, or NULL. */
	struct task_group uploads;
};

struct part_upload {
	const struct pack_writer *writer;
	uint64_t part;
	struct buffer *buffer;
};

static int writer_note_page(void *stored, const struct store_entry *entries, size_t count)
{
	for (const struct store_entry *entry = entries; entry < entries + count; entry++)
		g_hash_table_replace(stored, g_strdup(entry->name),
				     g_memdup2(&entry->object, sizeof(entry->object)));
	return 0;
}

/* Returns 1 if the part that the draft describes was there at the start, and notes its cold version. */
static int writer_adopt(const struct pack_writer *writer, uint64_t part, struct part_key *ret_key,
			const struct object **ret_found, struct error *err)
{
	TRY(pack_part_key(writer->pack, part, ret_key, err));
	*ret_found = g_hash_table_lookup(writer->stored, strrchr(ret_key->text, '/') + 1);
	if (!*ret_found || (*ret_found)->size_bytes != pack_part_bytes(writer->pack, part))
		return 0;
	TRY(pack_note_stored(writer->pack, part, (*ret_found)->version, err));
	return 1;
}

static int writer_put(struct engine *engine, const char *key, const struct object *expected,
		      const struct store_source *source, struct object *ret, bool *ret_found,
		      struct error *err)
{
	struct store *store = engine->store;
	g_autofree char *write_id = g_uuid_string_random();
	/* It holds files that not everyone may read. */
	struct store_change change = {
		key, {S_IFREG | 0600, geteuid(), getegid(), clock_wall_ns()}, write_id, .expected = expected};
	int r = store->ops->put(store, &change, source, ret, err);
	if (!(*ret_found = r == -ESTALE))
		return r;
	/* Another node has been quicker, or a reply was lost. The bytes are the same. */
	TRY(store->ops->stat(store, key, ret, &(struct store_details){0}, err));
	return ret->size_bytes == source->size_bytes ? 0
						     : error_set(err, r, "%s was changed from outside", key);
}

static int writer_upload(struct engine *engine, void *arg, struct error *err)
{
	const struct part_upload *upload = arg;
	const struct pack *pack = upload->writer->pack;
	AUTO_BUFFER struct buffer *buffer = upload->buffer;
	struct part_key key;
	const struct object *found;
	TRY(pack_note_bytes(pack, upload->part, buffer->data, err));
	int r = writer_adopt(upload->writer, upload->part, &key, &found, err);
	if (r)
		return MIN(r, 0);
	struct store_source source = {-1, buffer->bytes, .data = buffer->data};
	struct object stored;
	struct cold_wait wait = {clock_steady_ns()};
	do
		r = writer_put(engine, key.text, found, &source, &stored, &(bool){false}, err);
	while (health_retry_cold(engine, &r, &wait, err));
	TRY(r);
	engine->tier[TIER_COLD].written_bytes += buffer->bytes;
	CRASH_POINT("pack.part_stored");
	return pack_note_stored(pack, upload->part, stored.version, err);
}

/* With NULL for `data`, zeros. */
static int writer_append(struct pack_writer *writer, const char *data, uint64_t bytes, struct error *err)
{
	for (uint64_t done = 0, step; done < bytes; done += step) {
		uint64_t part = writer->at_bytes / PACK_PART_BYTES,
			 filled_bytes = writer->at_bytes % PACK_PART_BYTES;
		if (!writer->part)
			writer->part = budget_take(writer->engine->budget,
						   pack_part_bytes(writer->pack, part), BUDGET_DEMAND);
		step = MIN(bytes - done, writer->part->bytes - filled_bytes);
		if (data)
			memcpy(writer->part->data + filled_bytes, data + done, step);
		else
			memset(writer->part->data + filled_bytes, 0, step);
		writer->at_bytes += step;
		if (filled_bytes + step < writer->part->bytes)
			continue;
		struct part_upload upload = {writer, part, g_steal_pointer(&writer->part)};
		task_group_add_part(&writer->uploads, writer_upload, g_memdup2(&upload, sizeof(upload)), 0);
		/* Half of the budget is for parts, and the next one is about to be filled. */
		uint64_t parts = budget_limit_bytes(writer->engine->budget) / 2 / PACK_PART_BYTES;
		TRY(task_group_await(&writer->uploads, CLAMP(parts, 1, UPLOADS_MAX + 1) - 1, err));
	}
	return 0;
}

int pack_writer_add(struct pack_writer *writer, uint64_t offset_bytes, const char *data, size_t bytes,
		    struct error *err)
{
	assert(offset_bytes + bytes <= writer->pack->layout.image_bytes);
	assert(offset_bytes >= writer->at_bytes || writer->at_bytes == writer->resumed_bytes);
	if (offset_bytes > writer->at_bytes)
		TRY(writer_append(writer, NULL, offset_bytes - writer->at_bytes, err));
	size_t known_bytes = MIN(writer->at_bytes - offset_bytes, bytes);
	return writer_append(writer, data + known_bytes, bytes - known_bytes, err);
}

/* A file is checked only at its end. So the parts that have the start of an unfinished one may hold damaged
 * bytes, and are made again. Those that come out the same are not stored again. */
static int writer_rewind(struct pack_writer *writer, const struct manifest *manifest, struct error *err)
{
	uint64_t end_bytes = writer->pack->layout.metadata_bytes;
	for (uint64_t number = 0; end_bytes < writer->resumed_bytes; number++) {
		struct manifest_entry entry;
		if (manifest_get(manifest, number, &entry) < 0)
			return catalog_manifest_error(writer->engine, err);
		uint64_t start_bytes = end_bytes;
		end_bytes += S_ISREG(entry.attributes.mode) ? erofs_padded_bytes(entry.size_bytes) : 0;
		if (end_bytes > writer->resumed_bytes && entry.summed)
			writer->resumed_bytes = start_bytes / PACK_PART_BYTES * PACK_PART_BYTES;
	}
	return pack_forget_from(writer->pack, writer->resumed_bytes, err);
}

static int writer_resume(struct pack_writer *writer, const struct manifest *manifest, struct error *err)
{
	const struct pack *pack = writer->pack;
	g_autofree char *folder = pack_key(&pack->name);
	TRY(listing_read(writer->engine, folder, clock_steady_ns(), writer_note_page, writer->stored, err));
	int r = 1;
	for (uint64_t part = 0; part < pack_parts(pack) && r; part++) {
		struct part_key key;
		const struct object *found;
		TRY(r = writer_adopt(writer, part, &key, &found, err));
		writer->resumed_bytes += r ? pack_part_bytes(pack, part) : 0;
	}
	TRY(writer_rewind(writer, manifest, err));
	writer->at_bytes = writer->resumed_bytes;

	g_autofree char *piece = g_malloc(CHUNK_BYTES);
	while (writer->at_bytes < pack->layout.metadata_bytes) {
		size_t bytes = MIN(CHUNK_BYTES, pack->layout.metadata_bytes - writer->at_bytes);
		if ((r = transfer_read(pack->metadata_fd, piece, bytes, writer->at_bytes)) < 0)
			return error_sys(err, r, "cannot read a file in %s", catalog_path(writer->engine));
		TRY(writer_append(writer, piece, bytes, err));
	}
	return 0;
}

static bool writer_proceed(void *arg)
{
	struct pack_writer *writer = arg;
	struct progress *progress = writer->uploads.progress;
	return !writer->engine->stopping && progress->report(progress);
}

int pack_writer_begin(struct engine *engine, struct version *version, const struct manifest *manifest,
		      struct progress *progress, struct pack_writer **ret, struct error *err)
{
	if (engine->read_only)
		return progress_refuse(progress, err, -EROFS,
				       "the mount is read-only, so nothing can be packed there");
	while (atomic_exchange(&engine->catalog->packing, true)) {
		error_set(&progress->note, 0, "waiting for another version to be packed");
		if (engine->stopping || !progress->report(progress))
			return -ECANCELED;
		g_usleep(TURN_POLL_US);
	}
	progress->note.text[0] = '\0';
	struct pack_writer *writer = *ret = g_new(struct pack_writer, 1);
	*writer =
		(struct pack_writer){engine, version_ref(version),
				     .stored = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
				     .uploads = task_group_begin(engine, progress)};
	TRY(version_pack_claim(engine, version));
	g_autofree char *stem = manifest_cache_stem(engine->catalog, version->slot);
	struct erofs_writing writing = {&version->header, manifest, .proceed = writer_proceed, writer};
	int r = pack_begin(stem, writing, &writer->pack, err);
	progress->refused |= r == -EFBIG;
	return r < 0 ? r : writer_resume(writer, manifest, err);
}

void pack_writer_free(struct pack_writer *writer)
{
	if (!writer)
		return;
	task_group_cancel(&writer->uploads);
	budget_give(writer->part);
	pack_free(writer->pack);
	g_hash_table_unref(writer->stored);
	writer->version->being_packed = false;
	version_unref(writer->version);
	writer->engine->catalog->packing = false;
	g_free(writer);
}

uint64_t pack_writer_resumed_bytes(const struct pack_writer *writer)
{
	return writer->resumed_bytes;
}

int pack_writer_find_file(const struct pack_writer *writer, uint64_t number, uint64_t *ret_offset_bytes,
			  struct error *err)
{
	int r = erofs_find_file(writer->pack->metadata_fd, number, ret_offset_bytes);
	return r < 0 ? error_sys(err, r, "cannot read a file in %s", catalog_path(writer->engine)) : 0;
}

/* Parts that were made of damaged bytes would spoil the image for whoever joins the folder by hand. */
static int writer_remove_strays(struct pack_writer *writer, struct error *err)
{
	struct store *store = writer->engine->store;
	for (uint64_t part = 0; part < pack_parts(writer->pack); part++) {
		struct part_key key;
		TRY(pack_part_key(writer->pack, part, &key, err));
		g_hash_table_remove(writer->stored, strrchr(key.text, '/') + 1);
	}
	g_autofree char *folder = pack_key(&writer->pack->name);
	GHashTableIter each;
	void *name, *object;
	for (g_hash_table_iter_init(&each, writer->stored); g_hash_table_iter_next(&each, &name, &object);) {
		g_autofree char *key = g_strconcat(folder, name, NULL);
		struct store_removal removal = {key, *(struct object *)object};
		store->ops->remove(store, &removal, 1, err);
		TRY(removal.result == -ESTALE ? 0 : removal.result);
	}
	return 0;
}

int pack_writer_finish(struct pack_writer *writer, struct error *err)
{
	struct engine *engine = writer->engine;
	struct pack *pack = writer->pack;
	TRY(writer_append(writer, NULL, pack->layout.image_bytes - writer->at_bytes, err));
	TRY(task_group_end(&writer->uploads, 0, err));

	g_autofree char *key = g_strconcat(CATALOG_FOLDER PACK_RECORD_PREFIX, pack->name.text, NULL);
	struct store_source source = {pack->record_fd};
	struct object record;
	bool found;
	TRY(pack_seal(pack, &source.size_bytes, err));
	TRY(health_note_cold(engine, writer_put(engine, key, NULL, &source, &record, &found, err), err));
	CRASH_POINT("pack.published");
	if (!found && writer_remove_strays(writer, err) < 0)
		log_warning("a part that the pack does not use is left in its folder: %s", err->text);
	TRY(version_pack_adopt(engine, writer->version, &writer->pack, err));
	TRY(catalog_sync(engine, 0, err));
	hidden_files_tidy_soon(engine);
	return 0;
}
