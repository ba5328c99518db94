#include "store/compressor.h"

#include "base/scope.h"
#include "store/transfer.h"

#include <zstd.h>

#define PIECE_BYTES (UINT64_C(4) << 20)
#define FIRST_PIECE_BYTES (UINT64_C(160) << 10) /* One block. */
#define WINDOW_LOG_MAX 24

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_DCtx, ZSTD_freeDCtx)

struct compressor {
	int fd, result;
	uint64_t written_bytes;
	ZSTD_CCtx *context;
	char buffer[CHUNK_BYTES];
};

compressor_t *compressor_new(int fd)
{
	compressor_t *compressor = g_new0(compressor_t, 1);
	compressor->fd = fd;
	compressor->context = ZSTD_createCCtx();
	ZSTD_CCtx_setParameter(compressor->context, ZSTD_c_checksumFlag, 1);
	return compressor;
}

void compressor_free(compressor_t *compressor)
{
	ZSTD_freeCCtx(compressor->context);
	g_free(compressor);
}

static void compressor_compress(compressor_t *compressor, ZSTD_inBuffer in, ZSTD_EndDirective then)
{
	for (bool more = true; more && compressor->result == 0;) {
		ZSTD_outBuffer out = {compressor->buffer, sizeof(compressor->buffer), 0};
		size_t left = ZSTD_compressStream2(compressor->context, &out, &in, then);
		compressor->result = ZSTD_isError(left) ? -ENOMEM
							: transfer_write(compressor->fd, out.dst, out.pos,
									 compressor->written_bytes);
		compressor->written_bytes += out.pos;
		more = then == ZSTD_e_end ? left : in.pos < in.size;
	}
}

void compressor_put(compressor_t *compressor, const char *text, size_t bytes)
{
	if (!text)
		compressor->result = -ENOMEM;
	compressor_compress(compressor, (ZSTD_inBuffer){text, bytes, 0}, ZSTD_e_continue);
}

int64_t compressor_end(compressor_t *compressor)
{
	compressor_compress(compressor, (ZSTD_inBuffer){"", 0, 0}, ZSTD_e_end);
	return compressor->result < 0 ? compressor->result : (int64_t)compressor->written_bytes;
}

int decompress_run(const struct compressed_source *source, struct error *err)
{
	g_autoptr(ZSTD_DCtx) context = ZSTD_createDCtx();
	g_autofree char *piece = g_malloc(MIN(source->size_bytes, PIECE_BYTES) + 1);
	g_autofree char *plain = g_malloc(ZSTD_DStreamOutSize());
	ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, WINDOW_LOG_MAX);
	size_t wanted = 1;
	for (uint64_t at = 0; at < source->size_bytes;) {
		ZSTD_inBuffer in = {piece, MIN(at ? PIECE_BYTES : FIRST_PIECE_BYTES, source->size_bytes - at),
				    0};
		TRY(source->read(source->read_arg, at, piece, in.size, err));
		at += in.size;
		for (bool full = false; in.pos < in.size || (full && wanted);) {
			ZSTD_outBuffer out = {plain, ZSTD_DStreamOutSize(), 0};
			if (ZSTD_isError(wanted = ZSTD_decompressStream(context, &out, &in)))
				return error_set(err, -EILSEQ, "%s", ZSTD_getErrorName(wanted));
			int r = source->take(source->take_arg, plain, out.pos, err);
			if (r)
				return r;
			full = out.pos == out.size;
		}
	}
	return wanted ? error_set(err, -EILSEQ, "it is cut short") : 0;
}
