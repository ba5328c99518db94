#include "fill.h"

#include "base/clock.h"
#include "engine/files/stream_state.h"
#include "engine/files/throttle.h"
#include "engine/state/bandwidth.h"
#include "extent.h"
#include "index/contents.h"
#include "stream.h"

#define REPORT_NS (100 * NS_PER_MS)

/* Starts fetches for what is missing from *cursor on, as far as memory and the store allow. */
static void fill_issue(struct stream *stream, const struct fill *fill, uint64_t *cursor)
{
	uint64_t chunks = MAX(content_chunks(stream->size_bytes), 1);
	bool background = fill->urgency == URGENCY_BACKGROUND;
	unsigned fetches_max = stream->engine->store->parallelism;
	if (background && throttle_should_yield(stream->engine)) /* Or they would come in bursts. */
		fetches_max = MIN(fetches_max, (stream->engine->cores + 1) / 2);
	for (; *cursor < chunks && stream->fetches < fetches_max; ++*cursor) {
		if (stream_holds(stream, *cursor) || stream_extent(stream, *cursor))
			continue;
		uint64_t bytes =
			MIN(stream->size_bytes - *cursor * CHUNK_BYTES, EXTENT_CHUNKS_MAX * CHUNK_BYTES);
		if (background &&
		    !(throttle_may_fetch(stream->engine) && bandwidth_may_migrate(stream->engine, bytes)))
			return;
		if (extent_fetch(stream, *cursor, EXTENT_CHUNKS_MAX, fill->urgency, false))
			continue;
		if (stream->fetches)
			return;
		extent_fetch(stream, *cursor, 1, fill->urgency, true);
	}
	if (*cursor == chunks && !stream->fetches)
		*cursor = 0; /* An extent may have been dropped before it could be stored. */
}

static int fill_run(struct stream *stream, const struct fill *fill, struct error *err)
{
	struct streams *streams = stream->engine->streams;
	uint64_t cursor = 0, reported_bytes = 0;
	stream->failure = 0;
	while (!stream->detached) {
		if (stream->failure)
			return error_set(err, stream->failure, "%s", stream->failure_text);
		bool funded = stream->admission == ADMISSION_GRANTED &&
			      stream->spent_bytes + stream->reserved_bytes >= stream->size_bytes;
		if (!funded && stream->admission != ADMISSION_DECIDING) {
			stream->admission = ADMISSION_DECIDING;
			TRY(admit_whole(stream, fill, err));
			continue;
		}
		if (funded) {
			admit_ready_extents(stream);
			if (stream->detached)
				break;
			fill_issue(stream, fill, &cursor);
		}
		clock_wait(&stream->changed, &streams->lock.mutex, REPORT_NS);

		uint64_t held_bytes =
			MAX(MIN(stream->held_chunks * CHUNK_BYTES, stream->size_bytes), reported_bytes);
		lock_release(&streams->lock);
		bool proceed = !fill->proceed || fill->proceed(fill->arg, held_bytes - reported_bytes);
		lock_take(&streams->lock);
		reported_bytes = held_bytes;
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

	lock_take(&file->engine->streams->lock);
	stream->fills++;
	int r = fill_run(stream, fill, err);
	stream->fills--;
	lock_release(&file->engine->streams->lock);
	stream_put(stream);
	return r;
}
