#include "admit.h"

#include "base/clock.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/files/heat_table.h"
#include "engine/files/partial.h"
#include "engine/files/room.h"
#include "engine/files/stream_state.h"
#include "engine/placement/compress.h"
#include "engine/placement/place.h"
#include "extent.h"

#define ADMISSIONS_QUEUED_MAX 1024
#define STALL_POLL_NS (100 * NS_PER_MS)

static void admit_set_state(struct stream *stream, enum admission admission)
{
	stream->admission = admission;
	pthread_cond_broadcast(&stream->changed);
}

static void admit_release(struct stream *stream)
{
	if (stream->reserved_bytes)
		room_release(stream->drive, stream->reserved_bytes);
	stream->reserved_bytes = 0;
}

void admit_refuse(struct stream *stream)
{
	admit_release(stream);
	admit_set_state(stream, ADMISSION_REFUSED);
}

/* What the whole file needs on a drive, beyond what it has there. */
static uint64_t admit_missing_bytes(const struct stream *stream, const struct drive *drive)
{
	return local_disk_bytes(stream->size_bytes) -
	       (drive ? stream->map->parts[drive->number].disk_bytes : 0);
}

bool admit_is_funded(const struct stream *stream)
{
	return stream->admission == ADMISSION_GRANTED && room_takes_copies(stream->drive) &&
	       stream->reserved_bytes + stream->spending_bytes >= admit_missing_bytes(stream, stream->drive);
}

/* Reserves for the rest of the file on `only`, or with NULL for all of it on any drive of the fill's tiers.
 */
static bool admit_reserve(struct stream *stream, const struct fill *fill, struct drive *only, bool displaces)
{
	struct engine *engine = stream->engine;
	struct need need = fill->need;
	need.ino = stream->file->ino;
	need.drive = only;
	need.bytes = admit_missing_bytes(stream, only);
	admit_release(stream);
	lock_release(chunk_map_lock(stream->map));
	struct drive *drive = displaces ? place_reserve_any(engine, fill->first, fill->last, &need)
					: place_try_for(engine, only ? only->tier : fill->first, &need);
	lock_take(chunk_map_lock(stream->map));
	if (!drive)
		return false;
	stream->drive = drive;
	stream->reserved_bytes = need.bytes;
	admit_set_state(stream, ADMISSION_GRANTED);
	return true;
}

int admit_whole(struct stream *stream, const struct fill *fill, struct error *err)
{
	struct drive *most = chunk_map_main_drive(stream->map);
	if (most && most->drained)
		most = NULL;
	if ((most && admit_reserve(stream, fill, most, true)) ||
	    ((!most || fill->need.forced) && admit_reserve(stream, fill, NULL, true)))
		return 0;
	admit_refuse(stream);
	return error_set(err, -ENOSPC, "flash has no room for its %s", units_size(stream->size_bytes).text);
}

/* Displacing residents can take long, so readers are served from memory meanwhile. */
static void admit_run(void *arg)
{
	struct stream *stream = arg;
	struct error err;
	struct fill fill = {TIER_HOT, TIER_WARM, .need.next_read_s = heat_table_newcomer_s(stream->file)};
	lock_take(chunk_map_lock(stream->map));
	if (stream->admission == ADMISSION_QUEUED && !stream->detached && !stream->engine->stopping) {
		/* However often a file is opened, a sampler takes long to come round to all of it. */
		if (stream->map->sampled)
			fill.need.next_read_s =
				MAX(fill.need.next_read_s, chunk_map_mean_next_read_s(stream->map));
		stream->admission = ADMISSION_DECIDING;
		admit_whole(stream, &fill, &err);
		admit_ready_extents(stream);
	}
	lock_release(chunk_map_lock(stream->map));
	stream_put(stream);
}

static void admit_queue(struct stream *stream)
{
	admit_set_state(stream, ADMISSION_QUEUED);
	stream->users++;
	pool_submit(stream->engine->move_pool, URGENCY_PREFETCH, admit_run, stream);
}

/* Not if it is too large, nor if its chunks have been spread by their own heat. */
static bool admit_may_be_whole(const struct stream *stream)
{
	const struct chunk_map *map = stream->map;
	const struct drive *most = chunk_map_main_drive(map);
	return stream_fits_a_drive(stream) &&
	       !(map->sampled && most && map->parts[most->number].chunks < map->held_chunks);
}

static void admit_decide(struct stream *stream)
{
	stream->admission = ADMISSION_DECIDING;
	bool may_be_whole = admit_may_be_whole(stream);
	if (may_be_whole &&
	    admit_reserve(stream, &(struct fill){TIER_HOT}, chunk_map_main_drive(stream->map), false))
		return;
	if (may_be_whole && pool_load(stream->engine->move_pool, URGENCY_PREFETCH) <= ADMISSIONS_QUEUED_MAX)
		admit_queue(stream);
	else
		admit_refuse(stream);
}

static void admit_ready_run(void *arg)
{
	AUTO_STREAM struct stream *stream = arg;
	LOCKED(chunk_map_lock(stream->map));
	if (!stream->engine->stopping)
		admit_ready_extents(stream);
}

void admit_ready_soon(struct stream *stream)
{
	stream->users++;
	pool_submit(stream->engine->move_pool, URGENCY_PREFETCH, admit_ready_run, stream);
}

void admit_staged(struct stream *stream)
{
	if (stream->admission != ADMISSION_DEFERRED)
		return;
	stream->admission = ADMISSION_OPEN;
	admit_ready_soon(stream);
}

void admit_ask(struct stream *stream)
{
	if (stream->admission != ADMISSION_OPEN || stream->detached)
		return;
	admit_decide(stream);
	/* They may have come while it was deciding. A file of one chunk has only its caller's. */
	if (stream->map->chunks > 1 && g_hash_table_size(stream->extents) &&
	    stream->admission != ADMISSION_QUEUED)
		admit_ready_soon(stream);
}

bool admit_is_idle(struct file *file)
{
	LOCKED(&file->engine->streams->lock);
	return file->stream && file->stream->readahead.reads == file->stream->reconsidered_reads;
}

void admit_reconsider(struct file *file)
{
	LOCKED(&file->engine->streams->lock);
	struct stream *stream = file->stream;
	if (!stream)
		return;
	bool read = stream->readahead.reads != stream->reconsidered_reads;
	stream->reconsidered_reads = stream->readahead.reads;
	if (read && stream->admission == ADMISSION_REFUSED && !stream->fills && admit_may_be_whole(stream))
		admit_queue(stream);
	if (!read && stream->admission == ADMISSION_GRANTED && stream->users == 0) {
		admit_release(stream);
		stream->admission = ADMISSION_OPEN;
	}
}

struct drive *admit_try_chunk(struct stream *stream, uint64_t chunk)
{
	struct need need = {.bytes = chunk_map_disk_bytes(stream->map, chunk),
			    .ino = stream->file->ino,
			    .for_chunk = true};
	struct drive *drive = NULL;
	lock_release(chunk_map_lock(stream->map));
	for (enum tier tier = TIER_HOT; tier < LOCAL_TIERS && !drive; tier++)
		drive = place_try_for(stream->engine, tier, &need);
	lock_take(chunk_map_lock(stream->map));
	stream->crowded = !drive;
	return drive;
}

void admit_give_room(struct stream *stream, struct extent *extent, uint64_t chunk, struct drive *drive)
{
	bool takes = extent && chunk < extent->first + extent->count && !extent->rooms[chunk - extent->first];
	if (takes)
		extent->rooms[chunk - extent->first] = drive;
	else if (drive)
		room_release(drive, chunk_map_disk_bytes(stream->map, chunk));
}

/* Takes a chunk's room out of the whole file's, or returns NULL. */
static struct drive *admit_spend(struct stream *stream, uint64_t chunk)
{
	uint64_t bytes = chunk_map_disk_bytes(stream->map, chunk);
	if (stream->admission != ADMISSION_GRANTED || stream->reserved_bytes < bytes)
		return NULL;
	stream->reserved_bytes -= bytes;
	return stream->drive;
}

/* A drive gets at most half of the fetch threads, as one that stalls keeps them. False if it is failing. */
static bool admit_await_turn(const struct drive *drive)
{
	struct streams *streams = drive->engine->streams;
	while (!health_drive_is_failing(drive, NULL)) {
		if (streams->storing[drive->number] < MAX(drive->engine->store->parallelism / 2, 1))
			return true;
		clock_wait(&streams->stored, &streams->lock.mutex, STALL_POLL_NS);
	}
	return false;
}

/* Stores claimed chunks that have room on one drive. */
static void admit_store(struct extent *extent, uint64_t first, uint64_t count, struct drive *drive)
{
	struct stream *stream = extent->stream;
	struct error err = {""};
	uint64_t disk_bytes = local_disk_bytes(content_chunk_bytes(stream->size_bytes, first, count));
	const char *data = extent->buffer->data + (first - extent->first) * CHUNK_BYTES;
	bool turn = admit_await_turn(drive);
	stream->engine->streams->storing[drive->number] += turn;
	lock_release(chunk_map_lock(stream->map));
	int r = turn ? partial_store(stream->map, first, count, data, drive, &err) : OUTDATED;
	room_release(drive, disk_bytes);
	if (r == 0 && drive->tier == TIER_WARM) {
		LOCKED(&stream->file->lock);
		compress_soon(stream->file);
	}
	lock_take(chunk_map_lock(stream->map));

	stream->engine->streams->storing[drive->number] -= turn;
	pthread_cond_broadcast(&stream->engine->streams->stored);
	for (uint64_t chunk = first; chunk < first + count; chunk++)
		chunk_map_unclaim(stream->map, chunk);
	stream->spending_bytes -= disk_bytes;
	if (r < 0 && r != OUTDATED)
		stream_note_failure(stream, r, &err);
	if (r < 0 && stream->admission == ADMISSION_GRANTED && !stream->detached)
		admit_refuse(stream);
	pthread_cond_broadcast(&stream->changed);
}

/* Claims a chunk of the extent if it has room to be stored in, and returns where that is. */
static struct drive *admit_claim(struct extent *extent, uint64_t chunk)
{
	struct stream *stream = extent->stream;
	struct drive *drive = g_steal_pointer(&extent->rooms[chunk - extent->first]);
	if (stream->detached || stream_holds(stream, chunk) || chunk_map_is_claimed(stream->map, chunk)) {
		admit_give_room(stream, NULL, chunk, drive);
		return NULL;
	}
	if (!drive && !(drive = admit_spend(stream, chunk)))
		return NULL;
	chunk_map_claim(stream->map, chunk);
	stream->spending_bytes += chunk_map_disk_bytes(stream->map, chunk);
	return drive;
}

void admit_extent(struct extent *extent)
{
	struct stream *stream = extent->stream;
	admit_ask(stream);
	if (stream->admission == ADMISSION_GRANTED && stream->drive->drained)
		admit_refuse(stream);
	for (uint64_t n = 0; n < extent->count; n++) {
		uint64_t chunk = extent->first + n;
		bool alone = stream->map->chunks > 1 && !stream->fills && !stream->detached &&
			     (stream->admission == ADMISSION_REFUSED ||
			      (stream->admission == ADMISSION_GRANTED && !stream->reserved_bytes));
		if (!alone || extent->rooms[n] || stream_holds(stream, chunk) ||
		    chunk_map_is_claimed(stream->map, chunk))
			continue;
		admit_give_room(stream, extent, chunk, admit_try_chunk(stream, chunk));
		if (!extent->rooms[n])
			break;
	}

	struct drive *drives[EXTENT_CHUNKS_MAX] = {NULL};
	for (uint64_t n = 0; n < extent->count; n++)
		drives[n] = admit_claim(extent, extent->first + n);
	for (uint64_t n = 0, end; n < extent->count; n = end) {
		for (end = n + 1; end < extent->count && drives[end] == drives[n];)
			end++;
		if (drives[n])
			admit_store(extent, extent->first + n, end - n, drives[n]);
	}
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

int admit_move(struct stream *stream, uint64_t chunk, struct drive *to, struct error *err)
{
	struct drive *from = chunk_map_drive(stream->map, chunk);
	uint64_t bytes = chunk_map_disk_bytes(stream->map, chunk), moved_bytes;
	if (!to && !(to = admit_spend(stream, chunk)))
		return 0;
	stream->spending_bytes += bytes;
	lock_release(chunk_map_lock(stream->map));
	int r = from && from != to ? partial_move(stream->map, from, &(struct chunk_move){chunk, to}, 1,
						  &moved_bytes, err)
				   : 0;
	room_release(to, bytes);
	lock_take(chunk_map_lock(stream->map));
	stream->spending_bytes -= bytes;
	return r;
}
