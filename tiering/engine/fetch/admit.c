#include "admit.h"

#include "base/crash.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/files/copy.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/room.h"
#include "engine/files/stream_state.h"
#include "engine/files/sync.h"
#include "engine/files/usage.h"
#include "engine/placement/compress.h"
#include "engine/placement/place.h"
#include "extent.h"
#include "index/contents.h"
#include "store/checksum.h"

#include <fcntl.h>

#define ADMISSIONS_QUEUED_MAX 1024
/* Less room than this is not worth a partial copy. */
#define PART_BYTES_MIN (2 * CHUNK_BYTES)
/* A reader's pages are cached under the mount already, and a file this large should not be in memory twice.
 */
#define UNCACHED_BYTES_MIN (1024 * CHUNK_BYTES)

/* Where a stream stands, read under the lock for use outside it. */
struct grant {
	struct drive *drive;
	uint64_t serial, bytes;
};

static void admit_set_state(struct stream *stream, enum admission admission)
{
	stream->admission = admission;
	pthread_cond_broadcast(&stream->changed);
}

void admit_discard(struct stream *stream)
{
	struct engine *engine = stream->engine;
	struct local *local = stream->drive->local;
	struct local_name name = {stream->file->content, stream->serial};
	lock_release(&engine->streams->lock);
	LOCKED(&stream->file->lock);
	lock_take(&engine->streams->lock);
	if (stream->serial != name.serial || stream->detached)
		return;

	bool indexed = stream->indexed;
	room_release(stream->drive, stream->reserved_bytes);
	stream->serial = stream->held_chunks = stream->spent_bytes = stream->reserved_bytes = 0;
	stream->indexed = false;
	memset(stream->held, 0, content_chunks(stream->size_bytes) / 8 + 1);
	if (stream->admission == ADMISSION_GRANTED)
		admit_set_state(stream, ADMISSION_REFUSED);
	lock_release(&engine->streams->lock);
	if (indexed)
		copy_forget(stream->file, name.serial, NULL);
	else
		local_remove(local, name);
	lock_take(&engine->streams->lock);
}

/* Makes the copy if there is none, and hands the reserved room to the stream. Returns with the lock. */
static int admit_grant(struct stream *stream, struct grant grant, struct error *err)
{
	struct engine *engine = stream->engine;
	uint64_t had_serial = grant.serial;
	int r = 0;
	if (!grant.serial) {
		grant.serial = engine_new_id(engine);
		AUTO_CLOSE int fd = local_create(grant.drive->local,
						 (struct local_name){stream->file->content, grant.serial});
		if (fd < 0)
			r = health_local_error(grant.drive, fd, "create a copy", err);
		else if (stream->size_bytes > CHUNK_BYTES) /* It may stay partial; it is not the only copy. */
			local_set_label(fd, &(struct local_label){.flushed = true});
	}
	lock_take(&engine->streams->lock);
	if (r == 0 && stream->serial != had_serial)
		r = error_set(err, -EIO, "its partial copy was lost");
	if (r < 0) {
		room_release(grant.drive, grant.bytes);
		admit_set_state(stream, ADMISSION_REFUSED);
		return r;
	}
	stream->drive = grant.drive;
	stream->serial = grant.serial;
	stream->reserved_bytes += grant.bytes;
	admit_set_state(stream, ADMISSION_GRANTED);
	return 0;
}

static struct grant admit_wanted(const struct stream *stream)
{
	return (struct grant){stream->serial ? stream->drive : NULL, stream->serial,
			      local_disk_bytes(stream->size_bytes) - stream->spent_bytes -
				      stream->reserved_bytes};
}

static bool admit_reserve_whole(struct engine *engine, enum tier first, enum tier last, struct need need,
				struct grant *grant)
{
	need.bytes = grant->bytes;
	grant->drive = place_reserve_any(engine, first, last, &need);
	return grant->drive;
}

/* Reserves what it can for a file that does not fit: what colder files will give up, or else what is free. */
static bool admit_reserve_part(struct engine *engine, enum tier first, enum tier last, struct need need,
			       struct grant *grant)
{
	const struct drive *only = need.drive;
	bool roomier_last = engine->tier[last].capacity_bytes > engine->tier[first].capacity_bytes;
	for (unsigned i = 0; i <= last - first; i++) {
		enum tier tier = roomier_last ? last - i : first + i;
		struct drive_order order = room_order(engine, tier);
		for (unsigned n = 0; n < order.count; n++) {
			need.drive = order.drives[n];
			if (only && need.drive != only)
				continue;
			uint64_t capacity_bytes = need.drive->capacity_bytes;
			uint64_t free_bytes = (uint64_t)MAX(room_free_bytes(need.drive), 0);
			bool oversized = !grant->serial && grant->bytes > capacity_bytes;
			need.bytes = oversized ? capacity_bytes / 2 / CHUNK_BYTES * CHUNK_BYTES : 0;
			if (need.bytes <= MAX(free_bytes, PART_BYTES_MIN) ||
			    !place_reserve(engine, tier, &need)) {
				need.bytes = MIN(free_bytes / CHUNK_BYTES * CHUNK_BYTES, grant->bytes);
				if (need.bytes < PART_BYTES_MIN || !place_try_for(engine, tier, &need))
					continue;
			}
			grant->drive = need.drive;
			grant->bytes = need.bytes;
			return true;
		}
	}
	return false;
}

static int admit_decide(struct stream *stream, const struct fill *fill, bool part_will_do, struct error *err)
{
	struct engine *engine = stream->engine;
	struct grant grant = admit_wanted(stream);
	enum tier first = grant.serial ? grant.drive->tier : fill->first,
		  last = grant.serial ? grant.drive->tier : fill->last;
	struct need need = fill->need;
	need.ino = stream->file->ino;
	need.drive = grant.drive;
	lock_release(&engine->streams->lock);
	if (admit_reserve_whole(engine, first, last, need, &grant) ||
	    (part_will_do && admit_reserve_part(engine, first, last, need, &grant)))
		return admit_grant(stream, grant, err);
	lock_take(&engine->streams->lock);
	admit_set_state(stream, stream->reserved_bytes ? ADMISSION_GRANTED : ADMISSION_REFUSED);
	return error_set(err, -ENOSPC, "flash has no room for its %s", units_size(stream->size_bytes).text);
}

int admit_whole(struct stream *stream, const struct fill *fill, struct error *err)
{
	int r = admit_decide(stream, fill, false, err);
	if (r != -ENOSPC || !stream->serial || !fill->need.forced)
		return r;
	admit_set_state(stream, ADMISSION_DECIDING);
	admit_discard(stream); /* It cannot be finished where it is. */
	return admit_decide(stream, fill, false, err);
}

/* Displacing residents can take long, so readers are served from memory meanwhile. */
static void admit_run(void *arg)
{
	struct stream *stream = arg;
	struct error err;
	struct fill fill = {TIER_HOT, TIER_WARM, .need.next_read_s = heat_table_newcomer_s(stream->file)};
	lock_take(&stream->engine->streams->lock);
	if (stream->admission == ADMISSION_QUEUED && !stream->detached && !stream->engine->stopping) {
		stream->admission = ADMISSION_DECIDING;
		admit_decide(stream, &fill, true, &err);
		admit_ready_extents(stream);
	}
	lock_release(&stream->engine->streams->lock);
	stream_put(stream);
}

static void admit_ask(struct stream *stream)
{
	struct engine *engine = stream->engine;
	struct grant grant = admit_wanted(stream);
	struct error err;
	stream->admission = ADMISSION_DECIDING;
	lock_release(&engine->streams->lock);
	struct need need = {.bytes = grant.bytes, .ino = stream->file->ino, .drive = grant.drive};
	if ((grant.drive = place_try_for(engine, grant.drive ? grant.drive->tier : TIER_HOT, &need))) {
		admit_grant(stream, grant, &err);
		admit_ready_extents(stream);
		return;
	}
	lock_take(&engine->streams->lock);
	if (pool_load(engine->move_pool, URGENCY_PREFETCH) > ADMISSIONS_QUEUED_MAX) {
		admit_set_state(stream, ADMISSION_REFUSED);
		return;
	}
	admit_set_state(stream, ADMISSION_QUEUED);
	stream->users++;
	pool_submit(engine->move_pool, URGENCY_PREFETCH, admit_run, stream);
}

void admit_reconsider(struct file *file)
{
	LOCKED(&file->engine->streams->lock);
	struct stream *stream = file->stream;
	if (!stream || stream->readahead.reads == stream->reconsidered_reads)
		return;
	stream->reconsidered_reads = stream->readahead.reads;
	bool used_up = stream->admission == ADMISSION_GRANTED && !stream->reserved_bytes &&
		       stream->spent_bytes < stream->size_bytes;
	if (stream->admission != ADMISSION_REFUSED && !used_up)
		return;
	admit_set_state(stream, ADMISSION_QUEUED);
	stream->users++;
	pool_submit(file->engine->move_pool, URGENCY_PREFETCH, admit_run, stream);
}

/* Adds a written extent to the content's copy. Needs the file's lock. */
static int admit_record(const struct extent *extent, struct grant grant, const struct checksum *part,
			struct content *content, struct error *err)
{
	struct index *index = extent->stream->engine->index;
	TRANSACTION(index);
	if (index_get_content(index, extent->stream->file->content, content) < 0 ||
	    content->generation != extent->stream->generation ||
	    (content->copy.form != COPY_NONE && content->copy.serial != grant.serial))
		return OUTDATED;
	if (content->copy.form == COPY_NONE) {
		content->copy = (struct copy){
			.form = COPY_PARTIAL, .drive = grant.drive->number, .serial = grant.serial};
		content->sum = (struct checksum){0};
	}
	checksum_merge(&content->sum, part);
	content->copy.chunks += extent->count;
	content->copy.disk_bytes += grant.bytes;
	content->copy.stamp = index_new_id(index); /* I1: unsynced, until the tier is synced. */
	content->summed = content->copy.chunks >= content_chunks(content->size_bytes);
	if (content->summed)
		content->copy.form = COPY_PLAIN;
	for (uint64_t n = 0; !content->summed && n < extent->count; n++)
		index_put_chunk(index, content->id, extent->first + n);
	index_put_content(index, content);
	return index_commit(index, err);
}

static bool admit_still_wanted(struct stream *stream, uint64_t serial)
{
	LOCKED(&stream->engine->streams->lock);
	return stream->serial == serial && !stream->detached;
}

/* Without the lock. */
static int admit_write(struct extent *extent, struct grant grant, struct error *err)
{
	struct stream *stream = extent->stream;
	struct engine *engine = stream->engine;
	struct file *file = stream->file;
	uint64_t offset_bytes = extent->first * CHUNK_BYTES;
	AUTO_CLOSE int fd = local_open_copy(grant.drive->local,
					    (struct local_name){file->content, grant.serial}, O_WRONLY);
	const char *data = extent->buffer->data;
	int r = fd;
	if (fd >= 0 && stream->size_bytes >= UNCACHED_BYTES_MIN)
		r = transfer_write_uncached(fd, data, extent->bytes, offset_bytes);
	else if (fd >= 0)
		r = transfer_write(fd, data, extent->bytes, offset_bytes);
	if (r < 0)
		return admit_still_wanted(stream, grant.serial)
			       ? health_local_error(grant.drive, r, "write a copy", err)
			       : OUTDATED;
	struct checksum part = {0};
	checksum_add(&part, offset_bytes, data, extent->bytes);
	drive_note_written(grant.drive, extent->bytes);
	usage_note_promoted(file, extent->bytes);
	CRASH_POINT("fetch.written");

	LOCKED(&file->lock);
	struct content content;
	TRY(admit_still_wanted(stream, grant.serial) ? admit_record(extent, grant, &part, &content, err)
						     : OUTDATED);
	CRASH_POINT("fetch.recorded");
	file_note_content(file, &content);
	if (file->plain)
		copy_label_flushed(fd, &content);
	close(scope_take_fd(&fd)); /* Before the lock goes: it would pass for a writer. */
	sync_note_needed(engine);
	compress_soon(file);

	LOCKED(&engine->streams->lock);
	for (uint64_t chunk = extent->first; chunk < extent->first + extent->count; chunk++)
		stream->held[chunk / 8] |= 1 << (chunk % 8);
	stream->held_chunks += extent->count;
	stream->indexed = true;
	if (file->plain)
		stream_detach(stream);
	return 0;
}

void admit_extent(struct extent *extent)
{
	struct stream *stream = extent->stream;
	if (stream->admission == ADMISSION_OPEN && !stream->detached)
		admit_ask(stream);

	struct grant grant = {stream->drive, stream->serial, local_disk_bytes(extent->bytes)};
	if (stream->admission != ADMISSION_GRANTED || stream->detached || !extent->listed ||
	    extent->storing || stream_holds(stream, extent->first) || stream->reserved_bytes < grant.bytes)
		return;
	extent->storing = true;
	stream->reserved_bytes -= grant.bytes;
	stream->spent_bytes += grant.bytes;

	struct error err = {""};
	lock_release(&stream->engine->streams->lock);
	int r = admit_write(extent, grant, &err);
	room_release(grant.drive, grant.bytes);
	lock_take(&stream->engine->streams->lock);

	extent->storing = false;
	if (r < 0 && stream->serial == grant.serial) {
		stream->spent_bytes -= grant.bytes;
		stream_note_failure(stream, r == OUTDATED ? -ESTALE : r, &err);
		if (stream->admission == ADMISSION_GRANTED)
			stream->admission = ADMISSION_REFUSED;
	}
	pthread_cond_broadcast(&stream->changed);
}

void admit_ready_extents(struct stream *stream)
{
	g_autoptr(GList) chunks = g_hash_table_get_keys(stream->extents);
	for (GList *chunk = chunks; chunk; chunk = chunk->next) {
		struct extent *extent = stream_extent(stream, GPOINTER_TO_SIZE(chunk->data));
		if (!extent || !extent->ready || extent->first != GPOINTER_TO_SIZE(chunk->data))
			continue;
		extent->users++;
		admit_extent(extent);
		extent_put(extent);
	}
}
