/* A bundle's files go straight to kept objects, each named by its own SHA-256. So the live tree is untouched,
 * a second try skips what the first stored, and nothing can be taken for other bytes. Or they go
 * straight into a pack, which is published before the manifest. */
#include "import.h"

#include "engine/core/result.h"
#include "engine/core/task_group.h"
#include "engine/versions/catalog_publish.h"
#include "engine/versions/kept.h"
#include "engine/versions/manifest_cache.h"
#include "engine/versions/pack_sweep.h"
#include "engine/versions/version.h"
#include "engine/versions/version_pack.h"
#include "manifest/bundle_read.h"
#include "pack_gather.h"
#include "store/checksum.h"
#include "version_packing.h"

#include <fcntl.h>

/* Files wait on the index's disk to be stored. */
#define SPOOL_BYTES_MAX (UINT64_C(256) << 20)
/* A sweep that began before the intent has stopped by then. */
#define SWEEP_END_NS (2 * CATALOG_VIEW_NS)

struct import {
	struct engine *engine;
	struct version *version, *base;
	int spool_fd;
	uint64_t spooled_bytes;
	struct task_group task_group;
	bool packs;
	struct pack_writer *writer;
	struct pack_gather *inherited; /* NULL unless it has both a writer and a base. */
};

struct parcel {
	struct kept_key kept;
	struct store_source source;
};

static int import_find_base(struct import *import, const struct version_header *header, struct error *err)
{
	int r = catalog_get(import->engine, header->dataset, header->base_name, &import->base, err);
	if (r == -ENOENT || r == INCOMPLETE)
		return error_set(
			err, -ENOENT,
			"it holds only the changes since %s@%s, which is not here; import that first",
			header->dataset, header->base_name);
	TRY(r);
	if (!g_str_equal(import->base->header.id, header->base_id))
		return error_set(err, -ENOENT, "it holds the changes since another %s@%s than the one here",
				 header->dataset, header->base_name);
	return 0;
}

static int import_begin(void *arg, const struct version_header *header, struct error *err)
{
	struct import *import = arg;
	g_autofree char *key = g_strconcat(header->dataset, "/", NULL);
	if (g_str_has_prefix(key, STORE_PRIVATE))
		return error_set(err, -EBADMSG, "its dataset may not be in " STORE_PRIVATE);
	if (header->base_name[0])
		TRY(import_find_base(import, header, err));
	struct version_header intent = *header;
	intent.complete = intent.by_user = intent.pack_only = false;
	intent.imported = true;
	intent.copied = !import->base || import->base->header.copied;
	intent.entries = 0;
	intent.base_name[0] = '\0';
	import->task_group.progress->total_files = header->files;
	import->task_group.progress->total_bytes = header->bytes;
	TRY(catalog_begin(import->engine, &intent, &import->version, err));
	TRY(catalog_publish(import->engine, import->version, err));
	g_usleep(SWEEP_END_NS / 1000);
	TRY(catalog_sync(import->engine, 0, err));
	/* Nothing is kept of a packed base. From now on, the intent keeps what there is. */
	TRY(import->base ? version_pack_load(import->engine, import->base, err) : 0);
	import->packs |= import->base && import->base->pack;
	/* One that an earlier life of this version left may name parts that are gone. */
	return pack_sweep_record(import->engine, import->version->pack_name.text, err);
}

static int import_listed(void *arg, const struct manifest *manifest, struct error *err)
{
	struct import *import = arg;
	struct progress *progress = import->task_group.progress;
	if (!import->packs)
		return 0;
	TRY(pack_writer_begin(import->engine, import->version, manifest, progress, &import->writer, err));
	if (import->base)
		import->inherited = pack_gather_new(import->engine, import->base, import->writer, progress);
	return 0;
}

/* Where the file that comes next in the manifest begins. */
static int import_place(struct import *import, uint64_t *ret_offset_bytes, struct error *err)
{
	return pack_writer_find_file(import->writer, import->version->manifest->entries, ret_offset_bytes,
				     err);
}

static int import_pack_piece(struct import *import, uint64_t offset_bytes, const void *data, size_t bytes,
			     struct error *err)
{
	uint64_t start_bytes;
	TRY(import->inherited ? pack_gather_flush(import->inherited, err) : 0);
	TRY(import_place(import, &start_bytes, err));
	import->task_group.progress->bytes += bytes;
	return pack_writer_add(import->writer, start_bytes + offset_bytes, data, bytes, err);
}

static int import_piece(void *arg, uint64_t offset_bytes, const void *data, size_t bytes, struct error *err)
{
	struct import *import = arg;
	const char *folder = catalog_path(import->engine);
	if (import->engine->stopping || !import->task_group.progress->report(import->task_group.progress))
		return -ECANCELED;
	if (import->writer)
		return import_pack_piece(import, offset_bytes, data, bytes, err);
	if (import->spool_fd < 0)
		import->spool_fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	int r = import->spool_fd < 0 ? -errno : transfer_write(import->spool_fd, data, bytes, offset_bytes);
	return r < 0 ? error_sys(err, r, "cannot write a temporary file in %s", folder) : 0;
}

static int import_store(struct engine *engine, void *arg, struct error *err)
{
	const struct parcel *parcel = arg;
	AUTO_CLOSE G_GNUC_UNUSED int fd = parcel->source.fd;
	return kept_put(engine, &parcel->kept, &parcel->source, err);
}

static int import_file(struct import *import, struct manifest_entry *entry, const struct sha256 *sha256,
		       struct error *err)
{
	g_autofree char *key = g_strconcat(import->version->header.dataset, "/", entry->path, NULL);
	if (strlen(key) >= MANIFEST_PATH_BYTES)
		return error_set(err, -ENAMETOOLONG, "the path %s is too long", key);
	g_snprintf(entry->source, sizeof(entry->source), KEPT_IMPORTED "%s", sha256->hex);
	if (import->writer) {
		import->task_group.progress->files++;
		return 0;
	}
	if (!entry->size_bytes)
		TRY(import_piece(import, 0, "", 0, err));
	struct parcel parcel = {kept_key(key, entry->source),
				{scope_take_fd(&import->spool_fd), entry->size_bytes}};
	TRY(task_group_add(&import->task_group, import_store, g_memdup2(&parcel, sizeof(parcel)),
			   entry->size_bytes));
	if ((import->spooled_bytes += entry->size_bytes) < SPOOL_BYTES_MAX)
		return 0;
	import->spooled_bytes = 0;
	return task_group_end(&import->task_group, 0, err);
}

static int import_inherit(struct import *import, struct manifest_entry *entry, struct error *err)
{
	struct manifest_entry old;
	uint64_t number;
	int r = manifest_find(import->base->manifest, entry->path, &number, &old);
	if (r < 0 || !S_ISREG(old.attributes.mode) || old.size_bytes != entry->size_bytes ||
	    (old.summed && entry->summed && !checksum_equal(&old.sum, &entry->sum)))
		return error_set(err, -EBADMSG, "it lacks %s, and so does its base version", entry->path);
	old.attributes = entry->attributes;
	*entry = old;
	if (import->inherited) {
		uint64_t offset_bytes;
		TRY(import_place(import, &offset_bytes, err));
		return pack_gather_add(import->inherited, number, &old, offset_bytes, err);
	}
	import->task_group.progress->files++;
	import->task_group.progress->bytes += entry->size_bytes;
	return 0;
}

static int import_entry(void *arg, struct manifest_entry *entry, const struct sha256 *sha256,
			struct error *err)
{
	struct import *import = arg;
	if (S_ISREG(entry->attributes.mode))
		TRY(sha256 ? import_file(import, entry, sha256, err) : import_inherit(import, entry, err));
	return manifest_add(import->version->manifest, entry, err);
}

static int import_finish_pack(struct import *import, struct error *err)
{
	TRY(import->inherited ? pack_gather_flush(import->inherited, err) : 0);
	return pack_writer_finish(import->writer, err);
}

/* Returns -EALREADY once it is packed. */
static int import_pack_existing(struct engine *engine, const struct version_header *header,
				struct progress *progress, struct error *err)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(catalog_get(engine, header->dataset, header->name, &version, err));
	TRY(dataset_pack(engine, version, progress, err));
	return -EALREADY;
}

int dataset_import(struct engine *engine, const char *path, bool pack, struct progress *progress,
		   struct error *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || (mkdir(catalog_path(engine), 0700) < 0 && errno != EEXIST))
		return error_sys(err, -errno, "the daemon cannot open %s",
				 fd < 0 ? path : catalog_path(engine));
	struct import import = {engine, .spool_fd = -1, .task_group = task_group_begin(engine, progress),
				pack};
	struct bundle_reading reading = {
		fd, catalog_path(engine), &import, import_begin, import_listed, import_piece, import_entry};
	struct version_header header;
	struct sha256 fingerprint;
	int r = task_group_end(&import.task_group, bundle_read(&reading, &header, &fingerprint, err), err);
	if (r == 0 && import.writer)
		r = import_finish_pack(&import, err);
	pack_gather_free(import.inherited);
	pack_writer_free(import.writer);
	AUTO_VERSION struct version *version = import.version;
	g_clear_pointer(&import.base, version_unref);
	scope_close(&import.spool_fd);
	if (r == 0) {
		version->header.complete = true;
		version->header.pack_only = version->pack;
		r = catalog_publish(engine, version, err);
	}
	if (r < 0 && version)
		manifest_cache_remove(engine->catalog, version->slot);
	/* After any other failure the intent stays, and keeps what was stored for the next try. */
	if (r == -EBADMSG && version && version->listed.object.version[0]) {
		catalog_withdraw(engine, &version->listed, &(struct error){""});
		pack_sweep(engine, progress, &(struct error){""});
	}
	return r == -EALREADY && pack ? import_pack_existing(engine, &header, progress, err) : r;
}
