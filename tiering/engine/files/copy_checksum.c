#include "copy_checksum.h"

#include "index/chunks.h"
#include "store/checksum.h"
#include "store/frames_read.h"

#include <fcntl.h>

struct summing {
	struct engine *engine;
	const struct content *content;
	const struct transfer *transfer;
	struct buffer *buffer;
	struct checksum *sum;
	int result;
};

static bool copy_sum_chunk(void *arg, uint64_t chunk, const struct chunk_record *record)
{
	struct summing *summing = arg;
	const struct transfer *transfer = summing->transfer;
	size_t bytes = content_chunk_bytes(transfer->size_bytes, chunk, 1);
	off_t at = (off_t)(chunk * CHUNK_BYTES);
	AUTO_CLOSE int fd = local_open_copy(summing->engine->drives[record->drive].local,
					    content_copy_name(summing->content), O_RDONLY);
	if (fd >= 0) /* It is the disk that is to be checked. */
		posix_fadvise(fd, at, (off_t)bytes, POSIX_FADV_DONTNEED);
	summing->result = fd < 0 ? fd : transfer_read(fd, summing->buffer->data, bytes, (uint64_t)at);
	if (summing->result < 0)
		return false;
	posix_fadvise(fd, at, (off_t)bytes, POSIX_FADV_DONTNEED);
	checksum_add(summing->sum, (uint64_t)at, summing->buffer->data, bytes);
	if (transfer->proceed && !transfer->proceed(transfer->arg, bytes))
		summing->result = -ECANCELED;
	return summing->result == 0;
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
	struct summing summing = {engine, content, &transfer, buffer, ret, 0};
	*ret = (struct checksum){0};
	if (index_scan_chunks(engine->index, content, copy_sum_chunk, &summing) < 0)
		return error_sys(err, -EUCLEAN, "cannot read the index");
	return transfer_explain(&transfer, summing.result, err);
}
