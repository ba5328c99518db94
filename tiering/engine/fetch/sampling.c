#include "sampling.h"

#include "admit.h"
#include "base/clock.h"
#include "engine/core/health.h"
#include "engine/files/room.h"
#include "engine/placement/place.h"
#include "engine/state/bandwidth.h"
#include "engine/state/live_policy.h"
#include "extent.h"
#include "policy/predictor.h"

#include <math.h>

#define CONTENDERS_MAX 64
/* Fewer misses than this are a look at a file, and earn no fill. */
#define FILL_MISSES_MIN 16
#define FILL_POLL_NS (100 * NS_PER_MS)

/* A chunk that asks for room on flash, or for a move from warm to hot. */
struct contender {
	struct stream *stream;
	uint64_t chunk;
	double next_read_s;
	struct extent *extent; /* Unless NULL, it has or will have the chunk, and is kept for it. */
};

/* Brings a chunk that has room, or may use the whole file's. False if memory is short. */
static bool sampling_fetch(struct stream *stream, uint64_t chunk, struct drive *room)
{
	struct extent *extent = stream_extent(stream, chunk);
	if (!extent && !stream_holds(stream, chunk) &&
	    (extent = extent_fetch(stream, chunk, 1, URGENCY_PREFETCH, false)))
		extent->awaited = false;
	admit_give_room(stream, extent, chunk, room);
	if (extent && extent->ready) {
		extent->users++;
		admit_extent(extent);
		extent_put(extent);
	}
	return extent;
}

static void contender_ask(const struct contender *contender)
{
	struct stream *stream = contender->stream;
	struct engine *engine = stream->engine;
	uint64_t chunk = contender->chunk;
	struct need need = {.bytes = chunk_map_disk_bytes(stream->map, chunk),
			    .next_read_s = contender->next_read_s,
			    .ino = stream->file->ino,
			    .for_chunk = true};
	bool held = stream_holds(stream, chunk);
	if (!held)
		admit_ask(stream);
	struct extent *extent = stream_extent(stream, chunk);
	if (stream->fills || (extent && extent->rooms[chunk - extent->first]) ||
	    chunk_map_is_claimed(stream->map, chunk) || stream->admission == ADMISSION_QUEUED ||
	    stream->admission == ADMISSION_DECIDING)
		return;
	if (!held && stream->admission == ADMISSION_GRANTED && stream->reserved_bytes) {
		sampling_fetch(stream, chunk, NULL);
		return;
	}
	/* Free room comes first, even on warm: the chunk can move up from there. */
	struct drive *room = held ? NULL : admit_try_chunk(stream, chunk);
	lock_release(chunk_map_lock(stream->map));
	if (!room && isfinite(need.next_read_s))
		room = place_reserve_any(engine, TIER_HOT, held ? TIER_HOT : TIER_WARM, &need);
	if (room && held)
		bandwidth_pace(engine, need.bytes);
	lock_take(chunk_map_lock(stream->map));
	if (room && held)
		admit_move(stream, chunk, room, &(struct error){""});
	else if (room)
		sampling_fetch(stream, chunk, room);
}

static void contender_run(void *arg)
{
	g_autofree struct contender *contender = arg;
	AUTO_STREAM struct stream *stream = contender->stream;
	LOCKED(chunk_map_lock(stream->map));
	if (!stream->detached && !stream->engine->stopping)
		contender_ask(contender);
	if (contender->extent)
		extent_put(contender->extent);
	g_hash_table_remove(stream->contenders, GSIZE_TO_POINTER(contender->chunk));
}

static void sampling_contend(struct stream *stream, uint64_t chunk, double next_read_s)
{
	struct engine *engine = stream->engine;
	const struct drive *drive = chunk_map_drive(stream->map, chunk);
	if ((drive && drive->tier == TIER_HOT) || g_hash_table_size(stream->contenders) >= CONTENDERS_MAX ||
	    g_hash_table_contains(stream->contenders, GSIZE_TO_POINTER(chunk)))
		return;
	/* A staged piece hides the miss that would have taken free room. */
	bool may_be_free =
		!drive && !stream->crowded && g_hash_table_contains(stream->pieces, GSIZE_TO_POINTER(chunk));
	if (!may_be_free &&
	    (isinf(next_read_s) || (place_is_unlikely(engine, TIER_HOT, next_read_s) &&
				    (drive || place_is_unlikely(engine, TIER_WARM, next_read_s)))))
		return;
	struct contender *contender = g_new(struct contender, 1);
	*contender = (struct contender){stream, chunk, next_read_s, stream_extent(stream, chunk)};
	if (contender->extent)
		contender->extent->users++;
	g_hash_table_add(stream->contenders, GSIZE_TO_POINTER(chunk));
	stream->users++;
	pool_submit(engine->move_pool, URGENCY_PREFETCH, contender_run, contender);
}

void sampling_note_read(struct stream *stream, struct run *run, uint64_t offset_bytes, size_t bytes)
{
	if (stream->map->chunks == 1)
		return;
	/* A load of a file that can be whole is one read of the file, which its open has counted. */
	if (run->start_bytes == 0 && stream_fits_a_drive(stream)) {
		stream->map->sampled &= run->read_bytes < stream->size_bytes / 2;
		return;
	}
	uint64_t end = content_chunks(offset_bytes + bytes);
	for (uint64_t chunk = MAX(offset_bytes, run->counted_to_bytes) / CHUNK_BYTES; chunk < end; chunk++)
		sampling_contend(stream, chunk, chunk_map_read(stream->map, chunk));
	run->counted_to_bytes = MAX(run->counted_to_bytes, end * CHUNK_BYTES);
}

static bool sampling_has_credit(const struct chunk_map *map)
{
	return map->sampled_misses >= FILL_MISSES_MIN && map->held_chunks < map->chunks &&
	       map->sampled_misses + map->speculated_chunks < map->sampled_misses * PREDICTOR_MULTIPLE;
}

/* Whether prefetch is allowed, and the rest of the file would fit in room that nobody has. Lets go of the
 * lock. */
static bool sampling_may_fill(struct stream *stream)
{
	struct engine *engine = stream->engine;
	const struct chunk_map *map = stream->map;
	uint64_t coming = MIN(g_hash_table_size(stream->extents), map->chunks - map->held_chunks);
	int64_t missing_bytes =
		(int64_t)((map->chunks - map->held_chunks - coming) * CHUNK_BYTES) - (int64_t)CHUNK_BYTES;
	bool funded = admit_is_funded(stream);
	lock_release(chunk_map_lock(stream->map));
	bool may =
		(funded || missing_bytes <= room_tier_free_bytes(engine, TIER_HOT) +
						    room_tier_free_bytes(engine, TIER_WARM)) &&
		live_policy_for_inode(engine, stream->file->ino, RULE_BIT(RULE_PREFETCH)).settings.prefetch;
	lock_take(chunk_map_lock(stream->map));
	return may;
}

/* Starts fetching up to an extent from `chunk`. Returns how many chunks, or 0 if the fill has to end. */
static uint64_t sampling_fill_from(struct stream *stream, uint64_t chunk)
{
	struct engine *engine = stream->engine;
	struct chunk_map *map = stream->map;
	struct drive *rooms[EXTENT_CHUNKS_MAX] = {NULL};
	uint64_t count = 0;
	for (; count < EXTENT_CHUNKS_MAX && chunk + count < map->chunks && sampling_has_credit(map) &&
	       !stream_holds(stream, chunk + count) && !stream_extent(stream, chunk + count);
	     count++) {
		/* The budget counts bytes as they arrive, and any buffer may be waiting for some. */
		if (!bandwidth_may_speculate(engine,
					     (count + 1) * CHUNK_BYTES + budget_used_bytes(engine->budget)) ||
		    (!admit_is_funded(stream) && !(rooms[count] = admit_try_chunk(stream, chunk + count))))
			break;
		map->speculated_chunks++;
	}
	struct extent *extent = NULL;
	bool overtaken = stream_holds(stream, chunk) || stream_extent(stream, chunk);
	if (count && !overtaken && (extent = extent_fetch(stream, chunk, count, URGENCY_PREFETCH, false)))
		extent->awaited = false;
	for (uint64_t n = 0; n < count; n++)
		admit_give_room(stream, extent, chunk + n, rooms[n]);
	map->speculated_chunks -= count - (extent ? extent->count : 0);
	return extent ? extent->count : overtaken;
}

static void sampling_fill_run(void *arg)
{
	AUTO_STREAM struct stream *stream = arg;
	struct engine *engine = stream->engine;
	struct chunk_map *map = stream->map;
	LOCKED(chunk_map_lock(stream->map));
	bool may = !engine->stopping && sampling_may_fill(stream);
	if (!may) /* Credit is not saved up. */
		map->sampled_misses = map->speculated_chunks = 0;
	for (uint64_t looked = 0, step = 1; step && looked < map->chunks && sampling_has_credit(map);) {
		uint64_t chunk = map->speculated_to %= map->chunks;
		if (stream->detached || stream->fills || engine->stopping ||
		    health_is_failing(engine, TIER_COLD, NULL))
			break;
		if (stream->fetches > engine->store->parallelism / 2) {
			clock_wait(&stream->changed, &chunk_map_lock(stream->map)->mutex, FILL_POLL_NS);
			continue;
		}
		step = stream_holds(stream, chunk) || stream_extent(stream, chunk)
			       ? 1
			       : sampling_fill_from(stream, chunk);
		map->speculated_to += step;
		looked += step;
	}
	stream->speculates = false;
}

void sampling_note_kept_miss(struct stream *stream)
{
	stream->map->sampled_misses++;
	if (stream->speculates || stream->fills || !sampling_has_credit(stream->map))
		return;
	stream->speculates = true;
	stream->users++;
	pool_submit(stream->engine->move_pool, URGENCY_PREFETCH, sampling_fill_run, stream);
}
