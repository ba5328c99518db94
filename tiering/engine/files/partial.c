#include "partial.h"

#include "base/crash.h"
#include "base/log.h"
#include "copy.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/state/quota.h"
#include "file_table.h"
#include "index/chunks.h"
#include "index/contents.h"
#include "store/checksum.h"
#include "stream_state.h"
#include "sync.h"
#include "trash.h"
#include "usage.h"

#include <fcntl.h>

/* A reader's pages are cached under the mount already, and a file this large should not be in memory twice.
 */
#define UNCACHED_BYTES_MIN (1024 * CHUNK_BYTES)

/* One use of a part, which keeps it from being made anew or removed. */
struct use {
	struct chunk_map *map;
	struct drive *drive;
	struct local_name name; /* The serial is 0 until it has begun. */
	bool unsynced;          /* The index on disk may still name chunks that have left the part. */
};

static struct lock *lock_of(const struct chunk_map *map)
{
	return &map->file->engine->streams->lock;
}

/* These four need the file's lock. */

static bool use_is_current(const struct use *use)
{
	return !use->map->detached && use->map->serial == use->name.serial;
}

/* Returns whether the part has nothing that anybody needs. */
static bool use_begin(struct use *use)
{
	struct chunk_map *map = use->map;
	uint64_t serial = map->serial ? map->serial : engine_new_id(map->file->engine);
	struct part *part = &map->parts[use->drive->number];
	LOCKED(lock_of(map));
	use->name = (struct local_name){map->file->content, map->serial = serial};
	return !part->users++ && !part->chunks;
}

/* The content, inside a transaction, if the use is still of its copy. */
static int use_load(const struct use *use, struct content *ret)
{
	struct file *file = use->map->file;
	if (!use_is_current(use) || index_get_content(file->engine->index, file->content, ret) < 0 ||
	    ret->generation != use->map->generation)
		return OUTDATED;
	return ret->copy.form == COPY_NONE ||
			       (ret->copy.form == COPY_PARTIAL && ret->copy.serial == use->name.serial)
		       ? 0
		       : OUTDATED;
}

/* Follows a commit that has taken these chunks off the use's drive and off flash. */
static void use_note_dropped(struct use *use, const struct content *before, const struct content *content,
			     const GArray *chunks)
{
	struct file *file = use->map->file;
	use->unsynced = true;
	CRASH_POINT("chunks.dropped");
	lock_take(lock_of(use->map));
	for (unsigned i = 0; i < chunks->len && content->copy.form != COPY_NONE; i++)
		chunk_map_set_drive(use->map, g_array_index(chunks, uint64_t, i), NULL);
	lock_release(lock_of(use->map));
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

static void use_end(const struct use *use)
{
	struct chunk_map *map = use->map;
	if (!use->name.serial)
		return;
	LOCKED(&map->file->lock);
	struct part *part = &map->parts[use->drive->number];
	if (map->serial == use->name.serial) {
		LOCKED(lock_of(map));
		if (use->unsynced || --part->users || part->chunks) /* I8 */
			return;
	}
	trash_discard_part(use->drive, use->name);
}
#define USE AUTO(use_end) struct use

/* Frees the bytes of claimed chunks that the part no longer holds. Without the file's lock. */
static int use_punch(struct use *use, const uint64_t *chunks, unsigned count, struct error *err)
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

/* If the sync has failed the claims stay, since a later punch would rely on it. */
static void use_unclaim(const struct use *use, const GArray *chunks)
{
	LOCKED(lock_of(use->map));
	for (unsigned i = 0; i < chunks->len && !use->unsynced; i++)
		chunk_map_unclaim(use->map, g_array_index(chunks, uint64_t, i));
}

/* Removes the records of the chunks that are stamped after `stamp`. Takes the file's lock. */
static int use_drop_since(struct use *use, uint64_t stamp, struct error *err)
{
	struct index *index = use->map->file->engine->index;
	g_autoptr(GArray) chunks = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct content before, content;
	LOCKED(&use->map->file->lock);
	{
		TRANSACTION(index);
		if (use_load(use, &before) < 0 || !copy_is_on(&before.copy, use->drive->number))
			return 0;
		content = before;
		if (index_remove_chunks_on(index, &content, use->drive->number, stamp, chunks) < 0)
			return error_sys(err, -EIO, "cannot read the index");
		if (!chunks->len)
			return 0;
		index_put_content(index, &content);
		TRY(index_commit(index, err));
	}
	use_note_dropped(use, &before, &content, chunks);
	return 0;
}

/* The part is missing, short or unreadable. */
static void use_lose(struct use *use, int cause)
{
	struct error err;
	if (cause != -ENOENT && cause != -ENODATA && cause != -EBADMSG)
		health_local_error(use->drive, cause, "read a copy", &err);
	log_warning("the chunks of inode %" PRIu64 " in %s will be fetched again: %s", use->map->file->ino,
		    use->drive->path,
		    cause == -ENODATA   ? "their file is not as long as it was"
		    : cause == -EBADMSG ? "one is damaged"
					: g_strerror(-cause));
	if (use_drop_since(use, 0, &err) == 0)
		use_punch(use, NULL, 0, &err);
}

static bool is_passing(int code)
{
	return code == -EMFILE || code == -ENFILE || code == -ENOMEM;
}

/* Begins a use, and returns a descriptor to write with. */
static int use_open(struct use *use, struct error *err)
{
	struct chunk_map *map = use->map;
	struct local *local = use->drive->local;
	lock_take(&map->file->lock);
	bool fresh = !map->detached && use_begin(use);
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
		use_lose(use, cut ? -ENODATA : fd);
		return OUTDATED;
	}
	return fd < 0 && fd != OUTDATED ? health_local_error(use->drive, fd, "create a copy", err)
					: scope_take_fd(&fd);
}

static void content_make_plain(struct content *content, unsigned drive)
{
	content->copy = (struct copy){COPY_PLAIN, drive, content->copy.serial, content->copy.stamp,
				      local_disk_bytes(content->size_bytes)};
	content->summed = true;
}

/* Records written chunks, which have come from the drive `from`, or with NULL from beyond flash. */
static int use_record(const struct use *use, uint64_t first, uint64_t count, const struct checksum *sums,
		      const struct drive *from, struct content *content, struct error *err)
{
	struct chunk_map *map = use->map;
	struct index *index = map->file->engine->index;
	lock_take(lock_of(map));
	bool moved = chunk_map_drive(map, first) != from;
	bool seals = map->parts[use->drive->number].chunks + count == map->chunks &&
		     (map->kept_chunks || !map->sampled || !map->file->handles);
	lock_release(lock_of(map));

	TRANSACTION(index);
	TRY(moved ? OUTDATED : use_load(use, content));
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
static int use_write(struct use *use, uint64_t first, uint64_t count, const char *data,
		     const struct checksum *sums, const struct drive *from, struct error *err)
{
	struct chunk_map *map = use->map;
	struct file *file = map->file;
	size_t bytes = content_chunk_bytes(map->size_bytes, first, count);
	AUTO_CLOSE int fd = use_open(use, err);
	TRY(fd);
	int r = (map->size_bytes >= UNCACHED_BYTES_MIN ? transfer_write_uncached : transfer_write)(
		fd, data, bytes, first * CHUNK_BYTES);
	if (r < 0)
		return health_local_error(use->drive, r, "write a copy", err);
	drive_note_written(use->drive, bytes);
	CRASH_POINT("fetch.written");

	LOCKED(&file->lock);
	struct content content;
	TRY(use_record(use, first, count, sums, from, &content, err));
	CRASH_POINT("fetch.recorded");
	if (!from || use->drive->tier < from->tier)
		usage_note_promoted(file, bytes);
	else if (use->drive->tier > from->tier)
		usage_note_demoted(file->engine, bytes);
	if (from)
		quota_note_freed(file->engine, file->ino, from->tier, local_disk_bytes(bytes));
	if (content.copy.form == COPY_PLAIN)
		copy_label_flushed(fd, &content);
	close(scope_take_fd(&fd)); /* Before the lock goes: it would pass for a writer. */
	lock_take(lock_of(map));
	for (uint64_t chunk = first; chunk < first + count; chunk++)
		chunk_map_set_drive(map, chunk, use->drive);
	lock_release(lock_of(map));
	file_note_content(file, &content);
	sync_note_needed(file->engine);
	return 0;
}

static int partial_write(struct chunk_map *map, uint64_t first, uint64_t count, const char *data,
			 const struct checksum *sums, const struct drive *from, struct drive *to,
			 struct error *err)
{
	USE use = {map, to};
	int r = use_write(&use, first, count, data, sums, from, err);
	use.unsynced =
		r < 0 && r != OUTDATED && use.name.serial; /* They may have been dropped just before. */
	for (uint64_t chunk = first; r < 0 && r != OUTDATED && use.name.serial && chunk < first + count;
	     chunk++)
		use_punch(&use, &chunk, 1, &(struct error){""});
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

void partial_seal(struct chunk_map *map)
{
	struct file *file = map->file;
	struct index *index = file->engine->index;
	struct use use = {map, chunk_map_main_drive(map), {file->content, map->serial}};
	struct content content;
	if (!use.drive || map->parts[use.drive->number].chunks < map->chunks ||
	    health_drive_is_failing(use.drive, NULL))
		return;
	{
		TRANSACTION(index);
		if (use_load(&use, &content) < 0)
			return;
		content_make_plain(&content, use.drive->number);
		index_put_content(index, &content);
		if (index_commit(index, NULL) < 0)
			return;
	}
	file_note_content(file, &content);
	copy_relabel_flushed(file);
}

int partial_read(struct chunk_map *map, uint64_t offset_bytes, size_t bytes, char *out, struct error *err)
{
	struct drive *drive = chunk_map_drive(map, offset_bytes / CHUNK_BYTES);
	struct local_name name = {map->file->content, map->serial};
	uint64_t removals = map->removals;
	if (!drive || map->detached)
		return OUTDATED;
	lock_release(lock_of(map));
	int fd = local_open_copy(drive->local, name, O_RDONLY);
	int r = fd < 0 ? fd : transfer_read(fd, out, bytes, offset_bytes);
	scope_close(&fd);
	lock_take(lock_of(map));
	if (map->removals != removals || map->detached) /* I5 */
		return OUTDATED;
	if (r == 0)
		drive_note_read(drive, bytes);
	if (r == 0 || is_passing(r))
		return r < 0 ? error_sys(err, r, "cannot open a copy") : 0;

	lock_release(lock_of(map));
	struct use use = {map, drive};
	lock_take(&map->file->lock);
	if (!map->detached && map->serial == name.serial)
		use_begin(&use);
	lock_release(&map->file->lock);
	if (use.name.serial)
		use_lose(&use, r);
	use_end(&use);
	lock_take(lock_of(map));
	/* If the index cannot forget it, it would be tried for ever. */
	return map->removals != removals || map->detached
		       ? OUTDATED
		       : error_sys(err, -EIO, "cannot read a copy in %s", drive->path);
}

/* Copies a claimed chunk to another drive, which then holds it. */
static int use_copy_out(struct use *use, const struct chunk_move *move, struct error *err)
{
	struct chunk_map *map = use->map;
	struct engine *engine = map->file->engine;
	uint64_t offset_bytes = move->chunk * CHUNK_BYTES;
	size_t bytes = content_chunk_bytes(map->size_bytes, move->chunk, 1);
	AUTO_BUFFER struct buffer *buffer = budget_take(engine->budget, CHUNK_BYTES, BUDGET_DEMAND);
	lock_take(lock_of(map));
	int r = chunk_map_drive(map, move->chunk) == use->drive
			? partial_read(map, offset_bytes, bytes, buffer->data, err)
			: OUTDATED;
	lock_release(lock_of(map));
	TRY(r);

	struct checksum sum = {0};
	struct content content;
	struct chunk_record record;
	checksum_add(&sum, offset_bytes, buffer->data, bytes);
	if (index_get_content(engine->index, map->file->content, &content) < 0 ||
	    index_get_chunk(engine->index, &content, move->chunk, &record) < 0)
		return OUTDATED;
	if (record.stamp && !checksum_equal(&sum, &record.sum)) {
		use_lose(use, -EBADMSG);
		return OUTDATED;
	}
	TRY(partial_write(map, move->chunk, 1, buffer->data, &sum, use->drive, move->to, err));
	use->unsynced = true;
	return 0;
}

/* Removes the records of claimed chunks. Takes the file's lock. */
static int use_drop(struct use *use, const GArray *chunks, struct error *err)
{
	struct index *index = use->map->file->engine->index;
	struct content before, content;
	LOCKED(&use->map->file->lock);
	{
		TRANSACTION(index);
		TRY(use_load(use, &before));
		content = before;
		for (unsigned i = 0; i < chunks->len && content.copy.form != COPY_NONE; i++)
			if (index_remove_chunk(index, &content, g_array_index(chunks, uint64_t, i)) < 0)
				return OUTDATED;
		index_put_content(index, &content);
		TRY(index_commit(index, err));
	}
	use_note_dropped(use, &before, &content, chunks);
	return 0;
}

int partial_move(struct chunk_map *map, struct drive *from, const struct chunk_move *moves, unsigned count,
		 uint64_t *ret_bytes, struct error *err)
{
	g_autoptr(GArray) claimed = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autoptr(GArray) dropped = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autoptr(GArray) gone = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	USE use = {map, from};
	*ret_bytes = 0;
	{
		LOCKED(&map->file->lock);
		if (map->detached || !map->parts[from->number].chunks)
			return 0;
		use_begin(&use);
	}
	int r = 0;
	for (const struct chunk_move *move = moves; move < moves + count; move++) {
		lock_take(lock_of(map));
		bool ours = chunk_map_drive(map, move->chunk) == from && chunk_map_claim(map, move->chunk);
		lock_release(lock_of(map));
		if (!ours)
			continue;
		g_array_append_val(claimed, move->chunk);
		/* A failing drive may have lost what was written to it, or never answer. */
		bool drops = !move->to || health_drive_is_failing(from, NULL);
		int moved = drops ? 0 : use_copy_out(&use, move, err);
		if (moved == 0)
			g_array_append_val(drops ? dropped : gone, move->chunk);
		else if (moved != OUTDATED)
			r = moved;
	}
	int drop = dropped->len ? use_drop(&use, dropped, err) : OUTDATED;
	if (drop == 0)
		g_array_append_vals(gone, dropped->data, dropped->len);
	for (unsigned i = 0; i < gone->len; i++)
		*ret_bytes += local_disk_bytes(
			content_chunk_bytes(map->size_bytes, g_array_index(gone, uint64_t, i), 1));

	int punch = use_punch(&use, (uint64_t *)gone->data, gone->len, err);
	if (punch == -EOPNOTSUPP &&
	    (punch = use_drop_since(&use, 0, err)) == 0) /* Only removing it frees room. */
		punch = use_punch(&use, NULL, 0, err);
	use_unclaim(&use, claimed);
	return r < 0 ? r : punch < 0 ? punch : drop == OUTDATED ? 0 : drop;
}

/* Claims the chunks that have bytes in the part but are not held there. */
static void use_claim_strays(const struct use *use, GArray *chunks)
{
	struct chunk_map *map = use->map;
	AUTO_CLOSE int fd = local_open_copy(use->drive->local, use->name, O_RDONLY);
	for (off_t at = 0; fd >= 0 && (at = lseek(fd, at, SEEK_DATA)) >= 0;) {
		uint64_t chunk = (uint64_t)at / CHUNK_BYTES;
		LOCKED(lock_of(map));
		if (chunk >= map->chunks || map->detached)
			return;
		if (chunk_map_drive(map, chunk) != use->drive && chunk_map_claim(map, chunk))
			g_array_append_val(chunks, chunk);
		at = (off_t)((chunk + 1) * CHUNK_BYTES);
	}
}

int partial_drop(struct file *file, struct drive *drive, uint64_t stamp, struct error *err)
{
	AUTO_CHUNK_MAP struct chunk_map *map = NULL;
	TRY(chunk_map_of_partial(file, &map, err));
	USE use = {map, drive};
	if (map) {
		LOCKED(&file->lock);
		if (!map->detached && map->serial)
			use_begin(&use);
	}
	if (!use.name.serial)
		return 0;
	TRY(use_drop_since(&use, stamp, err));
	g_autoptr(GArray) strays = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	if (stamp && !health_drive_is_failing(drive, NULL))
		use_claim_strays(&use, strays);
	use.unsynced = true; /* Whoever dropped them may not have got that far. */
	int r = use_punch(&use, (uint64_t *)strays->data, strays->len, err);
	use_unclaim(&use, strays);
	return r == -EOPNOTSUPP ? 0 : r;
}
