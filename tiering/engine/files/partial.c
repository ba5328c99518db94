#include "partial.h"

#include "base/crash.h"
#include "copy.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/state/constraints.h"
#include "engine/state/quota.h"
#include "file_table.h"
#include "index/chunks.h"
#include "index/contents.h"
#include "page_cache.h"
#include "part.h"
#include "store/checksum.h"
#include "sync.h"
#include "usage.h"

#include <fcntl.h>

/* A reader's pages are cached under the mount already, and filling the copy's too is a third of the cost of
 * a fetch. A smaller file is better served by write-back, which gathers many. */
#define UNCACHED_BYTES_MIN (16 * CHUNK_BYTES)

/* A whole copy is evicted as one, which would take the start that a user's pin holds. */
static bool partial_may_be_whole(const struct file *file)
{
	return constraints_of(file->engine, file->ino).pinned_bytes == UINT64_MAX;
}

static void content_make_plain(struct content *content, unsigned drive)
{
	content->copy = (struct copy){COPY_PLAIN, drive, content->copy.serial, content->copy.stamp,
				      local_disk_bytes(content->size_bytes)};
	content->summed = true;
}

/* Records written chunks, which have come from the drive `from`, or with NULL from beyond flash. */
static int partial_record(const struct part_use *use, uint64_t first, uint64_t count,
			  const struct checksum *sums, const struct drive *from, struct content *content,
			  struct error *err)
{
	struct chunk_map *map = use->map;
	struct index *index = map->file->engine->index;
	lock_take(chunk_map_lock(map));
	bool moved = chunk_map_drive(map, first) != from;
	bool seals = map->parts[use->drive->number].chunks + count == map->chunks &&
		     (map->kept_chunks || !map->sampled || !map->file->handles);
	lock_release(chunk_map_lock(map));
	seals = seals && (map->chunks == 1 || partial_may_be_whole(map->file));

	TRANSACTION(index);
	TRY(moved ? OUTDATED : part_load(use, content));
	if (content->copy.form == COPY_NONE) {
		content->copy = (struct copy){COPY_PARTIAL, use->drive->number, use->name.serial};
		content->sum = (struct checksum){0};
		content->summed = false;
	}
	uint64_t stamp = content->copy.stamp =
		index_new_id(index); /* I1: unsynced, until the drive is synced. */
	for (uint64_t n = 0; n < count; n++) {
		struct chunk_record record = {use->drive->number, stamp, sums[n]};
		if (seals && !from)
			checksum_merge(&content->sum, &sums[n]);
		else if (!from)
			index_add_chunk(index, content, first + n, &record);
		else if (!seals && index_move_chunk(index, content, first + n, &record) < 0)
			return error_sys(err, -EIO, "cannot read the index");
	}
	if (seals)
		content_make_plain(content, use->drive->number);
	index_put_content(index, content);
	return index_commit(index, err);
}

/* Writes claimed chunks and records them. */
static int partial_write_part(struct part_use *use, uint64_t first, uint64_t count, const char *data,
			      const struct checksum *sums, const struct drive *from, struct error *err)
{
	struct chunk_map *map = use->map;
	struct file *file = map->file;
	size_t bytes = content_chunk_bytes(map->size_bytes, first, count);
	AUTO_CLOSE int fd = part_open(use, err);
	TRY(fd);
	int r = map->size_bytes >= UNCACHED_BYTES_MIN
			? page_cache_write_own(use->drive, fd, data, bytes, first * CHUNK_BYTES)
			: transfer_write(fd, data, bytes, first * CHUNK_BYTES);
	if (r < 0)
		return health_local_error(use->drive, r, "write a copy", err);
	drive_note_written(use->drive, bytes);
	CRASH_POINT("fetch.written");

	LOCKED(&file->lock);
	struct content content;
	TRY(partial_record(use, first, count, sums, from, &content, err));
	CRASH_POINT("fetch.recorded");
	bool promoted = !from || use->drive->tier < from->tier;
	if (promoted)
		usage_note_promoted(file, bytes);
	else if (use->drive->tier > from->tier)
		usage_note_demoted(file->engine, bytes);
	if (from)
		quota_note_freed(file->engine, file->ino, from->tier, local_disk_bytes(bytes));
	if (content.copy.form == COPY_PLAIN)
		copy_label_flushed(fd, &content);
	close(scope_take_fd(&fd)); /* Before the lock goes: it would pass for a writer. */
	lock_take(chunk_map_lock(map));
	for (uint64_t chunk = first; chunk < first + count; chunk++) {
		chunk_map_set_drive(map, chunk, use->drive);
		if (promoted)
			chunk_map_mark_promoted(map, chunk);
	}
	lock_release(chunk_map_lock(map));
	file_note_content(file, &content);
	sync_note_needed(file->engine);
	return 0;
}

static int partial_write(struct chunk_map *map, uint64_t first, uint64_t count, const char *data,
			 const struct checksum *sums, const struct drive *from, struct drive *to,
			 struct error *err)
{
	AUTO_PART_USE struct part_use use = {map, to};
	int r = partial_write_part(&use, first, count, data, sums, from, err);
	use.unsynced =
		r < 0 && r != OUTDATED && use.name.serial; /* They may have been dropped just before. */
	for (uint64_t chunk = first; r < 0 && r != OUTDATED && use.name.serial && chunk < first + count;
	     chunk++)
		part_punch(&use, &chunk, 1, &(struct error){""});
	return r;
}

int partial_store(struct chunk_map *map, uint64_t first, uint64_t count, const char *data,
		  struct drive *drive, struct error *err)
{
	g_autofree struct checksum *sums = g_new0(struct checksum, count);
	for (uint64_t n = 0; n < count; n++)
		checksum_add(&sums[n], (first + n) * CHUNK_BYTES, data + n * CHUNK_BYTES,
			     content_chunk_bytes(map->size_bytes, first + n, 1));
	return partial_write(map, first, count, data, sums, NULL, drive, err);
}

static void partial_make_plain(struct chunk_map *map)
{
	struct file *file = map->file;
	struct index *index = file->engine->index;
	struct part_use use = {map, chunk_map_main_drive(map), {file->content, map->serial}};
	struct content content;
	if (!use.drive || map->parts[use.drive->number].chunks < map->chunks ||
	    health_drive_is_failing(use.drive, NULL))
		return;
	{
		TRANSACTION(index);
		if (part_load(&use, &content) < 0)
			return;
		content_make_plain(&content, use.drive->number);
		index_put_content(index, &content);
		if (index_commit(index, NULL) < 0)
			return;
	}
	file_note_content(file, &content);
	copy_relabel_flushed(file);
}

bool partial_seal(struct chunk_map *map, bool for_write)
{
	if (!for_write && !partial_may_be_whole(map->file))
		return false;
	partial_make_plain(map);
	return true;
}

int partial_read(struct chunk_map *map, uint64_t offset_bytes, size_t bytes, char *out, struct error *err)
{
	struct drive *drive = chunk_map_drive(map, offset_bytes / CHUNK_BYTES);
	struct local_name name = {map->file->content, map->serial};
	uint64_t removals = map->removals;
	if (!drive || map->detached)
		return OUTDATED;
	lock_release(chunk_map_lock(map));
	int fd = local_open_copy(drive->local, name, O_RDONLY);
	int r = fd < 0 ? fd : page_cache_read_own(fd, out, bytes, offset_bytes);
	scope_close(&fd);
	lock_take(chunk_map_lock(map));
	if (map->removals != removals || map->detached) /* I5 */
		return OUTDATED;
	if (r == 0)
		drive_note_read(drive, bytes);
	if (r == 0 || error_is_shortage(r))
		return r < 0 ? error_sys(err, r, "cannot open a copy") : 0;

	lock_release(chunk_map_lock(map));
	struct part_use use = {map, drive};
	lock_take(&map->file->lock);
	if (!map->detached && map->serial == name.serial)
		part_begin(&use);
	lock_release(&map->file->lock);
	if (use.name.serial)
		part_lose(&use, r);
	part_end(&use);
	lock_take(chunk_map_lock(map));
	/* If the index cannot forget it, it would be tried for ever. */
	return map->removals != removals || map->detached
		       ? OUTDATED
		       : error_sys(err, -EIO, "cannot read a copy in %s", drive->path);
}

/* Copies a claimed chunk to another drive, which then holds it. */
static int partial_copy_out(struct part_use *use, const struct chunk_move *move, struct error *err)
{
	struct chunk_map *map = use->map;
	struct engine *engine = map->file->engine;
	uint64_t offset_bytes = move->chunk * CHUNK_BYTES;
	size_t bytes = content_chunk_bytes(map->size_bytes, move->chunk, 1);
	AUTO_BUFFER struct buffer *buffer = budget_take(engine->budget, CHUNK_BYTES, BUDGET_DEMAND);
	lock_take(chunk_map_lock(map));
	int r = chunk_map_drive(map, move->chunk) == use->drive
			? partial_read(map, offset_bytes, bytes, buffer->data, err)
			: OUTDATED;
	lock_release(chunk_map_lock(map));
	TRY(r);

	struct checksum sum = {0};
	struct content content;
	struct chunk_record record;
	checksum_add(&sum, offset_bytes, buffer->data, bytes);
	if (index_get_content(engine->index, map->file->content, &content) < 0 ||
	    index_get_chunk(engine->index, &content, move->chunk, &record) < 0)
		return OUTDATED;
	if (record.stamp && !checksum_equal(&sum, &record.sum)) {
		part_lose(use, -EBADMSG);
		return OUTDATED;
	}
	TRY(partial_write(map, move->chunk, 1, buffer->data, &sum, use->drive, move->to, err));
	use->unsynced = true;
	return 0;
}

int partial_move(struct chunk_map *map, struct drive *from, const struct chunk_move *moves, unsigned count,
		 uint64_t *ret_bytes, struct error *err)
{
	g_autoptr(GArray) claimed = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autoptr(GArray) dropped = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autoptr(GArray) gone = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	AUTO_PART_USE struct part_use use = {map, from};
	*ret_bytes = 0;
	{
		LOCKED(&map->file->lock);
		if (map->detached || !map->parts[from->number].chunks)
			return 0;
		part_begin(&use);
	}
	int r = 0;
	for (const struct chunk_move *move = moves; move < moves + count; move++) {
		lock_take(chunk_map_lock(map));
		bool ours = chunk_map_drive(map, move->chunk) == from && chunk_map_claim(map, move->chunk);
		lock_release(chunk_map_lock(map));
		if (!ours)
			continue;
		g_array_append_val(claimed, move->chunk);
		/* A failing drive may have lost what was written to it, or never answer. */
		bool drops = !move->to || health_drive_is_failing(from, NULL);
		int moved = drops ? 0 : partial_copy_out(&use, move, err);
		if (moved == 0)
			g_array_append_val(drops ? dropped : gone, move->chunk);
		else if (moved != OUTDATED)
			r = moved;
	}
	int drop = dropped->len ? part_drop(&use, dropped, err) : OUTDATED;
	if (drop == 0)
		g_array_append_vals(gone, dropped->data, dropped->len);
	for (unsigned i = 0; i < gone->len; i++)
		*ret_bytes += chunk_map_disk_bytes(map, g_array_index(gone, uint64_t, i));

	int punch = part_punch(&use, (uint64_t *)gone->data, gone->len, err);
	if (punch == -EOPNOTSUPP &&
	    (punch = part_drop_since(&use, 0, err)) == 0) /* Only removing it frees room. */
		punch = part_punch(&use, NULL, 0, err);
	part_unclaim(&use, claimed);
	return r < 0 ? r : punch < 0 ? punch : drop == OUTDATED ? 0 : drop;
}

static int partial_tidy(struct file *file, struct drive *drive, uint64_t stamp, struct error *err)
{
	AUTO_CHUNK_MAP struct chunk_map *map = NULL;
	TRY(chunk_map_of_partial(file, &map, err));
	AUTO_PART_USE struct part_use use = {map, drive};
	if (map) {
		LOCKED(&file->lock);
		if (!map->detached && map->serial)
			part_begin(&use);
	}
	if (!use.name.serial)
		return 0;
	TRY(part_drop_since(&use, stamp, err));
	g_autoptr(GArray) strays = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	if (stamp && !health_drive_is_failing(drive, NULL))
		part_claim_strays(&use, strays);
	use.unsynced = true; /* Whoever dropped them may not have got that far. */
	int r = part_punch(&use, (uint64_t *)strays->data, strays->len, err);
	part_unclaim(&use, strays);
	return r == -EOPNOTSUPP ? 0 : r;
}

int partial_drop(struct file *file, struct drive *drive, uint64_t stamp, struct error *err)
{
	TRY(partial_tidy(file, drive, stamp, err));
	/* A part that has lost every chunk is simply removed, unless a new one has come meanwhile. */
	return stamp ? 0 : partial_tidy(file, drive, UINT64_MAX, err);
}
