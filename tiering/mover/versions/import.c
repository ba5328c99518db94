/* A bundle's files go straight to kept objects, each named by its own SHA-256. So the live tree is untouched,
 * a second try skips what the first stored, and nothing can be taken for other bytes. */
#include "catalog/bundle.h"
#include "mover/crew.h"
#include "mover/versions/datasets.h"
#include "mover/versions/kept.h"

#include <fcntl.h>

/* Files wait on the index's disk to be stored. */
#define SPOOL_BYTES_MAX (UINT64_C(256) << 20)
/* A sweep that began before the intent has stopped by then. */
#define SWEEP_END_NS (2 * CATALOG_VIEW_NS)

struct import {
	struct tiers *tiers;
	struct version *version, *base;
	int spool_fd;
	uint64_t spooled_bytes;
	struct crew crew;
};

struct parcel {
	struct kept_key kept;
	struct store_source source;
};

static int import_find_base(struct import *import, const struct title *title, struct error *err)
{
	int r = catalog_get(import->tiers, title->dataset, title->base_name, &import->base, err);
	if (r == -ENOENT || r == -EAGAIN)
		return error_set(
			err, -ENOENT,
			"it holds only the changes since %s@%s, which is not here; import that first",
			title->dataset, title->base_name);
	TRY(r);
	if (!g_str_equal(import->base->title.id, title->base_id))
		return error_set(err, -ENOENT, "it holds the changes since another %s@%s than the one here",
				 title->dataset, title->base_name);
	return 0;
}

static int import_begin(void *arg, const struct title *title, struct error *err)
{
	struct import *import = arg;
	g_autofree char *key = g_strconcat(title->dataset, "/", NULL);
	if (g_str_has_prefix(key, STORE_PRIVATE))
		return error_set(err, -EBADMSG, "its dataset may not be in " STORE_PRIVATE);
	if (title->base_name[0])
		TRY(import_find_base(import, title, err));
	struct title intent = *title;
	intent.complete = false;
	intent.copied = !import->base || import->base->title.copied;
	intent.entries = 0;
	intent.base_name[0] = '\0';
	import->crew.progress->total_files = title->files;
	import->crew.progress->total_bytes = title->bytes;
	TRY(catalog_begin(import->tiers, &intent, &import->version, err));
	TRY(catalog_publish(import->tiers, import->version, err));
	g_usleep(SWEEP_END_NS / 1000);
	return 0;
}

static int import_piece(void *arg, uint64_t offset_bytes, const void *data, size_t bytes, struct error *err)
{
	struct import *import = arg;
	const char *folder = import->tiers->catalog->path;
	if (import->tiers->stopping || !import->crew.progress->report(import->crew.progress))
		return -ECANCELED;
	if (import->spool_fd < 0)
		import->spool_fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	int r = import->spool_fd < 0 ? -errno : transfer_write(import->spool_fd, data, bytes, offset_bytes);
	return r < 0 ? error_sys(err, r, "cannot write a temporary file in %s", folder) : 0;
}

static int import_store(struct tiers *tiers, void *arg, struct error *err)
{
	const struct parcel *parcel = arg;
	AUTO_CLOSE G_GNUC_UNUSED int fd = parcel->source.fd;
	return kept_put(tiers, &parcel->kept, &parcel->source, err);
}

static int import_file(struct import *import, struct manifest_entry *entry, const struct sha256 *sha256,
		       struct error *err)
{
	g_autofree char *key = g_strconcat(import->version->title.dataset, "/", entry->path, NULL);
	if (strlen(key) >= MANIFEST_PATH_BYTES)
		return error_set(err, -ENAMETOOLONG, "the path %s is too long", key);
	if (!entry->size_bytes)
		TRY(import_piece(import, 0, "", 0, err));
	g_snprintf(entry->source, sizeof(entry->source), KEPT_IMPORTED "%s", sha256->hex);
	struct parcel parcel = {kept_key(key, entry->source),
				{scope_take_fd(&import->spool_fd), entry->size_bytes}};
	TRY(crew_add(&import->crew, import_store, g_memdup2(&parcel, sizeof(parcel)), entry->size_bytes));
	if ((import->spooled_bytes += entry->size_bytes) < SPOOL_BYTES_MAX)
		return 0;
	import->spooled_bytes = 0;
	return crew_end(&import->crew, 0, err);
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
	import->crew.progress->files++;
	import->crew.progress->bytes += entry->size_bytes;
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

int dataset_import(struct tiers *tiers, const char *path, struct progress *progress, struct error *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || (mkdir(tiers->catalog->path, 0700) < 0 && errno != EEXIST))
		return error_sys(err, -errno, "the daemon cannot open %s",
				 fd < 0 ? path : tiers->catalog->path);
	struct import import = {tiers, .spool_fd = -1, .crew = crew_begin(tiers, progress)};
	struct bundle_reading reading = {fd,           tiers->catalog->path, &import,
					 import_begin, import_piece,         import_entry};
	struct title title;
	struct sha256 fingerprint;
	int r = crew_end(&import.crew, bundle_read(&reading, &title, &fingerprint, err), err);
	AUTO_VERSION struct version *version = import.version;
	g_clear_pointer(&import.base, version_unref);
	scope_close(&import.spool_fd);
	if (r == 0) {
		version->title.complete = true;
		r = catalog_publish(tiers, version, err);
	}
	if (r < 0 && version)
		shelf_remove(tiers->catalog, version->slot);
	/* After any other failure the intent stays, and keeps what was stored for the next try. */
	if (r == -EBADMSG && version && version->listed.object.version[0])
		catalog_withdraw(tiers, &version->listed, &(struct error){""});
	return r;
}
