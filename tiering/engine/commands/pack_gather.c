#include "pack_gather.h"

#include "engine/core/task_group.h"
#include "engine/versions/version_bytes.h"
#include "store/checksum.h"

#define PIECE_BYTES (2 * CHUNK_BYTES)
#define BATCH_BYTES_MAX (128 * CHUNK_BYTES)
#define BATCH_PIECES_MAX 16384

/* Whole chunks of one file, unless it ends. */
struct piece {
	const struct version *from;
	uint64_t number, file_offset_bytes, image_offset_bytes;
	char *data;
	size_t bytes;
	bool ends_check; /* It is the last of a file that has a checksum. */
	struct checksum sum;
};

struct pack_gather {
	const struct version *from;
	struct pack_writer *writer;
	struct task_group reads;
	struct buffer *batch;
	size_t used_bytes;
	GArray *pieces;
	struct checksum sum; /* Of the file that is being passed on. */
};

struct pack_gather *pack_gather_new(struct engine *engine, const struct version *from,
				    struct pack_writer *writer, struct progress *progress)
{
	uint64_t batch_bytes = CLAMP(budget_limit_bytes(engine->budget) / 8, PIECE_BYTES, BATCH_BYTES_MAX);
	struct pack_gather *gather = g_new(struct pack_gather, 1);
	*gather = (struct pack_gather){from, writer, task_group_begin(engine, progress),
				       budget_take(engine->budget, batch_bytes, BUDGET_DEMAND),
				       .pieces = g_array_new(FALSE, FALSE, sizeof(struct piece))};
	return gather;
}

void pack_gather_free(struct pack_gather *gather)
{
	if (!gather)
		return;
	task_group_cancel(&gather->reads);
	budget_give(gather->batch);
	g_array_unref(gather->pieces);
	g_free(gather);
}

static int gather_read(struct engine *engine, void *arg, struct error *err)
{
	const struct piece *piece = arg;
	return version_bytes_read(engine, piece->from, piece->number, piece->file_offset_bytes, piece->data,
				  piece->bytes, err);
}

static int gather_pass_on(struct pack_gather *gather, const struct piece *piece, struct error *err)
{
	if (!piece->file_offset_bytes)
		gather->sum = (struct checksum){0};
	checksum_add(&gather->sum, piece->file_offset_bytes, piece->data, piece->bytes);
	if (!piece->ends_check || checksum_equal(&gather->sum, &piece->sum))
		return pack_writer_add(gather->writer, piece->image_offset_bytes, piece->data, piece->bytes,
				       err);
	const struct version_header *header = &gather->from->header;
	struct manifest_entry entry;
	return error_set(err, -EIO,
			 "%s@%s/%s does not match its checksum; 'tierfs dataset verify' lists such files",
			 header->dataset, header->name,
			 manifest_get(gather->from->manifest, piece->number, &entry) == 0 ? entry.path : "");
}

int pack_gather_flush(struct pack_gather *gather, struct error *err)
{
	if (!gather->pieces->len)
		return 0;
	TRY(task_group_end(&gather->reads, 0, err));
	for (unsigned i = 0; i < gather->pieces->len; i++)
		TRY(gather_pass_on(gather, &g_array_index(gather->pieces, struct piece, i), err));
	g_array_set_size(gather->pieces, 0);
	gather->used_bytes = 0;
	return 0;
}

int pack_gather_add(struct pack_gather *gather, uint64_t number, const struct manifest_entry *entry,
		    uint64_t offset_bytes, struct error *err)
{
	/* A file with a checksum is read whole even if its start is stored, or it would go unchecked. */
	uint64_t resumed_bytes = pack_writer_resumed_bytes(gather->writer);
	uint64_t stored_bytes = MIN(resumed_bytes - MIN(resumed_bytes, offset_bytes), entry->size_bytes);
	uint64_t at = stored_bytes == entry->size_bytes ? stored_bytes
		      : entry->summed                   ? 0
							: stored_bytes / CHUNK_BYTES * CHUNK_BYTES;
	gather->reads.progress->bytes += at;
	gather->reads.progress->files += at == entry->size_bytes;
	for (; at < entry->size_bytes; at += PIECE_BYTES) {
		size_t bytes = MIN(PIECE_BYTES, entry->size_bytes - at);
		if (gather->used_bytes + bytes > gather->batch->bytes ||
		    gather->pieces->len == BATCH_PIECES_MAX)
			TRY(pack_gather_flush(gather, err));
		bool last = at + bytes == entry->size_bytes;
		struct piece piece = {gather->from,
				      number,
				      at,
				      offset_bytes + at,
				      gather->batch->data + gather->used_bytes,
				      bytes,
				      last && entry->summed,
				      entry->sum};
		g_array_append_val(gather->pieces, piece);
		gather->used_bytes += bytes;
		if ((last ? task_group_add : task_group_add_part)(
			    &gather->reads, gather_read, g_memdup2(&piece, sizeof(piece)), bytes) < 0)
			return task_group_end(&gather->reads, 0, err);
	}
	return 0;
}
