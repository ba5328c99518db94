#include "stage.h"

#include "admit.h"
#include "engine/core/health.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/stream_state.h"
#include "engine/state/bandwidth.h"
#include "extent.h"
#include "index/contents.h"
#include "stream.h"

#include <fcntl.h>

/* The kernel cuts one piece of advice down to the disk's readahead, which is seldom less than this. */
#define ADVICE_BYTES (128 << 10)

/* Needs the file's lock, as a move would take the descriptor for a reader's. */
static void stage_copy(struct file *file, const struct content *content, uint64_t bytes)
{
	struct engine *engine = file->engine;
	struct local *local = content_local(engine, content);
	if (health_drive_is_failing(content_drive(engine, content), NULL))
		return;
	AUTO_CLOSE int fd = local_open_copy(local, content_copy_name(content), O_RDONLY);
	if (fd < 0)
		return; /* The open will find out why. */
	for (uint64_t offset_bytes = 0; offset_bytes < bytes; offset_bytes += ADVICE_BYTES)
		posix_fadvise(fd, (off_t)offset_bytes, ADVICE_BYTES, POSIX_FADV_WILLNEED);
	if (file->plain && !file->open && !file->handles && !file->backing_id && local->has_leases)
		file->backing_id = engine->hooks.attach(engine->hooks.arg, fd);
}

/* False if memory was too short to start on anything. */
static bool stage_stream(struct stream *stream, uint64_t bytes)
{
	LOCKED(&stream->engine->streams->lock);
	if (stream->admission == ADMISSION_OPEN && !stream->opened && !stream->fetches)
		stream->admission = ADMISSION_DEFERRED;
	stream->stagings++;
	uint64_t end = bytes < stream->size_bytes ? MAX(bytes / CHUNK_BYTES, 1) : content_chunks(bytes);
	for (uint64_t chunk = 0; chunk < end; chunk++)
		if (!stream_holds(stream, chunk) && !stream_extent(stream, chunk) &&
		    !extent_fetch(stream, chunk, MIN(end - chunk, EXTENT_CHUNKS_MAX), URGENCY_PREFETCH,
				  false))
			return chunk > 0;
	return true;
}

int stage_file(struct engine *engine, uint64_t ino, uint64_t bytes, void **ret_hold)
{
	*ret_hold = NULL;
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, ino, &file));
	LOCKED(&file->lock);
	struct content content;
	TRY(index_get_content(engine->index, file->content, &content));
	bytes = MIN(bytes, content.size_bytes);
	if (content.copy.form != COPY_NONE)
		stage_copy(file, &content, bytes);
	if (!bytes || (content.copy.form != COPY_NONE && content.copy.form != COPY_PARTIAL))
		return 0;

	/* The budget counts bytes as they arrive, and any buffer may be waiting for some. */
	if (!bandwidth_may_speculate(engine, bytes + budget_used_bytes(engine->budget)))
		return -EDQUOT;
	struct stream *stream;
	struct error err;
	TRY(stream_get(file, &content, &stream, &err));
	if (!stage_stream(stream, bytes)) {
		stage_release(stream);
		return -ENOBUFS;
	}
	*ret_hold = stream;
	return 0;
}

void stage_release(void *hold)
{
	struct stream *stream = hold;
	lock_take(&stream->engine->streams->lock);
	stream->stagings--;
	lock_release(&stream->engine->streams->lock);
	stream_put(stream);
}

static void stage_keep_run(void *arg)
{
	struct stream *stream = arg;
	lock_take(&stream->engine->streams->lock);
	if (!stream->engine->stopping)
		admit_ready_extents(stream);
	lock_release(&stream->engine->streams->lock);
	stream_put(stream);
}

void admit_staged(struct stream *stream)
{
	if (stream->admission != ADMISSION_DEFERRED)
		return;
	stream->admission = ADMISSION_OPEN;
	stream->users++;
	pool_submit(stream->engine->move_pool, URGENCY_PREFETCH, stage_keep_run, stream);
}
