#include "stream_table.h"

#include "engine/core/health.h"
#include "file_table.h"
#include "room.h"
#include "stream_state.h"

#include <assert.h>

#define OPENING_NS (250 * NS_PER_MS)

void extent_free_if_unused(struct extent *extent)
{
	if (extent->listed || extent->users)
		return;
	for (uint64_t n = 0; !extent->piece && n < extent->count; n++)
		if (extent->rooms[n])
			room_release(extent->rooms[n],
				     chunk_map_disk_bytes(extent->stream->map, extent->first + n));
	budget_give(extent->buffer);
	g_free(extent);
}

static GSList *stream_pieces(const struct stream *stream, uint64_t chunk)
{
	return g_hash_table_lookup(stream->pieces, GSIZE_TO_POINTER(chunk));
}

static void table_set(GHashTable *table, uint64_t chunk, void *value)
{
	if (value)
		g_hash_table_insert(table, GSIZE_TO_POINTER(chunk), value);
	else
		g_hash_table_remove(table, GSIZE_TO_POINTER(chunk));
}

void extent_list(struct extent *extent)
{
	struct stream *stream = extent->stream;
	extent->listed = true;
	for (uint64_t chunk = extent->first; chunk < extent->first + extent->count; chunk++)
		if (extent->piece)
			table_set(stream->pieces, chunk,
				  g_slist_prepend(stream_pieces(stream, chunk), extent));
		else
			table_set(stream->extents, chunk, extent);
}

void extent_unlist(struct extent *extent)
{
	struct stream *stream = extent->stream;
	if (!extent->listed)
		return;
	extent->listed = false;
	for (uint64_t chunk = extent->first; chunk < extent->first + extent->count; chunk++)
		if (extent->piece)
			table_set(stream->pieces, chunk,
				  g_slist_remove(stream_pieces(stream, chunk), extent));
		else
			table_set(stream->extents, chunk, NULL);
	if (extent->ready)
		g_queue_unlink(&stream->engine->streams->ready, &extent->link);
}

bool stream_fits_a_drive(const struct stream *stream)
{
	return local_disk_bytes(stream->size_bytes) <=
	       MAX(room_tier_largest_bytes(stream->engine, TIER_HOT),
		   room_tier_largest_bytes(stream->engine, TIER_WARM));
}

bool stream_can_read(const struct stream *stream, uint64_t chunk)
{
	const struct drive *drive = chunk_map_drive(stream->map, chunk);
	return drive &&
	       (!health_drive_is_failing(drive, NULL) || health_is_failing(stream->engine, TIER_COLD, NULL));
}

struct extent *stream_covering(const struct stream *stream, uint64_t offset_bytes, size_t bytes)
{
	struct extent *found = stream_extent(stream, offset_bytes / CHUNK_BYTES);
	for (GSList *link = stream_pieces(stream, offset_bytes / CHUNK_BYTES);
	     link && !(found && found->ready); link = link->next) {
		struct extent *piece = link->data;
		if (piece->offset_bytes <= offset_bytes &&
		    offset_bytes + bytes <= piece->offset_bytes + piece->bytes)
			found = piece;
	}
	return found;
}

bool stream_lacks(const struct stream *stream, uint64_t chunk)
{
	return !stream_can_read(stream, chunk) &&
	       !stream_covering(stream, chunk * CHUNK_BYTES,
				content_chunk_bytes(stream->size_bytes, chunk, 1));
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
	pthread_cond_init(&streams->stored, NULL);
	return streams;
}

void streams_free(struct engine *engine)
{
	g_autoptr(GPtrArray) files = file_table_in_use(engine, false);
	for (unsigned i = 0; i < files->len; i++)
		stream_abandon(files->pdata[i]);
	chunk_maps_free(engine);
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
	assert(stream->users);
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
	if (stream->users == 1 && !stream->opened)
		stream_detach(stream);
	if (--stream->users || !stream->detached)
		return false;
	stream->engine->streams->readaheads -= stream->reads_ahead;
	g_autoptr(GList) chunks = g_hash_table_get_keys(stream->extents);
	for (GList *chunk = chunks; chunk; chunk = chunk->next) {
		struct extent *extent = stream_extent(stream, GPOINTER_TO_SIZE(chunk->data));
		if (extent)
			extent_drop(extent);
	}
	g_autoptr(GList) touched = g_hash_table_get_keys(stream->pieces);
	for (GList *chunk = touched; chunk; chunk = chunk->next)
		for (GSList *pieces; (pieces = stream_pieces(stream, GPOINTER_TO_SIZE(chunk->data)));)
			extent_drop(pieces->data);
	return true;
}

void stream_put(struct stream *stream)
{
	if (!stream_leave(stream))
		return;
	if (stream->reserved_bytes)
		room_release(stream->drive, stream->reserved_bytes);
	chunk_map_put(stream->map);
	file_unref(stream->file);
	g_hash_table_unref(stream->extents);
	g_hash_table_unref(stream->pieces);
	g_hash_table_unref(stream->contenders);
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

bool stream_is_opening(struct engine *engine)
{
	return clock_steady_ns() - engine->streams->last_open_ns < OPENING_NS;
}

void stream_abandon(struct file *file)
{
	AUTO_STREAM struct stream *stream = stream_find(file);
	LOCKED(&file->engine->streams->lock);
	if (stream)
		stream_detach(stream);
}
