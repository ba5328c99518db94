#include "catalog_publish.h"

#include "base/crash.h"
#include "catalog_state.h"
#include "engine/core/health.h"
#include "manifest/compressed.h"

#include <fcntl.h>

/* Returns a descriptor for what is to be stored. */
static int catalog_compress(struct engine *engine, struct version *version, uint64_t *ret_bytes,
			    struct error *err)
{
	const struct version_header *header = &version->header;
	AUTO_CLOSE int fd = open(catalog_path(engine), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0)
		return error_sys(err, -errno, "cannot make a temporary file in %s", catalog_path(engine));
	TRY(compressed_write(fd, header, header->complete ? version->manifest : NULL, ret_bytes, err));
	return scope_take_fd(&fd);
}

static int catalog_send(struct engine *engine, struct version *version, const struct store_source *source,
			struct error *err)
{
	struct store *store = engine->store;
	g_autofree char *key = g_strconcat(CATALOG_FOLDER, version->listed.name, NULL);
	g_autofree char *write_id = g_uuid_string_random();
	struct object expected = version->listed.object;
	struct store_change change = {key,
				      {S_IFREG | 0600, geteuid(), getegid(), clock_wall_ns()},
				      write_id,
				      .expected = expected.version[0] ? &expected : NULL};
	struct object stored;
	int r = health_note_cold(engine, store->ops->put(store, &change, source, &stored, err), err);
	if (r == -ESTALE)
		return error_set(err, r, "someone else is making or deleting %s@%s", version->header.dataset,
				 version->header.name);
	TRY(r);
	CRASH_POINT("catalog.published");
	version->listed.object = stored;
	return 0;
}

static int catalog_put(struct engine *engine, struct version *version, struct error *err)
{
	struct store_source source = {0};
	AUTO_CLOSE int fd = source.fd = catalog_compress(engine, version, &source.size_bytes, err);
	TRY(fd);
	LOCKED(&engine->catalog->syncing);
	LOCKED(&engine->catalog->loading);
	TRY(catalog_send(engine, version, &source, err));
	catalog_note(engine, version->listed.name, &version->listed.object);
	return version->header.complete ? catalog_shelve(engine, version, err) : 0;
}

int catalog_store(struct engine *engine, struct version *version, struct error *err)
{
	struct store_source source = {0};
	AUTO_CLOSE int fd = source.fd = catalog_compress(engine, version, &source.size_bytes, err);
	return fd < 0 ? fd : catalog_send(engine, version, &source, err);
}

int catalog_publish(struct engine *engine, struct version *version, struct error *err)
{
	struct version_header *header = &version->header;
	if (engine->read_only)
		return error_set(err, -EROFS, "the mount is read-only, so no version can be made there");
	if (header->complete) {
		TRY(manifest_finish(version->manifest, err));
		header->entries = version->manifest->entries;
		header->files = version->manifest->files;
		header->bytes = version->manifest->bytes;
		header->has_acls = version->manifest->has_acls;
		return catalog_put(engine, version, err);
	}
	AUTO_VERSION struct version *earlier = NULL;
	TRY(catalog_sync(engine, 0, err));
	int r = catalog_load(engine, version->listed.name, &earlier, err);
	if (r < 0 && r != -ENOENT)
		return r;
	if (earlier && (earlier->manifest || !catalog_is_of(earlier, header->dataset)))
		return error_set(
			err, g_str_equal(earlier->header.id, header->id) ? -EALREADY : -EEXIST,
			"%s@%s exists already, and versions never change; choose another name or delete it",
			header->dataset, header->name);
	if (earlier)
		version->listed = earlier->listed;
	return catalog_put(engine, version, err);
}

int catalog_withdraw(struct engine *engine, const struct listed *listed, struct error *err)
{
	g_autofree char *key = g_strconcat(CATALOG_FOLDER, listed->name, NULL);
	struct store_removal removal = {key, listed->object};
	LOCKED(&engine->catalog->syncing);
	engine->store->ops->remove(engine->store, &removal, 1, err);
	if (removal.result == -ESTALE)
		return error_set(err, -ESTALE, "someone else has just changed that version; try again");
	TRY(health_note_cold(engine, removal.result, err));
	catalog_note(engine, listed->name, NULL);
	return 0;
}
