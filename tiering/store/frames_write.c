#include "store/frames_write.h"

#include "base/scope.h"
#include "frames_format.h"
#include "store/checksum.h"

#include <zstd.h>

/* A file is read far more often than it is moved. Shorter matches save under 1%, and slow decoding by 10%. */
#define LEVEL 6
#define MATCH_BYTES_MIN 6
#define ENCODERS_MAX 8
#define SAMPLE_PIECES 8
#define PIECE_BYTES (UINT64_C(32) << 10)
#define PIECE_LEVEL 1

static struct {
	pthread_mutex_t lock;
	pthread_cond_t freed;
	GQueue idle;
	unsigned made;
} encoders = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

unsigned frames_encoders(void)
{
	/* The other cores are for the jobs that read. */
	return CLAMP(g_get_num_processors() / 2, 1, ENCODERS_MAX);
}

static ZSTD_CCtx *encoder_take(void)
{
	LOCKED(&encoders.lock);
	if (!encoders.idle.length && encoders.made < frames_encoders()) {
		ZSTD_CCtx *encoder = ZSTD_createCCtx();
		encoders.made += encoder != NULL;
		return encoder;
	}
	while (!encoders.idle.length)
		pthread_cond_wait(&encoders.freed, &encoders.lock);
	return g_queue_pop_head(&encoders.idle);
}

/* Makes one frame in `out`, and returns its size. */
static ssize_t frame_encode(const char *plain, size_t bytes, int level, struct buffer *out)
{
	ZSTD_CCtx *encoder = encoder_take();
	if (!encoder)
		return -ENOMEM;
	ZSTD_CCtx_reset(encoder, ZSTD_reset_session_only);
	ZSTD_CCtx_setParameter(encoder, ZSTD_c_compressionLevel, level);
	ZSTD_CCtx_setParameter(encoder, ZSTD_c_minMatch, MATCH_BYTES_MIN);
	ZSTD_CCtx_setParameter(encoder, ZSTD_c_checksumFlag, 1);
	size_t stored_bytes = ZSTD_compress2(encoder, out->data, out->bytes, plain, bytes);

	LOCKED(&encoders.lock);
	g_queue_push_head(&encoders.idle, encoder);
	pthread_cond_signal(&encoders.freed);
	return ZSTD_isError(stored_bytes) ? -ENOMEM : (ssize_t)stored_bytes; /* `out` is never too small. */
}

int frames_estimate(int fd, uint64_t size_bytes, struct budget *budget, uint64_t *ret_bytes)
{
	AUTO_BUFFER struct buffer *piece = budget_take(budget, PIECE_BYTES, BUDGET_DEMAND);
	AUTO_BUFFER struct buffer *out = budget_take(budget, ZSTD_compressBound(PIECE_BYTES), BUDGET_DEMAND);
	uint64_t pieces = MIN((size_bytes + PIECE_BYTES - 1) / PIECE_BYTES, SAMPLE_PIECES);
	*ret_bytes = frames_table_bytes(frames_count(size_bytes));
	for (uint64_t n = 0; n < pieces; n++) {
		/* From the middle of each stretch, so that a header or a trailer does not speak for one. */
		uint64_t stretch_bytes = size_bytes / pieces, bytes = MIN(stretch_bytes, PIECE_BYTES);
		TRY(transfer_read(fd, piece->data, bytes, n * stretch_bytes + (stretch_bytes - bytes) / 2));
		ssize_t stored_bytes = frame_encode(piece->data, bytes, PIECE_LEVEL, out);
		TRY((int)stored_bytes);
		*ret_bytes += stretch_bytes * (uint64_t)stored_bytes / bytes;
	}
	return 0;
}

static int encode_append(struct transfer *transfer, const void *data, size_t bytes, uint64_t *end_bytes)
{
	int r = transfer_write(transfer->to_fd, data, bytes, *end_bytes);
	transfer->write_failed = r < 0;
	*end_bytes += bytes;
	return r;
}

static int encode_chunks(struct transfer *transfer, struct checksum *sum)
{
	uint64_t size_bytes = transfer->size_bytes, count = frames_count(size_bytes), end_bytes = 0;
	g_autofree struct table_header *header = g_malloc(frames_table_bytes(count));
	struct table_entry *entry = (struct table_entry *)(header + 1);
	AUTO_BUFFER struct buffer *chunk =
		budget_take(transfer->budget, MIN(size_bytes, CHUNK_BYTES), BUDGET_DEMAND);
	AUTO_BUFFER struct buffer *out = budget_take(
		transfer->budget, ZSTD_compressBound(MIN(size_bytes, FRAME_BYTES)), BUDGET_DEMAND);

	for (uint64_t at = 0; at < size_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, size_bytes - at);
		TRY(transfer_read(transfer->from_fd, chunk->data, bytes, at));
		checksum_add(sum, at, chunk->data, bytes);
		for (size_t done = 0; done < bytes; done += FRAME_BYTES) {
			size_t plain_bytes = MIN(FRAME_BYTES, bytes - done);
			ssize_t stored_bytes = frame_encode(chunk->data + done, plain_bytes, LEVEL, out);
			TRY((int)stored_bytes);
			TRY(encode_append(transfer, out->data, (size_t)stored_bytes, &end_bytes));
			*entry++ =
				(struct table_entry){GUINT32_TO_LE(stored_bytes), GUINT32_TO_LE(plain_bytes)};
		}
		if (transfer->proceed && !transfer->proceed(transfer->arg, bytes))
			return -ECANCELED;
	}
	*header = (struct table_header){GUINT32_TO_LE(SKIPPABLE_MAGIC),
					GUINT32_TO_LE(frames_table_bytes(count) - sizeof(*header))};
	*(struct table_footer *)entry =
		(struct table_footer){GUINT32_TO_LE(count), 0, GUINT32_TO_LE(SEEKABLE_MAGIC)};
	return encode_append(transfer, header, frames_table_bytes(count), &end_bytes);
}

int frames_encode(struct transfer *transfer, struct checksum *ret_sum, struct error *err)
{
	*ret_sum = (struct checksum){0};
	transfer->write_failed = false;
	return transfer_explain(transfer, encode_chunks(transfer, ret_sum), err);
}
