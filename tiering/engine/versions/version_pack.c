#include "version_pack.h"

#include "base/log.h"
#include "catalog.h"
#include "catalog_state.h"
#include "engine/core/work.h"
#include "index/chunks.h"
#include "manifest_cache.h"
#include "version_source.h"

/* How long readers leave a pack alone that could not be loaded. */
#define RETRY_NS (10 * NS_PER_S)

bool version_is_packed(struct engine *engine, const struct version *version)
{
	return version->manifest && catalog_lists_pack(engine, version->pack_name.text, NULL);
}

static bool version_pack_proceed(void *engine)
{
	return !((struct engine *)engine)->stopping;
}

int version_pack_load_from(struct engine *engine, struct version *version, const struct object *record,
			   struct error *err)
{
	AUTO_PACK struct pack *pack = NULL;
	g_autofree char *stem = manifest_cache_stem(engine->catalog, version->slot);
	struct erofs_writing writing = {&version->header, version->manifest, .proceed = version_pack_proceed,
					engine};
	TRY(pack_begin(stem, writing, &pack, err));
	TRY(pack_download(engine, pack, record, err));
	TRY(pack_keep(pack, stem, err));
	version->pack = g_steal_pointer(&pack);
	return 0;
}

static int version_pack_load_once(struct engine *engine, struct version *version, struct error *err)
{
	struct object record;
	if (version->pack || !version->manifest ||
	    !catalog_lists_pack(engine, version->pack_name.text, &record))
		return 0;
	LOCKED(&engine->catalog->loading);
	if (version->pack || version->being_packed)
		return 0;
	TRY(version_pack_load_from(engine, version, &record, err));
	hidden_files_tidy_soon(engine);
	return 0;
}

int version_pack_load(struct engine *engine, struct version *version, struct error *err)
{
	int r = version_pack_load_once(engine, version, err);
	if (r != -ESTALE)
		return r;
	TRY(catalog_sync(engine, 0, err));
	return version_pack_load_once(engine, version, err);
}

static int version_pack_load_work(struct engine *engine, const struct work *work, struct error *err)
{
	AUTO_VERSION struct version *version = catalog_find_slot(engine, work->id);
	int r = version ? version_pack_load(engine, version, err) : 0;
	if (r < 0 && r != -ECANCELED) {
		version->pack_failed_ns = clock_steady_ns();
		log_warning("cannot load the pack of %s@%s: %s", version->header.dataset,
			    version->header.name, err->text);
	}
	return 0;
}

int version_pack_await(struct engine *engine, struct version *version, struct waiter *waiter)
{
	if (version->pack || version->being_packed || engine->stopping ||
	    !version_is_packed(engine, version) ||
	    (version->pack_failed_ns && clock_steady_ns() - version->pack_failed_ns < RETRY_NS))
		return 0;
	AUTO_VERSION struct version *loaded = catalog_find_slot(engine, version->slot);
	if (loaded != version) /* It was deleted, and a bundle has brought its pack back. */
		return 0;
	struct work work = {.run = version_pack_load_work, .id = version->slot, .pool = engine->move_pool};
	return work_await(engine, &work, waiter, WAIT_CATALOG);
}

int version_pack_claim(struct engine *engine, struct version *version)
{
	LOCKED(&engine->catalog->loading);
	if (version->pack || (version->header.complete && version_is_packed(engine, version)))
		return -EALREADY;
	version->being_packed = true;
	return 0;
}

int version_pack_adopt(struct engine *engine, struct version *version, struct pack **pack, struct error *err)
{
	g_autofree char *stem = manifest_cache_stem(engine->catalog, version->slot);
	TRY(pack_keep(*pack, stem, err));
	version->pack = g_steal_pointer(pack);
	return 0;
}

struct version *version_pack_find(struct engine *engine, const char *key)
{
	g_autoptr(GPtrArray) versions = catalog_loaded(engine);
	for (unsigned i = 0; i < versions->len; i++) {
		struct version *version = versions->pdata[i];
		if (!version->pack)
			continue;
		g_autofree char *own = pack_key(&version->pack_name);
		if (g_str_equal(own, key))
			return version_ref(version);
	}
	return NULL;
}

bool version_pack_is_wanted(struct engine *engine, const char *key)
{
	AUTO_VERSION struct version *version = version_pack_find(engine, key);
	g_autofree char *name = g_path_get_basename(key);
	return version || catalog_lists_pack(engine, name, NULL);
}

void version_pack_narrow(struct engine *engine, struct content *image, uint64_t offset_bytes, uint64_t bytes)
{
	struct copy copy = {COPY_PLAIN, image->copy.drive, .disk_bytes = bytes};
	if (image->copy.form == COPY_PARTIAL && bytes) {
		copy.disk_bytes = 0;
		for (uint64_t at = offset_bytes, next; at < offset_bytes + bytes; at = next) {
			struct chunk_record chunk;
			next = MIN(offset_bytes + bytes, (at / CHUNK_BYTES + 1) * CHUNK_BYTES);
			if (index_get_chunk(engine->index, image, at / CHUNK_BYTES, &chunk) < 0)
				continue;
			copy.drive = chunk.drive;
			copy.part_bytes[chunk.drive] += next - at;
			copy.disk_bytes += next - at;
		}
		copy.form = !copy.disk_bytes                      ? COPY_NONE
			    : copy.part_bytes[copy.drive] < bytes ? COPY_PARTIAL
								  : COPY_PLAIN;
	}
	image->copy = image->copy.form == COPY_NONE ? image->copy : copy;
	image->size_bytes = bytes;
}
