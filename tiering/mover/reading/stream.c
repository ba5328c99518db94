/* A stream's life, and its readers. */
#include "base/log.h"
#include "mover/placement/move.h"
#include "mover/placement/warmth.h"
#include "mover/prefetch/stage.h"
#include "mover/reading/extent.h"

#include <fcntl.h>

struct streams *streams_new(void)
{
	struct streams *streams = g_new0(struct streams, 1);
	pthread_mutex_init(&streams->lock, NULL);
	return streams;
}

void streams_free(struct tiers *tiers)
{
	g_autoptr(GPtrArray) files = files_in_use(tiers, false);
	for (unsigned i = 0; i < files->len; i++)
		stream_abandon(files->pdata[i]);
	g_free(tiers->streams);
}

static bool stream_load_chunk(void *arg, uint64_t chunk)
{
	struct stream *stream = arg;
	if (chunk < content_chunks(stream->size_bytes)) {
		stream->held[chunk / 8] |= 1 << (chunk % 8);
		stream->held_chunks++;
	}
	return true;
}

/* The file's stream if it has one, with one more user. */
static struct stream *stream_find(struct file *file)
{
	LOCKED(&file->tiers->streams->lock);
	if (file->stream)
		file->stream->users++;
	return file->stream;
}

static bool stream_note_last(void *last, uint64_t chunk)
{
	*(uint64_t *)last = chunk;
	return true;
}

/* If a partial copy was cut short, storing a later chunk would leave zeros in place of those lost (I5). */
static bool stream_partial_is_short(struct tiers *tiers, const struct content *content)
{
	uint64_t last = 0;
	struct stat copy;
	int r = local_stat(tiers_local(tiers, content), content_copy_name(content), &copy);
	if (r < 0 || index_scan_chunks(tiers->index, content->id, stream_note_last, &last) < 0)
		return r == -ENOENT;
	return (uint64_t)copy.st_size < MIN((last + 1) * CHUNK_BYTES, content->size_bytes);
}

int stream_get(struct file *file, const struct content *content, struct stream **ret, struct error *err)
{
	if ((*ret = stream_find(file)))
		return 0;
	bool partial = content->copy.form == COPY_PARTIAL;
	if (partial && stream_partial_is_short(file->tiers, content)) {
		log_warning("the partial copy of %s is missing or short, and will be fetched again",
			    content->cold_key);
		TRY(move_forget(file, content->copy.serial, err));
		partial = false;
	}

	struct stream *stream = g_new(struct stream, 1);
	*stream = (struct stream){
		.tiers = file->tiers,
		.file = file_ref(file),
		.size_bytes = content->size_bytes,
		.generation = content->generation,
		.users = 1,
		.changed = PTHREAD_COND_INITIALIZER,
		.opened = file->handles,
		.extents = g_hash_table_new(NULL, NULL),
		.held = g_malloc0(content_chunks(content->size_bytes) / 8 + 1),
	};
	if (partial) {
		stream->tier = content->copy.tier;
		stream->serial = content->copy.serial;
		stream->spent_bytes = content->copy.disk_bytes;
		stream->indexed = true;
		if (index_scan_chunks(file->tiers->index, content->id, stream_load_chunk, stream) < 0) {
			stream->detached = true;
			stream_put(stream);
			return error_sys(err, -EIO, "cannot read the index");
		}
	}
	LOCKED(&file->tiers->streams->lock);
	*ret = file->stream = stream;
	return 0;
}

void stream_detach(struct stream *stream)
{
	if (stream->detached)
		return;
	stream->detached = true;
	stream->file->stream = NULL;
	pthread_cond_broadcast(&stream->changed);
}

/* Ends one use. True if the stream is now to be freed. */
static bool stream_leave(struct stream *stream)
{
	LOCKED(&stream->tiers->streams->lock);
	if (--stream->users || (stream->opened && !stream->detached))
		return false;
	stream_detach(stream);
	stream->tiers->streams->windows -= stream->has_window;
	g_autoptr(GList) chunks = g_hash_table_get_keys(stream->extents);
	for (GList *chunk = chunks; chunk; chunk = chunk->next) {
		struct extent *extent = stream_extent(stream, GPOINTER_TO_SIZE(chunk->data));
		if (extent)
			extent_drop(extent);
	}
	return true;
}

void stream_put(struct stream *stream)
{
	if (!stream_leave(stream))
		return;
	struct tiers *tiers = stream->tiers;
	place_release(tiers, stream->tier, stream->reserved_bytes);
	if (stream->serial && !stream->indexed)
		local_remove(tiers->tier[stream->tier].local,
			     (struct local_name){stream->file->content, stream->serial});
	file_unref(stream->file);
	g_hash_table_unref(stream->extents);
	g_free(stream->held);
	g_free(stream->failure_text);
	g_free(stream);
}

static void stream_put_scoped(struct stream *const *stream)
{
	if (*stream)
		stream_put(*stream);
}
#define AUTO_STREAM AUTO(stream_put_scoped)

void stream_note_failure(struct stream *stream, int code, const struct error *err)
{
	stream->failure = code;
	g_free(stream->failure_text);
	stream->failure_text = g_strdup(err->text);
}

bool stream_is_active(struct file *file)
{
	LOCKED(&file->tiers->streams->lock);
	return file->stream;
}

void stream_abandon(struct file *file)
{
	AUTO_STREAM struct stream *stream = stream_find(file);
	LOCKED(&file->tiers->streams->lock);
	if (stream)
		stream_detach(stream);
}

/* Parks on the extent that has or will have `chunk`. */
static int stream_await(struct stream *stream, uint64_t chunk, struct waiter *waiter)
{
	struct extent *extent = stream_extent(stream, chunk);
	if (extent->priority != PRIORITY_DEMAND)
		pool_hasten(stream->tiers->cold_pool, PRIORITY_DEMAND, extent);
	extent->priority = PRIORITY_DEMAND;
	stream->tiers->streams->last_demand_ns = clock_steady_ns();
	return waiter_park(waiter, WAIT_FETCH, &extent->tickets);
}

/* Whether `chunk` can be read now. If not, it is on its way. */
static bool stream_want(struct stream *stream, uint64_t chunk)
{
	struct extent *extent = stream_extent(stream, chunk);
	if (stream_holds(stream, chunk) || (extent && extent->ready))
		return true;
	if (!extent)
		extent_fetch(stream, chunk, 1, PRIORITY_DEMAND, true);
	return false;
}

int stream_open(struct file *file, const struct content *content, struct waiter *waiter, struct error *err)
{
	AUTO_STREAM struct stream *stream = NULL;
	TRY(stream_get(file, content, &stream, err));
	LOCKED(&file->tiers->streams->lock);
	stage_claim(stream);
	if (waiter && content->size_bytes <= CHUNK_BYTES && !(waiter->waited & WAIT_FETCH) &&
	    !stream_want(stream, 0))
		return stream_await(stream, 0, waiter);
	stream->opened = true;
	return 0;
}

static int stream_complete_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(tiers, job->id, &file));
	struct fill fill = {
		TIER_HOT, TIER_WARM, {.next_read_s = warmth_newcomer_s(file)}, .priority = job->priority};
	int r = stream_fill(file, &fill, err);
	return r == -ENOSPC ? 0 : r;
}

void stream_close(struct file *file)
{
	AUTO_STREAM struct stream *stream = stream_find(file);
	if (!stream)
		return;
	struct tiers *tiers = file->tiers;
	pthread_mutex_lock(&tiers->streams->lock);
	stream->opened = false;
	/* Only a whole copy can be passed through, which is worth fetching as much again. */
	bool complete =
		stream->admission == ADMISSION_GRANTED && stream->spent_bytes >= stream->size_bytes / 2 &&
		stream->spent_bytes + stream->reserved_bytes >= stream->size_bytes && stream->reserved_bytes;
	pthread_mutex_unlock(&tiers->streams->lock);
	if (complete)
		job_start(tiers, &(struct job){.run = stream_complete_job,
					       .id = file->ino,
					       .pool = tiers->move_pool,
					       .priority = PRIORITY_BACKGROUND});
}

static void stream_fetch_ahead(struct stream *stream, struct run *run)
{
	struct tiers *tiers = stream->tiers;
	uint64_t ahead_bytes = window_ahead_bytes(run);
	if (!ahead_bytes)
		return;
	tiers->streams->windows += !stream->has_window;
	stream->has_window = true;
	uint64_t share_bytes = budget_limit_bytes(tiers->budget) / 2 / tiers->streams->windows;
	ahead_bytes = MIN(ahead_bytes, (uint64_t)tiers->store->parallelism * EXTENT_CHUNKS_MAX * CHUNK_BYTES);
	ahead_bytes = MIN(ahead_bytes, MAX(share_bytes, CHUNK_BYTES));

	/* Many small requests open the window quickly; large ones keep it full cheaply. */
	uint64_t count = 1;
	while (count < EXTENT_CHUNKS_MAX && count * 8 * CHUNK_BYTES <= ahead_bytes)
		count *= 2;
	uint64_t end = content_chunks(MIN(run->next_bytes + ahead_bytes, stream->size_bytes));
	uint64_t chunk = MAX(run->fetched_to_bytes, run->next_bytes) / CHUNK_BYTES;
	for (; chunk < end; chunk++)
		if (!stream_holds(stream, chunk) && !stream_extent(stream, chunk) &&
		    !extent_fetch(stream, chunk, count, PRIORITY_PREFETCH, false))
			break;
	run->fetched_to_bytes = chunk * CHUNK_BYTES;
}

/* Takes `bytes` of a ready extent for a reader, who then puts it. */
static const char *stream_take(struct extent *extent, uint64_t offset_bytes, size_t bytes)
{
	GQueue *ready = &extent->stream->tiers->streams->ready;
	extent->users++;
	extent->read_bytes += bytes;
	extent->touched_ns = clock_steady_ns();
	g_queue_unlink(ready, &extent->link);
	g_queue_push_tail_link(ready, &extent->link);
	return extent->buffer->data + (offset_bytes - extent->first * CHUNK_BYTES);
}

/* Copies out part of one chunk. -EAGAIN if it has to be fetched after all. Lets go of the lock meanwhile. */
static int stream_copy_out(struct stream *stream, uint64_t offset_bytes, size_t bytes, char *out)
{
	pthread_mutex_t *lock = &stream->tiers->streams->lock;
	struct extent *extent = stream_extent(stream, offset_bytes / CHUNK_BYTES);
	if (extent && extent->ready) {
		const char *data = stream_take(extent, offset_bytes, bytes);
		pthread_mutex_unlock(lock);
		memcpy(out, data, bytes);
		pthread_mutex_lock(lock);
		extent_put(extent);
		return 0;
	}
	if (!stream_holds(stream, offset_bytes / CHUNK_BYTES))
		return -EAGAIN;

	struct local *local = stream->tiers->tier[stream->tier].local;
	struct local_name name = {stream->file->content, stream->serial};
	pthread_mutex_unlock(lock);
	AUTO_CLOSE int fd = local_open_copy(local, name, O_RDONLY);
	int r = fd < 0 ? fd : transfer_read(fd, out, bytes, offset_bytes);
	pthread_mutex_lock(lock);
	if (r < 0 && stream->serial == name.serial && !stream->detached) {
		log_warning("cannot read a partial copy in %s, so it will be fetched again: %s", local->path,
			    g_strerror(-r));
		keep_discard(stream);
	}
	return r < 0 ? -EAGAIN : 0;
}

int stream_read(struct file *file, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
		void (*deliver)(void *arg, const void *data, size_t bytes), void *arg, struct error *err)
{
	AUTO_STREAM struct stream *stream = stream_find(file);
	if (!stream)
		return -EAGAIN;
	if (offset_bytes >= stream->size_bytes || !bytes) {
		deliver(arg, "", 0);
		return 0;
	}
	bytes = MIN(bytes, stream->size_bytes - offset_bytes);
	uint64_t end_bytes = offset_bytes + bytes;
	pthread_mutex_t *lock = &file->tiers->streams->lock;
	LOCKED(lock);
	if (stream->detached)
		return -EAGAIN;

	uint64_t first = offset_bytes / CHUNK_BYTES, last = (end_bytes - 1) / CHUNK_BYTES,
		 missing = UINT64_MAX;
	for (uint64_t chunk = first; chunk <= last; chunk++)
		if (!stream_want(stream, chunk))
			missing = MIN(missing, chunk);
	if (!(waiter->waited & WAIT_FETCH))
		stream_fetch_ahead(stream, window_note(&stream->window, offset_bytes, bytes));
	if (missing != UINT64_MAX)
		return stream_await(stream, missing, waiter);

	struct extent *extent = stream_extent(stream, first);
	if (extent && extent->ready && last < extent->first + extent->count) {
		const char *data = stream_take(extent, offset_bytes, bytes);
		pthread_mutex_unlock(lock);
		deliver(arg, data, bytes);
		pthread_mutex_lock(lock);
		extent_put(extent);
		return 0;
	}

	g_autofree char *joined = g_malloc(bytes);
	for (uint64_t at = offset_bytes, next; at < end_bytes; at = next) {
		next = MIN(end_bytes, (at / CHUNK_BYTES + 1) * CHUNK_BYTES);
		TRY(stream_copy_out(stream, at, next - at, joined + (at - offset_bytes)));
	}
	pthread_mutex_unlock(lock);
	deliver(arg, joined, bytes);
	pthread_mutex_lock(lock);
	return 0;
}
