#include "stream.h"

#include "admit.h"
#include "engine/core/result.h"
#include "engine/core/waiter.h"
#include "engine/core/work.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/partial.h"
#include "engine/files/stream_state.h"
#include "engine/files/usage.h"
#include "engine/namespace/learn.h"
#include "extent.h"
#include "fill.h"
#include "index/namespace.h"
#include "policy/readahead.h"
#include "sampling.h"

int stream_get(struct file *file, const struct content *content, struct stream **ret, struct error *err)
{
	if ((*ret = stream_find(file)))
		return 0;
	struct chunk_map *map;
	TRY(chunk_map_get(file, content, &map, err));
	struct stream *stream = g_new(struct stream, 1);
	*stream = (struct stream){
		.engine = file->engine,
		.file = file_ref(file),
		.map = map,
		.size_bytes = content->size_bytes,
		.generation = content->generation,
		.users = 1,
		.changed = PTHREAD_COND_INITIALIZER,
		.opened = file->handles,
		.extents = g_hash_table_new(NULL, NULL),
		.pieces = g_hash_table_new(NULL, NULL),
		.contenders = g_hash_table_new(NULL, NULL),
	};
	LOCKED(&file->engine->streams->lock);
	*ret = file->stream = stream;
	return 0;
}

static int stream_await(struct extent *extent, struct waiter *waiter)
{
	struct engine *engine = extent->stream->engine;
	if (extent->urgency != URGENCY_DEMAND)
		pool_hasten(engine->fetch_pool, URGENCY_DEMAND, extent);
	extent->urgency = URGENCY_DEMAND;
	engine->streams->last_demand_ns = extent->stream->missed_ns = clock_steady_ns();
	return waiter_park(waiter, WAIT_FETCH, &extent->tickets);
}

int stream_open(struct file *file, const struct content *content, struct waiter *waiter, struct error *err)
{
	AUTO_STREAM struct stream *stream = NULL;
	TRY(stream_get(file, content, &stream, err));
	struct inode inode;
	bool fetches_start = waiter && (content->size_bytes <= CHUNK_BYTES ||
					(index_get_inode(file->engine->index, file->ino, &inode) == 0 &&
					 learn_comes_with_start(file->engine, &inode, content)));
	LOCKED(&file->engine->streams->lock);
	admit_staged(stream);
	if (fetches_start && !(waiter->waited & WAIT_FETCH)) {
		struct extent *extent = stream_extent(stream, 0);
		if (!extent)
			extent = extent_fetch(stream, 0, 1, URGENCY_DEMAND, true);
		if (!extent->ready)
			return stream_await(extent, waiter);
	}
	stream->opened = true;
	if (stream->map->chunks > 1)
		file->engine->streams->last_open_ns = clock_steady_ns();
	return 0;
}

static int stream_complete_work(struct engine *engine, const struct work *work, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, work->id, &file));
	struct fill fill = {
		TIER_HOT, TIER_WARM, {.next_read_s = heat_table_newcomer_s(file)}, .urgency = work->urgency};
	int r = stream_fill(file, &fill, err);
	return r == -ENOSPC ? 0 : r;
}

void stream_close(struct file *file)
{
	AUTO_STREAM struct stream *stream = stream_find(file);
	if (!stream)
		return;
	struct engine *engine = file->engine;
	lock_take(&engine->streams->lock);
	stream->opened = false;
	/* Only a whole copy can be passed through, which is worth fetching as much again. A sampled file
	 * whose hottest chunks have moved up is left as it is. */
	const struct chunk_map *map = stream->map;
	bool complete = admit_is_funded(stream) && stream->reserved_bytes &&
			map->held_chunks * CHUNK_BYTES + stream->spending_bytes >= stream->size_bytes / 2 &&
			(!map->sampled || map->parts[stream->drive->number].chunks == map->held_chunks);
	lock_release(&engine->streams->lock);
	partial_seal(stream->map, false);
	if (complete)
		work_start(engine, &(struct work){.run = stream_complete_work,
						  .id = file->ino,
						  .pool = engine->move_pool,
						  .urgency = URGENCY_BACKGROUND});
}

static void stream_fetch_ahead(struct stream *stream, struct run *run)
{
	struct engine *engine = stream->engine;
	uint64_t ahead_bytes = readahead_bytes(run);
	if (!ahead_bytes)
		return;
	engine->streams->readaheads += !stream->reads_ahead;
	stream->reads_ahead = true;
	uint64_t share_bytes = budget_limit_bytes(engine->budget) / 2 / engine->streams->readaheads;
	ahead_bytes =
		MIN(ahead_bytes, (uint64_t)engine->store->parallelism * EXTENT_CHUNKS_MAX * CHUNK_BYTES);
	ahead_bytes = MIN(ahead_bytes, MAX(share_bytes, CHUNK_BYTES));

	/* Many small requests open the window quickly; large ones keep it full cheaply. */
	uint64_t count = 1;
	while (count < EXTENT_CHUNKS_MAX && count * 8 * CHUNK_BYTES <= ahead_bytes)
		count *= 2;
	uint64_t end = content_chunks(MIN(run->next_bytes + ahead_bytes, stream->size_bytes));
	uint64_t chunk = MAX(run->fetched_to_bytes, run->next_bytes) / CHUNK_BYTES;
	for (; chunk < end; chunk++)
		if (stream_lacks(stream, chunk) &&
		    !extent_fetch(stream, chunk, count, URGENCY_PREFETCH, false))
			break;
	run->fetched_to_bytes = chunk * CHUNK_BYTES;
}

/* Gives `bytes` of a ready extent to `deliver`, without the lock meanwhile. */
static void stream_deliver(struct extent *extent, uint64_t offset_bytes, size_t bytes, deliver_fn *deliver,
			   void *arg)
{
	struct streams *streams = extent->stream->engine->streams;
	extent->users++;
	extent->read_bytes += bytes;
	extent->touched_ns = clock_steady_ns();
	g_queue_unlink(&streams->ready, &extent->link);
	g_queue_push_tail_link(&streams->ready, &extent->link);
	lock_release(&streams->lock);
	usage_note_read(extent->stream->file, TIER_COLD, offset_bytes, bytes);
	deliver(arg, extent->buffer->data + (offset_bytes - extent->offset_bytes), bytes);
	lock_take(&streams->lock);
	extent_put(extent);
}

static void stream_deliver_copy(void *out, const void *data, size_t bytes)
{
	memcpy(out, data, bytes);
}

struct read {
	struct stream *stream;
	uint64_t offset_bytes, end_bytes;
	struct waiter *waiter;
	bool sequential;
};

/* The end of what the read wants of the chunk that holds `at`. */
static uint64_t read_next(const struct read *read, uint64_t at)
{
	return MIN(read->end_bytes, (at / CHUNK_BYTES + 1) * CHUNK_BYTES);
}

/* Starts to fetch bytes of one chunk. The whole chunk comes if it will be kept or read. May let go of the
 * lock. */
static void read_miss(const struct read *read, uint64_t at, size_t bytes)
{
	struct stream *stream = read->stream;
	uint64_t chunk = at / CHUNK_BYTES;
	bool wanted = read->sequential || stream->map->chunks == 1, held = stream_holds(stream, chunk);
	struct drive *room = NULL;
	if (!wanted)
		admit_ask(stream);
	bool reserved = !held && stream->admission == ADMISSION_GRANTED && stream->reserved_bytes;
	if (!wanted && !held && !reserved &&
	    (stream->admission == ADMISSION_REFUSED || stream->admission == ADMISSION_GRANTED))
		room = admit_try_chunk(stream, chunk);

	struct extent *extent = stream_extent(stream, chunk);
	bool missing = !stream_can_read(stream, chunk) && !stream_covering(stream, at, bytes);
	if (missing && (wanted || reserved || room)) {
		/* A fill would soon fetch the neighbours too, in more requests. */
		uint64_t first = chunk, count = reserved && stream->fills ? EXTENT_CHUNKS_MAX : 1;
		while (first % count && !stream_holds(stream, first - 1) && !stream_extent(stream, first - 1))
			first--;
		extent = extent_fetch(stream, first, count - first % count, URGENCY_DEMAND, true);
		extent->awaited = wanted;
		if (!wanted)
			sampling_note_kept_miss(stream);
	} else if (missing) {
		extent_fetch_piece(stream, at, bytes, URGENCY_DEMAND, true);
	}
	admit_give_room(stream, extent && !extent->ready ? extent : NULL, chunk, room);
}

/* Starts what fetches it needs, and returns the first that it has to wait for, or NULL. */
static struct extent *read_want(const struct read *read)
{
	struct stream *stream = read->stream;
	for (uint64_t at = read->offset_bytes; at < read->end_bytes; at = read_next(read, at))
		if (!stream_can_read(stream, at / CHUNK_BYTES) &&
		    !stream_covering(stream, at, read_next(read, at) - at))
			read_miss(read, at, read_next(read, at) - at);
	for (uint64_t at = read->offset_bytes; at < read->end_bytes; at = read_next(read, at)) {
		struct extent *extent = stream_covering(stream, at, read_next(read, at) - at);
		if (extent && !extent->ready && !stream_can_read(stream, at / CHUNK_BYTES))
			return extent;
	}
	return NULL;
}

/* The extent in memory that is to answer from `at`, or NULL. What a window has left there does not stand in
 * for flash. */
static struct extent *read_extent(const struct read *read, uint64_t at)
{
	struct extent *extent = stream_covering(read->stream, at, read_next(read, at) - at);
	if (!extent || !extent->ready)
		return NULL;
	bool its_own = read->sequential || read->waiter->waited & WAIT_FETCH;
	return its_own || !stream_can_read(read->stream, at / CHUNK_BYTES) ? extent : NULL;
}

/* Copies out bytes of one chunk. OUTDATED if they have to be fetched after all. Lets go of the lock
 * meanwhile. */
static int read_copy_out(const struct read *read, uint64_t at, char *out, struct error *err)
{
	struct stream *stream = read->stream;
	size_t bytes = read_next(read, at) - at;
	struct extent *extent = read_extent(read, at);
	if (extent) {
		stream_deliver(extent, at, bytes, stream_deliver_copy, out);
		return 0;
	}
	if (!stream_can_read(stream, at / CHUNK_BYTES))
		return OUTDATED;
	enum tier tier = read->waiter->waited & WAIT_FETCH
				 ? TIER_COLD
				 : chunk_map_drive(stream->map, at / CHUNK_BYTES)->tier;
	TRY(partial_read(stream->map, at, bytes, out, err));
	if (tier != TIER_COLD && chunk_map_take_promoted(stream->map, at / CHUNK_BYTES))
		usage_note_chunk_reuse(stream->file,
				       content_chunk_bytes(stream->size_bytes, at / CHUNK_BYTES, 1));
	lock_release(&stream->engine->streams->lock);
	usage_note_read(stream->file, tier, at, bytes);
	lock_take(&stream->engine->streams->lock);
	return 0;
}

static int read_join(const struct read *read, deliver_fn *deliver, void *arg, struct error *err)
{
	struct engine *engine = read->stream->engine;
	size_t bytes = read->end_bytes - read->offset_bytes;
	AUTO_BUFFER struct buffer *joined = budget_take(engine->budget, bytes, BUDGET_DEMAND);
	for (uint64_t at = read->offset_bytes; at < read->end_bytes; at = read_next(read, at))
		TRY(read_copy_out(read, at, joined->data + (at - read->offset_bytes), err));
	lock_release(&engine->streams->lock);
	deliver(arg, joined->data, bytes);
	lock_take(&engine->streams->lock);
	return 0;
}

static int read_answer(const struct read *read, deliver_fn *deliver, void *arg, struct error *err)
{
	uint64_t at = read->offset_bytes;
	struct extent *extent = read_extent(read, at);
	if (!extent || read->end_bytes > extent->offset_bytes + extent->bytes)
		return read_join(read, deliver, arg, err);
	stream_deliver(extent, at, read->end_bytes - at, deliver, arg);
	return 0;
}

int stream_read(struct file *file, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
		deliver_fn *deliver, void *arg, struct error *err)
{
	AUTO_STREAM struct stream *stream = stream_find(file);
	if (!stream)
		return OUTDATED;
	if (offset_bytes >= stream->size_bytes || !bytes) {
		deliver(arg, "", 0);
		return 0;
	}
	bytes = MIN(bytes, stream->size_bytes - offset_bytes);
	struct read read = {stream, offset_bytes, offset_bytes + bytes, waiter};
	LOCKED(&file->engine->streams->lock);
	struct run *run = NULL;
	if (!(waiter->waited & WAIT_FETCH) && !stream->detached) {
		run = readahead_note(&stream->readahead, offset_bytes, bytes);
		read.sequential = readahead_is_sequential(run);
		sampling_note_read(stream, run, offset_bytes, bytes);
	}
	int r = OUTDATED;
	while (r == OUTDATED && !stream->detached) {
		struct extent *missing = read_want(&read);
		r = missing ? stream_await(missing, waiter) : 0;
		if (run && read.sequential)
			stream_fetch_ahead(stream, g_steal_pointer(&run));
		if (!missing)
			r = read_answer(&read, deliver, arg, err);
	}
	return r;
}
