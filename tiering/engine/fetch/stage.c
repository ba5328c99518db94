#include "stage.h"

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

struct hold {
	struct stream *stream;
	struct extent *extent; /* Of a range. */
};

static void stage_advise(int fd, uint64_t offset_bytes, uint64_t end_bytes)
{
	for (uint64_t at = offset_bytes; at < end_bytes; at += ADVICE_BYTES)
		posix_fadvise(fd, (off_t)at, (off_t)MIN(ADVICE_BYTES, end_bytes - at), POSIX_FADV_WILLNEED);
}

/* Needs the file's lock, as a move would take the descriptor for a reader's. */
static void stage_copy(struct file *file, const struct content *content, uint64_t offset_bytes,
		       uint64_t end_bytes)
{
	struct engine *engine = file->engine;
	struct local *local = content_local(engine, content);
	if (health_drive_is_failing(content_drive(engine, content), NULL))
		return;
	AUTO_CLOSE int fd = local_open_copy(local, content_copy_name(content), O_RDONLY);
	if (fd < 0)
		return; /* The open will find out why. */
	stage_advise(fd, offset_bytes, end_bytes);
	if (file->plain && !file->open && !file->handles && !file->backing_id && local->has_leases)
		file->backing_id = engine->hooks.attach(engine->hooks.arg, fd);
}

/* The same for the chunks of a partial copy. Needs the file's lock, which keeps them in place. */
static void stage_parts(const struct stream *stream, uint64_t offset_bytes, uint64_t end_bytes)
{
	for (uint64_t at = offset_bytes, next; at < end_bytes; at = next) {
		next = MIN(end_bytes, (at / CHUNK_BYTES + 1) * CHUNK_BYTES);
		lock_take(&stream->engine->streams->lock);
		struct drive *drive = chunk_map_drive(stream->map, at / CHUNK_BYTES);
		lock_release(&stream->engine->streams->lock);
		if (!drive || health_drive_is_failing(drive, NULL))
			continue;
		AUTO_CLOSE int fd = local_open_copy(drive->local, file_copy_name(stream->file), O_RDONLY);
		if (fd >= 0)
			stage_advise(fd, at, next);
	}
}

/* These two need the streams' lock. False if memory was too short to start on anything. */

static bool stage_start(struct stream *stream, uint64_t bytes)
{
	uint64_t end = bytes < stream->size_bytes ? MAX(bytes / CHUNK_BYTES, 1) : content_chunks(bytes);
	for (uint64_t chunk = 0; chunk < end; chunk++)
		if (!stream_holds(stream, chunk) && !stream_extent(stream, chunk) &&
		    !extent_fetch(stream, chunk, MIN(end - chunk, EXTENT_CHUNKS_MAX), URGENCY_PREFETCH,
				  false))
			return chunk > 0;
	return true;
}

static bool stage_piece(struct hold *hold, uint64_t offset_bytes, uint64_t end_bytes)
{
	struct stream *stream = hold->stream;
	while (offset_bytes < end_bytes && stream_can_read(stream, offset_bytes / CHUNK_BYTES))
		offset_bytes = (offset_bytes / CHUNK_BYTES + 1) * CHUNK_BYTES;
	while (offset_bytes < end_bytes && stream_can_read(stream, (end_bytes - 1) / CHUNK_BYTES))
		end_bytes = (end_bytes - 1) / CHUNK_BYTES * CHUNK_BYTES;
	if (offset_bytes >= end_bytes)
		return true;
	struct extent *extent = stream_covering(stream, offset_bytes, end_bytes - offset_bytes);
	if (!extent || extent->offset_bytes + extent->bytes < end_bytes)
		extent = extent_fetch_piece(stream, offset_bytes, end_bytes - offset_bytes, URGENCY_PREFETCH,
					    false);
	if (!extent)
		return false;
	extent->staged = extent->piece;
	extent->users++;
	hold->extent = extent;
	return true;
}

static int stage(struct engine *engine, uint64_t ino, bool is_range, uint64_t offset_bytes, uint64_t bytes,
		 void **ret_hold)
{
	*ret_hold = NULL;
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, ino, &file));
	LOCKED(&file->lock);
	struct content content;
	TRY(index_get_content(engine->index, file->content, &content));
	bytes = MIN(bytes, content.size_bytes - MIN(offset_bytes, content.size_bytes));
	/* The ranges of a compressed copy lie elsewhere in it. */
	if (copy_is_whole(&content.copy) && !(is_range && file->compressed))
		stage_copy(file, &content, offset_bytes, offset_bytes + bytes);
	if (!bytes || copy_is_whole(&content.copy))
		return 0;

	/* The budget counts bytes as they arrive, and any buffer may be waiting for some. */
	bool may_fetch = bandwidth_may_speculate(engine, bytes + budget_used_bytes(engine->budget));
	if (!may_fetch && content.copy.form == COPY_NONE)
		return -EDQUOT;
	struct stream *stream;
	struct error err;
	TRY(stream_get(file, &content, &stream, &err));
	stage_parts(stream, offset_bytes, offset_bytes + bytes);
	struct hold *hold = g_memdup2(&(struct hold){stream}, sizeof(*hold));
	lock_take(&engine->streams->lock);
	if (stream->admission == ADMISSION_OPEN && !stream->opened && !stream->fetches)
		stream->admission = ADMISSION_DEFERRED;
	stream->stagings++;
	bool started = may_fetch && (is_range && content.size_bytes > CHUNK_BYTES
					     ? stage_piece(hold, offset_bytes, offset_bytes + bytes)
					     : stage_start(stream, offset_bytes + bytes));
	lock_release(&engine->streams->lock);
	if (!started) {
		stage_release(hold);
		return may_fetch ? -ENOBUFS : -EDQUOT;
	}
	*ret_hold = hold;
	return 0;
}

int stage_file(struct engine *engine, uint64_t ino, uint64_t bytes, void **ret_hold)
{
	return stage(engine, ino, false, 0, bytes, ret_hold);
}

int stage_range(struct engine *engine, uint64_t ino, uint64_t offset_bytes, uint64_t bytes, void **ret_hold)
{
	return stage(engine, ino, true, offset_bytes, MIN(bytes, STAGE_RANGE_BYTES_MAX), ret_hold);
}

void stage_release(void *arg)
{
	g_autofree struct hold *hold = arg;
	AUTO_STREAM struct stream *stream = hold->stream;
	LOCKED(&stream->engine->streams->lock);
	stream->stagings--;
	if (hold->extent)
		extent_put(hold->extent);
}
