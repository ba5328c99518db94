#include "copy_checksum.h"

#include "index/contents.h"
#include "store/checksum.h"
#include "store/frames_read.h"

struct part {
	const struct transfer *transfer;
	struct buffer *buffer;
	struct checksum *sum;
	int result;
};

static bool copy_sum_chunk(void *arg, uint64_t chunk)
{
	struct part *part = arg;
	const struct transfer *transfer = part->transfer;
	if (chunk >= content_chunks(transfer->size_bytes))
		return false;
	size_t bytes = MIN(CHUNK_BYTES, transfer->size_bytes - chunk * CHUNK_BYTES);
	part->result = transfer_read(transfer->from_fd, part->buffer->data, bytes, chunk * CHUNK_BYTES);
	if (part->result < 0)
		return false;
	checksum_add(part->sum, chunk * CHUNK_BYTES, part->buffer->data, bytes);
	if (transfer->proceed && !transfer->proceed(transfer->arg, bytes))
		part->result = -ECANCELED;
	return part->result == 0;
}

int copy_checksum(struct engine *engine, const struct content *content, int fd,
		  bool (*proceed)(void *arg, uint64_t chunk_bytes), void *arg, struct checksum *ret,
		  struct error *err)
{
	struct transfer transfer = {fd, -1, content->size_bytes, engine->budget, proceed, arg, false};
	if (content->copy.form == COPY_FRAMES)
		return frames_decode(&transfer, ret, err);
	if (content->copy.form != COPY_PARTIAL)
		return transfer_run(&transfer, ret, err);

	AUTO_BUFFER struct buffer *buffer = budget_take(engine->budget, CHUNK_BYTES, BUDGET_DEMAND);
	struct part part = {&transfer, buffer, ret, 0};
	*ret = (struct checksum){0};
	if (index_scan_chunks(engine->index, content->id, copy_sum_chunk, &part) < 0)
		return error_sys(err, -EUCLEAN, "cannot read the index");
	return transfer_explain(&transfer, part.result, err);
}
