#include "fill.h"

#include "base/clock.h"
#include "engine/files/partial.h"
#include "engine/files/room.h"
#include "engine/files/stream_state.h"
#include "engine/files/throttle.h"
#include "engine/placement/place.h"
#include "engine/state/bandwidth.h"
#include "extent.h"
#include "index/contents.h"
#include "stream.h"

#define REPORT_NS (100 * NS_PER_MS)

struct filling {
	struct stream *stream;
	const struct fill *fill;
	uint64_t end, cursor; /* Chunks. */
	bool whole;           /* It has room for the whole on one drive. Otherwise each chunk gets its own. */
	bool complete;        /* This pass over the chunks has found them all in place. */
};

static bool filling_accepts(const struct filling *filling, const struct drive *drive)
{
	if (filling->whole)
		return drive == filling->stream->drive;
	return drive && drive->tier >= filling->fill->first && drive->tier <= filling->fill->last;
}

/* *ret is NULL for a chunk of the whole. */
static int filling_reserve(struct filling *filling, uint64_t chunk, struct drive **ret, struct error *err)
{
	struct stream *stream = filling->stream;
	struct need need = filling->fill->need;
	*ret = NULL;
	if (filling->whole)
		return 0;
	need.ino = stream->file->ino;
	need.bytes = chunk_map_disk_bytes(stream->map, chunk);
	lock_release(&stream->engine->streams->lock);
	*ret = place_reserve_any(stream->engine, filling->fill->first, filling->fill->last, &need);
	lock_take(&stream->engine->streams->lock);
	return *ret ? 0
		    : error_set(err, -ENOSPC, "flash has no room for more than %s of it",
				units_size(chunk * CHUNK_BYTES).text);
}

/* Sets the chunk at the cursor on its way, with its neighbours if it has to be fetched. 0 if that has to
 * wait. */
static int filling_start(struct filling *filling, struct error *err)
{
	struct stream *stream = filling->stream;
	const struct fill *fill = filling->fill;
	struct engine *engine = stream->engine;
	uint64_t chunk = filling->cursor;
	struct extent *extent = stream_extent(stream, chunk);
	bool held = stream_holds(stream, chunk), background = fill->urgency == URGENCY_BACKGROUND;
	if (chunk_map_is_claimed(stream->map, chunk) ||
	    (!held && extent && (filling->whole || extent->rooms[chunk - extent->first])))
		return 1;
	uint64_t count = held || extent ? 1 : MIN(filling->end - chunk, EXTENT_CHUNKS_MAX);
	if (fill->request_bytes)
		count = MIN(count, content_chunks(fill->request_bytes));
	unsigned fetches_max = engine->store->parallelism;
	enum urgency urgency = fill->urgency;
	if (background && stream->opened && throttle_exempts(stream->file, stream->missed_ns))
		urgency = URGENCY_PREFETCH;
	bool yields = urgency == URGENCY_BACKGROUND;
	if (yields && throttle_should_yield(engine)) /* Or they would come in bursts. */
		fetches_max = MIN(fetches_max, (engine->cores + 1) / 2);
	if ((held || !extent) &&
	    (stream->fetches >= fetches_max || (yields && !throttle_may_fetch(engine)) ||
	     (background &&
	      !bandwidth_may_migrate(engine, content_chunk_bytes(stream->size_bytes, chunk, count)))))
		return 0;

	struct drive *rooms[EXTENT_CHUNKS_MAX];
	TRY(filling_reserve(filling, chunk, &rooms[0], err));
	if (stream_holds(stream, chunk)) {
		TRY(admit_move(stream, chunk, rooms[0], err));
		return 1;
	}
	uint64_t funded = 1;
	while (funded < count && !stream_holds(stream, chunk + funded) &&
	       !stream_extent(stream, chunk + funded) &&
	       filling_reserve(filling, chunk + funded, &rooms[funded], &(struct error){""}) == 0)
		funded++;
	if (!(extent = stream_extent(stream, chunk)) &&
	    !(extent = extent_fetch(stream, chunk, funded, urgency, false)) && !stream->fetches)
		extent = extent_fetch(stream, chunk, 1, urgency, true);
	for (uint64_t n = 0; n < funded; n++)
		admit_give_room(stream, extent, chunk + n, rooms[n]);
	return extent != NULL;
}

/* Starts on what is not in place from the cursor on, as far as memory and the store allow. Returns whether it
 * has to wait. */
static int filling_issue(struct filling *filling, struct error *err)
{
	struct stream *stream = filling->stream;
	for (int64_t until_ns = clock_steady_ns() + REPORT_NS; filling->cursor < filling->end;
	     filling->cursor++) {
		const struct drive *drive = chunk_map_drive(stream->map, filling->cursor);
		if (filling_accepts(filling, drive) ||
		    (drive && filling->cursor < filling->fill->settled_bytes / CHUNK_BYTES))
			continue;
		filling->complete = false;
		if (clock_steady_ns() > until_ns || stream->detached ||
		    (filling->whole && !admit_is_funded(stream)))
			return false;
		int r = filling_start(filling, err);
		if (r <= 0)
			return r < 0 ? r : true;
	}
	return !filling->complete;
}

static uint64_t filling_placed_bytes(const struct filling *filling)
{
	const struct stream *stream = filling->stream;
	uint64_t chunks = 0;
	FOR_EACH_DRIVE (drive, stream->engine)
		chunks += filling_accepts(filling, drive)
				  ? chunk_map_count_on(stream->map, drive, filling->end)
				  : 0;
	return MIN(chunks * CHUNK_BYTES, stream->size_bytes);
}

/* Sees to the room for the whole. Returns whether the fill can go on now. */
static int filling_fund(struct filling *filling, struct error *err)
{
	struct stream *stream = filling->stream;
	const struct fill *fill = filling->fill;
	bool elsewhere = stream->admission == ADMISSION_GRANTED &&
			 (stream->drive->tier < fill->first || stream->drive->tier > fill->last);
	/* Another fill's choice stands, or the two would take turns for ever. */
	if (filling->whole && admit_is_funded(stream) && (!elsewhere || stream->fills > 1))
		return true;
	if (stream->admission == ADMISSION_DECIDING || (filling->whole && stream->spending_bytes))
		return false;
	if (!filling->whole) {
		if (stream->fills == 1)
			admit_refuse(stream);
		return true;
	}
	stream->admission = ADMISSION_DECIDING;
	int r = admit_whole(stream, fill, err);
	filling->whole = r != -ENOSPC || !fill->spreads;
	filling->cursor = 0;
	filling->complete = true;
	return r < 0 && filling->whole ? r : true;
}

/* Returns whether it is done. */
static int filling_step(struct filling *filling, struct error *err)
{
	struct stream *stream = filling->stream;
	struct lock *lock = &stream->engine->streams->lock;
	if (stream->failure)
		return error_set(err, stream->failure, "%s", stream->failure_text);
	if (!filling->whole && stream->file->write_fills)
		return error_set(err, -EBUSY, "it is being written");
	int funded = filling_fund(filling, err), waits = true;
	TRY(funded);
	if (funded) {
		admit_ready_extents(stream);
		TRY(waits = filling_issue(filling, err));
	}
	if (funded && filling->cursor == filling->end && filling->complete) {
		lock_release(lock);
		lock_take(&stream->file->lock);
		bool may_be_whole = partial_seal(stream->map, filling->fill->need.for_write);
		lock_release(&stream->file->lock);
		lock_take(lock);
		if (!filling->whole || !may_be_whole)
			return true;
		waits = true;
	}
	if (filling->cursor == filling->end &&
	    !stream->fetches) { /* An extent may have been dropped unstored. */
		filling->cursor = 0;
		filling->complete = true;
		waits &= filling->whole || filling_placed_bytes(filling) <
						   content_chunk_bytes(stream->size_bytes, 0, filling->end);
	}
	if (waits && !stream->detached)
		clock_wait(&stream->changed, &lock->mutex, REPORT_NS);
	return stream->detached;
}

static int fill_run(struct stream *stream, const struct fill *fill, uint64_t end, struct error *err)
{
	struct lock *lock = &stream->engine->streams->lock;
	struct filling filling = {stream, fill, end,
				  .whole = end == stream->map->chunks && !fill->settled_bytes,
				  .complete = true};
	stream->failure = 0;
	for (uint64_t reported_bytes = 0; !stream->detached;) {
		int done = filling_step(&filling, err);
		if (done)
			return MIN(done, 0);
		uint64_t placed_bytes = MAX(filling_placed_bytes(&filling), reported_bytes);
		lock_release(lock);
		bool proceed = !fill->proceed || fill->proceed(fill->arg, placed_bytes - reported_bytes);
		lock_take(lock);
		reported_bytes = placed_bytes;
		if (!proceed || stream->engine->stopping)
			return -ECANCELED;
	}
	return 0;
}

/* *ret is NULL if there is nothing to fetch. */
static int fill_stream(struct file *file, struct stream **ret, struct error *err)
{
	LOCKED(&file->lock);
	struct content content;
	int r = index_get_content(file->engine->index, file->content, &content);
	if (r < 0)
		return error_set(err, r == -ENOENT ? -ESTALE : r, "it is gone, or the index cannot be read");
	return copy_is_whole(&content.copy) ? 0 : stream_get(file, &content, ret, err);
}

int stream_fill(struct file *file, const struct fill *fill, struct error *err)
{
	pool_check_wait(file->engine->fetch_pool);
	struct stream *stream = NULL;
	TRY(fill_stream(file, &stream, err));
	if (!stream)
		return 0;

	struct chunk_map *map = stream->map;
	struct fill own = *fill;
	own.spreads |= fill->limit_bytes > 0;
	uint64_t end = fill->limit_bytes ? MIN(content_chunks(fill->limit_bytes), map->chunks) : map->chunks;
	uint64_t stamp = own.spreads ? engine_new_id(file->engine) : 0;
	lock_take(&file->engine->streams->lock);
	stream->fills++;
	map->kept_chunks = MAX(map->kept_chunks, end);
	if (stamp) {
		map->filled_stamp = stamp;
		map->filled_chunks = end;
	}
	file->write_fills += fill->need.for_write;
	int r = fill_run(stream, &own, end, err);
	file->write_fills -= fill->need.for_write;
	/* What has got room is still wanted. */
	while (r == -ENOSPC && own.spreads && stream->fetches && stream->fills == 1 && !file->handles)
		clock_wait(&stream->changed, &file->engine->streams->lock.mutex, REPORT_NS);
	if (!--stream->fills)
		map->kept_chunks = 0;
	lock_release(&file->engine->streams->lock);
	stream_put(stream);
	return r;
}
