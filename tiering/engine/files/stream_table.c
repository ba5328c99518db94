#include "stream_table.h"

#include "file_table.h"
#include "room.h"
#include "stream_state.h"

void extent_free_if_unused(struct extent *extent)
{
	if (extent->listed || extent->users)
		return;
	budget_give(extent->buffer);
	g_free(extent);
}

void extent_unlist(struct extent *extent)
{
	if (!extent->listed)
		return;
	extent->listed = false;
	for (uint64_t n = 0; n < extent->count; n++)
		g_hash_table_remove(extent->stream->extents, GSIZE_TO_POINTER(extent->first + n));
	if (extent->ready)
		g_queue_unlink(&extent->stream->engine->streams->ready, &extent->link);
}

void extent_drop(struct extent *extent)
{
	extent_unlist(extent);
	extent_free_if_unused(extent);
}

struct streams *streams_new(void)
{
	struct streams *streams = g_new0(struct streams, 1);
	streams->lock = LOCK_OF_RANK(RANK_STREAMS);
	return streams;
}

void streams_free(struct engine *engine)
{
	g_autoptr(GPtrArray) files = file_table_in_use(engine, false);
	for (unsigned i = 0; i < files->len; i++)
		stream_abandon(files->pdata[i]);
	g_free(engine->streams);
}

struct stream *stream_find(struct file *file)
{
	LOCKED(&file->engine->streams->lock);
	if (file->stream)
		file->stream->users++;
	return file->stream;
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
	LOCKED(&stream->engine->streams->lock);
	if (--stream->users || (stream->opened && !stream->detached))
		return false;
	stream_detach(stream);
	stream->engine->streams->readaheads -= stream->reads_ahead;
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
	room_release(stream->drive, stream->reserved_bytes);
	if (stream->serial && !stream->indexed)
		local_remove(stream->drive->local,
			     (struct local_name){stream->file->content, stream->serial});
	file_unref(stream->file);
	g_hash_table_unref(stream->extents);
	g_free(stream->held);
	g_free(stream->failure_text);
	g_free(stream);
}

void stream_note_failure(struct stream *stream, int code, const struct error *err)
{
	stream->failure = code;
	g_free(stream->failure_text);
	stream->failure_text = g_strdup(err->text);
}

bool stream_is_active(struct file *file)
{
	LOCKED(&file->engine->streams->lock);
	return file->stream;
}

void stream_abandon(struct file *file)
{
	AUTO_STREAM struct stream *stream = stream_find(file);
	LOCKED(&file->engine->streams->lock);
	if (stream)
		stream_detach(stream);
}
