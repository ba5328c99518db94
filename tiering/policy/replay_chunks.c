#include "replay_chunks.h"

#include "policy/readahead.h"

/* Whole files are spelt out up to this many chunks, and so many more for each access in the trace. */
#define WHOLE_CHUNKS_MIN (1 << 20)
#define WHOLE_CHUNKS_EACH 16

/* One file's. */
struct reading {
	GHashTable *places; /* Chunk -> its place among the replay's files. */
	struct readahead readahead;
	unsigned latest[READAHEAD_RUNS]; /* The place of each run's last access. */
};

struct replay_chunks {
	struct replay *replay;
	GHashTable *readings; /* By the file's place. */
	uint64_t whole_chunks_left;
};

static void reading_free(void *reading)
{
	g_hash_table_unref(((struct reading *)reading)->places);
	g_free(reading);
}

struct replay_chunks *replay_chunks_new(struct replay *replay)
{
	struct replay_chunks *chunks = g_new(struct replay_chunks, 1);
	*chunks = (struct replay_chunks){replay, g_hash_table_new_full(NULL, NULL, NULL, reading_free),
					 WHOLE_CHUNKS_MIN +
						 (uint64_t)WHOLE_CHUNKS_EACH * replay->trace->accesses->len};
	return chunks;
}

void replay_chunks_free(struct replay_chunks *chunks)
{
	g_hash_table_unref(chunks->readings);
	g_free(chunks);
}

static struct reading *reading_of(struct replay_chunks *chunks, uint32_t file)
{
	struct reading *reading = g_hash_table_lookup(chunks->readings, GUINT_TO_POINTER(file));
	if (!reading) {
		reading = g_new0(struct reading, 1);
		reading->places = g_hash_table_new(NULL, NULL);
		g_hash_table_insert(chunks->readings, GUINT_TO_POINTER(file), reading);
	}
	return reading;
}

static uint64_t file_size_bytes(const struct replay *replay, uint32_t file)
{
	return g_array_index(replay->files, struct simulated_file, file).size_bytes;
}

static uint32_t chunk_place(struct replay_chunks *chunks, uint32_t file, uint64_t chunk)
{
	GHashTable *places = reading_of(chunks, file)->places;
	GArray *files = chunks->replay->files;
	uint32_t place = GPOINTER_TO_UINT(g_hash_table_lookup(places, GSIZE_TO_POINTER(chunk)));
	if (place)
		return place;
	const struct simulated_file *whole = &g_array_index(files, struct simulated_file, file);
	uint64_t bytes = MIN(whole->size_bytes - chunk * CHUNK_BYTES, CHUNK_BYTES);
	struct simulated_file added = {whole->directory,
				       bytes,
				       bytes < CHUNK_BYTES ? whole->slack_bytes : 0,
				       whole->rule_result,
				       SIMULATED_CHUNK,
				       file,
				       chunk};
	g_hash_table_insert(places, GSIZE_TO_POINTER(chunk), GUINT_TO_POINTER(files->len));
	g_array_append_val(files, added);
	return files->len - 1;
}

void replay_chunks_add_range(struct replay_chunks *chunks, const struct trace_access *range)
{
	GArray *accesses = chunks->replay->accesses;
	uint64_t end_bytes =
		MIN(range->offset_bytes + range->bytes, file_size_bytes(chunks->replay, range->file));
	if (range->offset_bytes >= end_bytes)
		return;
	struct reading *reading = reading_of(chunks, range->file);
	struct run *run =
		readahead_note(&reading->readahead, range->offset_bytes, end_bytes - range->offset_bytes);
	unsigned *latest = &reading->latest[run - reading->readahead.runs];
	for (uint64_t at = range->offset_bytes, next; at < end_bytes; at = next) {
		next = MIN(end_bytes, (at / CHUNK_BYTES + 1) * CHUNK_BYTES);
		struct simulated_access access = {chunk_place(chunks, range->file, at / CHUNK_BYTES),
						  SIMULATED_READ, range->time_s};
		/* Reads that follow one another through a chunk are one read of it. */
		if (!run->counted_to_bytes ||
		    g_array_index(accesses, struct simulated_access, *latest).file != access.file) {
			*latest = accesses->len;
			g_array_append_val(accesses, access);
		}
		run->counted_to_bytes = next;
		struct simulated_access *read = &g_array_index(accesses, struct simulated_access, *latest);
		read->bytes += (uint32_t)(next - at);
		read->way = run->start_bytes == 0          ? SIMULATED_LOAD
			    : readahead_is_sequential(run) ? SIMULATED_RUN
							   : SIMULATED_RECORD;
	}
}

void replay_chunks_add_whole(struct replay_chunks *chunks, const struct trace_access *access)
{
	uint64_t size_bytes = file_size_bytes(chunks->replay, access->file);
	if (size_bytes / CHUNK_BYTES >= chunks->whole_chunks_left)
		return;
	for (uint64_t at = 0; at < size_bytes; at += CHUNK_BYTES) {
		struct simulated_access added = {
			chunk_place(chunks, access->file, at / CHUNK_BYTES),
			access->kind == TRACE_WRITE ? SIMULATED_WRITE : SIMULATED_READ, access->time_s,
			(uint32_t)MIN(size_bytes - at, CHUNK_BYTES), SIMULATED_LOAD};
		g_array_append_val(chunks->replay->accesses, added);
		chunks->whole_chunks_left--;
	}
}
