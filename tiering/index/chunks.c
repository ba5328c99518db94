#include "index/chunks.h"

#include "table.h"

/* A copy counts whole blocks, as in store/local.h. */
#define BLOCK_BYTES 4096

static struct row *row_of_chunk(struct row *row, const struct content *content, uint64_t chunk)
{
	return row_number(row_of_id(row, TABLE_CHUNK, content->id), chunk);
}

static int chunk_decode(struct index *index, const struct content *content, const char *value, size_t bytes,
			struct chunk_record *ret)
{
	*ret = (struct chunk_record){content->copy.drive};
	return bytes ? table_decode(index, value, bytes, record_chunk, ret) : 0;
}

int index_get_chunk(struct index *index, const struct content *content, uint64_t chunk,
		    struct chunk_record *ret)
{
	struct row row;
	g_autoptr(GBytes) value = NULL;
	TRY(table_get_bytes(index, row_of_chunk(&row, content, chunk), &value));
	return chunk_decode(index, content, g_bytes_get_data(value, NULL), g_bytes_get_size(value), ret);
}

int index_scan_chunks(struct index *index, const struct content *content,
		      bool (*visit)(void *arg, uint64_t chunk, const struct chunk_record *record), void *arg)
{
	struct row row;
	struct chunk_record record;
	SCAN(scan, index, row_of_id(&row, TABLE_CHUNK, content->id), NULL);
	while (scan_next(&scan)) {
		uint64_t chunk = row_read_number(scan.rest);
		TRY(chunk_decode(index, content, scan.value, scan.value_bytes, &record));
		if (chunk >= content_chunks(content->size_bytes) || !visit(arg, chunk, &record))
			break;
	}
	return scan.result;
}

/* `sign` is 1 or -1. */
static void chunk_count(struct content *content, uint64_t chunk, const struct chunk_record *record,
			uint64_t sign)
{
	struct copy *copy = &content->copy;
	uint64_t bytes = content_chunk_bytes(content->size_bytes, chunk, 1);
	bytes = (bytes + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
	copy->chunks += sign;
	copy->disk_bytes += sign * bytes;
	copy->part_bytes[record->drive] += sign * bytes;
	content->sum.low += sign * record->sum.low;
	content->sum.high += sign * record->sum.high;
	/* It changes no sooner than it must, as chunks of format 1 are on that drive. */
	for (unsigned drive = 0; drive < DRIVES_MAX && !copy->part_bytes[copy->drive]; drive++)
		copy->drive = copy->part_bytes[drive] ? drive : copy->drive;
}

void index_add_chunk(struct index *index, struct content *content, uint64_t chunk,
		     const struct chunk_record *record)
{
	struct row row;
	chunk_count(content, chunk, record, 1);
	content->copy.stamp = record->stamp;
	table_put(index, row_of_chunk(&row, content, chunk), record_chunk, record);
}

int index_move_chunk(struct index *index, struct content *content, uint64_t chunk,
		     const struct chunk_record *record)
{
	struct chunk_record old;
	TRY(index_get_chunk(index, content, chunk, &old));
	old.sum = record->sum;
	chunk_count(content, chunk, &old, (uint64_t)-1);
	index_add_chunk(index, content, chunk, record);
	return 0;
}

static void chunk_remove(struct index *index, struct content *content, uint64_t chunk,
			 const struct chunk_record *record)
{
	struct row row;
	chunk_count(content, chunk, record, (uint64_t)-1);
	table_delete(index, row_of_chunk(&row, content, chunk));
	if (!content->copy.chunks || !record->stamp)
		content->copy = (struct copy){COPY_NONE};
}

int index_remove_chunk(struct index *index, struct content *content, uint64_t chunk)
{
	struct chunk_record record;
	TRY(index_get_chunk(index, content, chunk, &record));
	chunk_remove(index, content, chunk, &record);
	content->copy.stamp = index_new_id(index); /* A scrub that is reading the copy has to notice. */
	return 0;
}

struct removal {
	struct index *index;
	struct content *content;
	unsigned drive;
	uint64_t stamp;
	GArray *chunks;
};

static bool removal_visit(void *arg, uint64_t chunk, const struct chunk_record *record)
{
	struct removal *removal = arg;
	if (record->drive != removal->drive ||
	    (record->stamp ? record->stamp : removal->content->copy.stamp) <= removal->stamp)
		return true;
	chunk_remove(removal->index, removal->content, chunk, record);
	if (removal->chunks)
		g_array_append_val(removal->chunks, chunk);
	return removal->content->copy.form != COPY_NONE;
}

int index_remove_chunks_on(struct index *index, struct content *content, unsigned drive, uint64_t stamp,
			   GArray *ret_chunks)
{
	uint64_t chunks = content->copy.chunks;
	TRY(index_scan_chunks(index, content, removal_visit,
			      &(struct removal){index, content, drive, stamp, ret_chunks}));
	if (content->copy.chunks != chunks)
		content->copy.stamp = index_new_id(index);
	return 0;
}
