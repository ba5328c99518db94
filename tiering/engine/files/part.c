#include "part.h"

#include "base/crash.h"
#include "base/log.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/state/quota.h"
#include "file_table.h"
#include "index/chunks.h"
#include "index/contents.h"
#include "sync.h"
#include "trash.h"
#include "usage.h"

#include <fcntl.h>

static bool part_is_current(const struct part_use *use)
{
	return !use->map->detached && use->map->serial == use->name.serial;
}

bool part_begin(struct part_use *use)
{
	struct chunk_map *map = use->map;
	uint64_t serial = map->serial ? map->serial : engine_new_id(map->file->engine);
	struct part *part = &map->parts[use->drive->number];
	LOCKED(chunk_map_lock(map));
	use->name = (struct local_name){map->file->content, map->serial = serial};
	return !part->users++ && !part->chunks;
}

int part_load(const struct part_use *use, struct content *ret)
{
	struct file *file = use->map->file;
	if (!part_is_current(use) || index_get_content(file->engine->index, file->content, ret) < 0 ||
	    ret->generation != use->map->generation)
		return OUTDATED;
	return ret->copy.form == COPY_NONE ||
			       (ret->copy.form == COPY_PARTIAL && ret->copy.serial == use->name.serial)
		       ? 0
		       : OUTDATED;
}

/* Follows a commit that has taken these chunks off the use's drive and off flash. */
static void part_note_dropped(struct part_use *use, const struct content *before,
			      const struct content *content, const GArray *chunks)
{
	struct file *file = use->map->file;
	use->unsynced = true;
	CRASH_POINT("chunks.dropped");
	lock_take(chunk_map_lock(use->map));
	for (unsigned i = 0; i < chunks->len && content->copy.form != COPY_NONE; i++)
		chunk_map_set_drive(use->map, g_array_index(chunks, uint64_t, i), NULL);
	lock_release(chunk_map_lock(use->map));
	file_note_content(file, content);
	sync_note_needed(file->engine);
	usage_note_demoted(file->engine, before->copy.disk_bytes - content->copy.disk_bytes);
	for (enum tier tier = TIER_HOT; tier < LOCAL_TIERS; tier++)
		quota_note_freed(file->engine, file->ino, tier,
				 copy_tier_bytes(&before->copy, tier) -
					 copy_tier_bytes(&content->copy, tier));
	if (content->copy.form == COPY_NONE) /* Its serial is never used again, so it needs no sync. */
		trash_discard(file->engine, before);
}

void part_end(const struct part_use *use)
{
	struct chunk_map *map = use->map;
	if (!use->name.serial)
		return;
	LOCKED(&map->file->lock);
	struct part *part = &map->parts[use->drive->number];
	if (map->serial == use->name.serial) {
		LOCKED(chunk_map_lock(map));
		if (use->unsynced || --part->users || part->chunks) /* I8 */
			return;
	}
	trash_discard_part(use->drive, use->name);
}

int part_punch(struct part_use *use, const uint64_t *chunks, unsigned count, struct error *err)
{
	struct chunk_map *map = use->map;
	if (use->unsynced)
		TRY(index_sync_all(map->file->engine->index, err)); /* I8 */
	use->unsynced = false;
	if (!count || health_drive_is_failing(use->drive, NULL))
		return 0;
	CRASH_POINT("chunks.synced");
	AUTO_CLOSE int fd = local_open_copy(use->drive->local, use->name, O_WRONLY);
	for (unsigned i = 0; fd >= 0 && i < count; i++)
		if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			      (off_t)(chunks[i] * CHUNK_BYTES), CHUNK_BYTES) < 0)
			return health_local_error(use->drive, -errno, "free part of a copy", err);
	CRASH_POINT("chunks.punched");
	return 0;
}

void part_unclaim(const struct part_use *use, const GArray *chunks)
{
	LOCKED(chunk_map_lock(use->map));
	for (unsigned i = 0; i < chunks->len && !use->unsynced; i++)
		chunk_map_unclaim(use->map, g_array_index(chunks, uint64_t, i));
}

int part_drop_since(struct part_use *use, uint64_t stamp, struct error *err)
{
	struct index *index = use->map->file->engine->index;
	g_autoptr(GArray) chunks = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct content before, content;
	LOCKED(&use->map->file->lock);
	{
		TRANSACTION(index);
		if (part_load(use, &before) < 0 || !copy_is_on(&before.copy, use->drive->number))
			return 0;
		content = before;
		if (index_remove_chunks_on(index, &content, use->drive->number, stamp, chunks) < 0)
			return error_sys(err, -EIO, "cannot read the index");
		if (!chunks->len)
			return 0;
		index_put_content(index, &content);
		TRY(index_commit(index, err));
	}
	part_note_dropped(use, &before, &content, chunks);
	return 0;
}

void part_lose(struct part_use *use, int cause)
{
	struct error err;
	if (cause != -ENOENT && cause != -ENODATA && cause != -EBADMSG)
		health_local_error(use->drive, cause, "read a copy", &err);
	log_warning("the chunks of inode %" PRIu64 " in %s will be fetched again: %s", use->map->file->ino,
		    use->drive->path,
		    cause == -ENODATA   ? "their file is not as long as it was"
		    : cause == -EBADMSG ? "one is damaged"
					: g_strerror(-cause));
	if (part_drop_since(use, 0, &err) == 0)
		part_punch(use, NULL, 0, &err);
}

int part_open(struct part_use *use, struct error *err)
{
	struct chunk_map *map = use->map;
	struct local *local = use->drive->local;
	lock_take(&map->file->lock);
	bool fresh = !map->detached && part_begin(use);
	uint64_t end_bytes = map->parts[use->drive->number].end_bytes;
	/* Only a part with no chunks is ever made: in place of a lost one, it would have zeros for them (I5).
	 */
	AUTO_CLOSE int fd = map->detached ? OUTDATED
			    : fresh       ? local_create(local, use->name)
					  : local_open_copy(local, use->name, O_WRONLY);
	if (fd == -EEXIST)
		fd = local_open_copy(local, use->name, O_WRONLY | O_TRUNC);
	if (fresh && fd >= 0 && map->chunks > 1) /* It may stay partial; it is not the only copy. */
		local_set_label(fd, &(struct local_label){.flushed = true});
	lock_release(&map->file->lock);

	/* Likewise if it was cut short, and a later chunk made it long again. */
	struct stat part;
	bool cut = fd >= 0 && end_bytes && fstat(fd, &part) == 0 && (uint64_t)part.st_size < end_bytes;
	if (cut || (fd == -ENOENT && !fresh)) {
		part_lose(use, cut ? -ENODATA : fd);
		return OUTDATED;
	}
	return fd < 0 && fd != OUTDATED ? health_local_error(use->drive, fd, "create a copy", err)
					: scope_take_fd(&fd);
}

int part_drop(struct part_use *use, const GArray *chunks, struct error *err)
{
	struct index *index = use->map->file->engine->index;
	struct content before, content;
	LOCKED(&use->map->file->lock);
	{
		TRANSACTION(index);
		TRY(part_load(use, &before));
		content = before;
		for (unsigned i = 0; i < chunks->len && content.copy.form != COPY_NONE; i++)
			if (index_remove_chunk(index, &content, g_array_index(chunks, uint64_t, i)) < 0)
				return OUTDATED;
		index_put_content(index, &content);
		TRY(index_commit(index, err));
	}
	part_note_dropped(use, &before, &content, chunks);
	return 0;
}

void part_claim_strays(const struct part_use *use, GArray *chunks)
{
	struct chunk_map *map = use->map;
	AUTO_CLOSE int fd = local_open_copy(use->drive->local, use->name, O_RDONLY);
	for (off_t at = 0; fd >= 0 && (at = lseek(fd, at, SEEK_DATA)) >= 0;) {
		uint64_t chunk = (uint64_t)at / CHUNK_BYTES;
		LOCKED(chunk_map_lock(map));
		if (chunk >= map->chunks || map->detached)
			return;
		if (chunk_map_drive(map, chunk) != use->drive && chunk_map_claim(map, chunk))
			g_array_append_val(chunks, chunk);
		at = (off_t)((chunk + 1) * CHUNK_BYTES);
	}
}
