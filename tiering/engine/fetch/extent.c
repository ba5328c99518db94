#include "extent.h"

#include "admit.h"
#include "base/clock.h"
#include "engine/core/result.h"
#include "engine/core/waiter.h"
#include "engine/files/throttle.h"
#include "source.h"

/* An extent that nobody has read for this long gives its memory to one that somebody wants. */
#define UNREAD_NS (3 * NS_PER_S)

static bool extent_has_room(const struct extent *extent)
{
	for (unsigned n = 0; n < EXTENT_CHUNKS_MAX; n++)
		if (extent->rooms[n])
			return true;
	return false;
}

static bool extent_is_wanted(const struct extent *extent)
{
	const struct stream *stream = extent->stream;
	if (stream->detached || (extent->staged && extent->users == 1 && !extent->tickets))
		return false;
	return extent->tickets || stream->opened || stream->fills || stream->stagings || stream->speculates ||
	       extent_has_room(extent);
}

static bool extent_is_stored(const struct extent *extent)
{
	for (uint64_t n = 0; n < extent->count; n++)
		if (!stream_can_read(extent->stream, extent->first + n))
			return false;
	return true;
}

static bool extent_is_spent(const struct extent *extent)
{
	const struct stream *stream = extent->stream;
	bool read = extent->read_bytes >= extent->bytes;
	if (extent->users > 1 || !extent->ready)
		return false;
	if (extent->piece)
		return read || extent->staged;
	if (extent_is_stored(extent) && (!extent->awaited || !stream->opened || stream->fills))
		return true;
	bool to_store = !extent_is_stored(extent) && stream->admission != ADMISSION_REFUSED &&
			(stream->admission != ADMISSION_GRANTED || stream->reserved_bytes);
	return !to_store && read && stream->size_bytes > CHUNK_BYTES;
}

void extent_put(struct extent *extent)
{
	if (extent_is_spent(extent))
		extent_unlist(extent);
	extent->users--;
	extent_free_if_unused(extent);
}

/* Makes way for `bytes` more. */
static void extents_trim(struct engine *engine, size_t bytes)
{
	uint64_t limit_bytes = budget_limit_bytes(engine->budget);
	int64_t now_ns = clock_steady_ns();
	for (GList *link = engine->streams->ready.head, *next; link; link = next) {
		next = link->next;
		struct extent *extent = link->data;
		uint64_t wanted_bytes = budget_used_bytes(engine->budget) + bytes;
		if (wanted_bytes <= limit_bytes / 4 * 3)
			return;
		bool spare = now_ns - extent->touched_ns > UNREAD_NS || extent_is_stored(extent);
		if (!spare && wanted_bytes <= limit_bytes)
			return;
		if (!extent->users)
			extent_drop(extent);
	}
}

static void extent_wake(struct extent *extent, int result, const struct error *err)
{
	struct lock *lock = &extent->stream->engine->streams->lock;
	struct ticket *tickets = g_steal_pointer(&extent->tickets);
	lock_release(lock);
	tickets_wake(tickets, result, err);
	lock_take(lock);
}

static void extent_run(void *arg)
{
	struct extent *extent = arg;
	struct stream *stream = extent->stream;
	struct engine *engine = stream->engine;
	struct streams *streams = engine->streams;
	struct error err = {""};
	int64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	lock_take(&streams->lock);
	int r = engine->stopping ? -ECANCELED : 0;
	if (!r && !extent_is_wanted(extent))
		r = OUTDATED;
	int64_t asked_ns = extent->touched_ns, began_ns = clock_steady_ns();
	if (!r && !extent->buffer) {
		extents_trim(engine, extent->bytes);
		extent->buffer = budget_take(engine->budget, extent->bytes, BUDGET_DEMAND);
	}
	if (!r) {
		lock_release(&streams->lock);
		r = source_read(engine,
				&(struct source_range){stream->file->content, stream->generation,
						       extent->offset_bytes, extent->buffer->data,
						       extent->bytes, asked_ns},
				&err);
		lock_take(&streams->lock);
	}

	if (r < 0) {
		extent_unlist(extent);
		if (r != OUTDATED)
			stream_note_failure(stream, r, &err);
		extent_wake(extent, r == OUTDATED ? 0 : r, &err);
	} else {
		extent->ready = true;
		extent->touched_ns = clock_steady_ns();
		g_queue_push_tail_link(&streams->ready, &extent->link);
		/* A small file is stored first, so that its opener gets the copy passed through. */
		if (stream->size_bytes > CHUNK_BYTES)
			extent_wake(extent, 0, &err);
		if (!extent->piece)
			admit_extent(extent);
		extent_wake(extent, 0, &err);
	}
	if (extent->urgency == URGENCY_BACKGROUND)
		throttle_charge(engine, clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
	bool rests = extent->urgency == URGENCY_BACKGROUND && !engine->store->remote &&
		     clock_steady_ns() - streams->last_demand_ns < NS_PER_S;
	extent_put(extent);
	stream->fetches--;
	pthread_cond_broadcast(&stream->changed);
	lock_release(&streams->lock);
	stream_put(stream);
	if (rests) /* A reader wants the cold disk too. */
		throttle_rest(engine, clock_steady_ns() - began_ns);
}

static struct extent *extent_start(struct stream *stream, uint64_t offset_bytes, size_t bytes, bool piece,
				   enum urgency urgency, bool needed)
{
	struct engine *engine = stream->engine;
	struct buffer *buffer = NULL;
	if (!needed) {
		extents_trim(engine, bytes);
		if (!(buffer = budget_take(engine->budget, bytes, BUDGET_SPARE)))
			return NULL;
	}
	uint64_t first = offset_bytes / CHUNK_BYTES;
	struct extent *extent = g_new(struct extent, 1);
	*extent = (struct extent){
		.stream = stream,
		.offset_bytes = offset_bytes,
		.bytes = bytes,
		.first = first,
		.count = MAX(content_chunks(offset_bytes + bytes) - first, 1),
		.urgency = urgency,
		.buffer = buffer,
		.piece = piece,
		.awaited = true,
		.users = 1,
		.touched_ns = clock_steady_ns(),
		.link.data = extent,
	};
	extent_list(extent);
	stream->users++;
	stream->fetches++;
	pool_submit(engine->fetch_pool, urgency, extent_run, extent);
	return extent;
}

struct extent *extent_fetch(struct stream *stream, uint64_t first, uint64_t count, enum urgency urgency,
			    bool needed)
{
	uint64_t end = first + 1, limit = MIN(first + count, stream->map->chunks);
	while (end < limit && stream_lacks(stream, end))
		end++;
	return extent_start(stream, first * CHUNK_BYTES,
			    content_chunk_bytes(stream->size_bytes, first, end - first), false, urgency,
			    needed);
}

struct extent *extent_fetch_piece(struct stream *stream, uint64_t offset_bytes, size_t bytes,
				  enum urgency urgency, bool needed)
{
	if (stream->engine->shared) { /* It deals in chunks, which it keeps for the other nodes. */
		uint64_t first = offset_bytes / CHUNK_BYTES;
		bytes = content_chunk_bytes(
			stream->size_bytes, first,
			MIN(content_chunks(offset_bytes + bytes) - first, EXTENT_CHUNKS_MAX));
		offset_bytes = first * CHUNK_BYTES;
	}
	return extent_start(stream, offset_bytes, bytes, true, urgency, needed);
}
