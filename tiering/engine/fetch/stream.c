#include "stream.h"

#include "admit.h"
#include "base/log.h"
#include "engine/core/result.h"
#include "engine/core/waiter.h"
#include "engine/core/work.h"
#include "engine/files/copy.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/readahead.h"
#include "engine/files/stream_state.h"
#include "extent.h"
#include "fill.h"
#include "index/contents.h"
#include "stage.h"

#include <fcntl.h>

static bool stream_load_chunk(void *arg, uint64_t chunk)
{
	struct stream *stream = arg;
	if (chunk < content_chunks(stream->size_bytes)) {
		stream->held[chunk / 8] |= 1 << (chunk % 8);
		stream->held_chunks++;
	}
	return true;
}

static bool stream_note_last(void *last, uint64_t chunk)
{
	*(uint64_t *)last = chunk;
	return true;
}

/* If a partial copy was cut short, storing a later chunk would leave zeros in place of those lost (I5). */
static bool stream_partial_is_short(struct engine *engine, const struct content *content)
{
	uint64_t last = 0;
	struct stat copy;
	int r = local_stat(content_local(engine, content), content_copy_name(content), &copy);
	if (r < 0 || index_scan_chunks(engine->index, content->id, stream_note_last, &last) < 0)
		return r == -ENOENT;
	return (uint64_t)copy.st_size < MIN((last + 1) * CHUNK_BYTES, content->size_bytes);
}

int stream_get(struct file *file, const struct content *content, struct stream **ret, struct error *err)
{
	if ((*ret = stream_find(file)))
		return 0;
	bool partial = content->copy.form == COPY_PARTIAL;
	if (partial && stream_partial_is_short(file->engine, content)) {
		log_warning("the partial copy of %s is missing or short, and will be fetched again",
			    content->cold_key);
		TRY(copy_forget(file, content->copy.serial, err));
		partial = false;
	}

	struct stream *stream = g_new(struct stream, 1);
	*stream = (struct stream){
		.engine = file->engine,
		.file = file_ref(file),
		.size_bytes = content->size_bytes,
		.generation = content->generation,
		.drive = content_drive(file->engine, content),
		.users = 1,
		.changed = PTHREAD_COND_INITIALIZER,
		.opened = file->handles,
		.extents = g_hash_table_new(NULL, NULL),
		.held = g_malloc0(content_chunks(content->size_bytes) / 8 + 1),
	};
	if (partial) {
		stream->serial = content->copy.serial;
		stream->spent_bytes = content->copy.disk_bytes;
		stream->indexed = true;
		if (index_scan_chunks(file->engine->index, content->id, stream_load_chunk, stream) < 0) {
			stream->detached = true;
			stream_put(stream);
			return error_sys(err, -EIO, "cannot read the index");
		}
	}
	LOCKED(&file->engine->streams->lock);
	*ret = file->stream = stream;
	return 0;
}

/* Parks on the extent that has or will have `chunk`. */
static int stream_await(struct stream *stream, uint64_t chunk, struct waiter *waiter)
{
	struct extent *extent = stream_extent(stream, chunk);
	if (extent->urgency != URGENCY_DEMAND)
		pool_hasten(stream->engine->fetch_pool, URGENCY_DEMAND, extent);
	extent->urgency = URGENCY_DEMAND;
	stream->engine->streams->last_demand_ns = clock_steady_ns();
	return waiter_park(waiter, WAIT_FETCH, &extent->tickets);
}

/* Whether `chunk` can be read now. If not, it is on its way. */
static bool stream_want(struct stream *stream, uint64_t chunk)
{
	struct extent *extent = stream_extent(stream, chunk);
	if (stream_holds(stream, chunk) || (extent && extent->ready))
		return true;
	if (!extent)
		extent_fetch(stream, chunk, 1, URGENCY_DEMAND, true);
	return false;
}

int stream_open(struct file *file, const struct content *content, struct waiter *waiter, struct error *err)
{
	AUTO_STREAM struct stream *stream = NULL;
	TRY(stream_get(file, content, &stream, err));
	LOCKED(&file->engine->streams->lock);
	admit_staged(stream);
	if (waiter && content->size_bytes <= CHUNK_BYTES && !(waiter->waited & WAIT_FETCH) &&
	    !stream_want(stream, 0))
		return stream_await(stream, 0, waiter);
	stream->opened = true;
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
	/* Only a whole copy can be passed through, which is worth fetching as much again. */
	bool complete =
		stream->admission == ADMISSION_GRANTED && stream->spent_bytes >= stream->size_bytes / 2 &&
		stream->spent_bytes + stream->reserved_bytes >= stream->size_bytes && stream->reserved_bytes;
	lock_release(&engine->streams->lock);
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
		if (!stream_holds(stream, chunk) && !stream_extent(stream, chunk) &&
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
	deliver(arg, extent->buffer->data + (offset_bytes - extent->first * CHUNK_BYTES), bytes);
	lock_take(&streams->lock);
	extent_put(extent);
}

static void stream_deliver_copy(void *out, const void *data, size_t bytes)
{
	memcpy(out, data, bytes);
}

/* Copies out part of one chunk. OUTDATED if it has to be fetched after all. Lets go of the lock meanwhile. */
static int stream_copy_out(struct stream *stream, uint64_t offset_bytes, size_t bytes, char *out)
{
	struct lock *lock = &stream->engine->streams->lock;
	struct extent *extent = stream_extent(stream, offset_bytes / CHUNK_BYTES);
	if (extent && extent->ready) {
		stream_deliver(extent, offset_bytes, bytes, stream_deliver_copy, out);
		return 0;
	}
	if (!stream_holds(stream, offset_bytes / CHUNK_BYTES))
		return OUTDATED;

	struct local *local = stream->drive->local;
	struct local_name name = {stream->file->content, stream->serial};
	lock_release(lock);
	AUTO_CLOSE int fd = local_open_copy(local, name, O_RDONLY);
	int r = fd < 0 ? fd : transfer_read(fd, out, bytes, offset_bytes);
	lock_take(lock);
	if (r < 0 && stream->serial == name.serial && !stream->detached) {
		log_warning("cannot read a partial copy in %s, so it will be fetched again: %s", local->path,
			    g_strerror(-r));
		admit_discard(stream);
	}
	return r < 0 ? OUTDATED : 0;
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
	uint64_t end_bytes = offset_bytes + bytes;
	struct lock *lock = &file->engine->streams->lock;
	LOCKED(lock);
	if (stream->detached)
		return OUTDATED;

	uint64_t first = offset_bytes / CHUNK_BYTES, last = (end_bytes - 1) / CHUNK_BYTES,
		 missing = UINT64_MAX;
	for (uint64_t chunk = first; chunk <= last; chunk++)
		if (!stream_want(stream, chunk))
			missing = MIN(missing, chunk);
	if (!(waiter->waited & WAIT_FETCH))
		stream_fetch_ahead(stream, readahead_note(&stream->readahead, offset_bytes, bytes));
	if (missing != UINT64_MAX)
		return stream_await(stream, missing, waiter);

	struct extent *extent = stream_extent(stream, first);
	if (extent && extent->ready && last < extent->first + extent->count) {
		stream_deliver(extent, offset_bytes, bytes, deliver, arg);
		return 0;
	}

	g_autofree char *joined = g_malloc(bytes);
	for (uint64_t at = offset_bytes, next; at < end_bytes; at = next) {
		next = MIN(end_bytes, (at / CHUNK_BYTES + 1) * CHUNK_BYTES);
		TRY(stream_copy_out(stream, at, next - at, joined + (at - offset_bytes)));
	}
	lock_release(lock);
	deliver(arg, joined, bytes);
	lock_take(lock);
	return 0;
}
