#include "store/packing.h"

#include "base/scope.h"
#include "store/transfer.h"

#include <zstd.h>

#define PIECE_BYTES (UINT64_C(4) << 20)
#define FIRST_PIECE_BYTES (UINT64_C(160) << 10) /* One block. */
#define WINDOW_LOG_MAX 24

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_DCtx, ZSTD_freeDCtx)

struct packer {
	int fd, result;
	uint64_t written_bytes;
	ZSTD_CCtx *context;
	char buffer[CHUNK_BYTES];
};

packer_t *packer_new(int fd)
{
	packer_t *packer = g_new0(packer_t, 1);
	packer->fd = fd;
	packer->context = ZSTD_createCCtx();
	ZSTD_CCtx_setParameter(packer->context, ZSTD_c_checksumFlag, 1);
	return packer;
}

void packer_free(packer_t *packer)
{
	ZSTD_freeCCtx(packer->context);
	g_free(packer);
}

static void packer_compress(packer_t *packer, ZSTD_inBuffer in, ZSTD_EndDirective then)
{
	for (bool more = true; more && packer->result == 0;) {
		ZSTD_outBuffer out = {packer->buffer, sizeof(packer->buffer), 0};
		size_t left = ZSTD_compressStream2(packer->context, &out, &in, then);
		packer->result = ZSTD_isError(left) ? -ENOMEM
						    : transfer_write(packer->fd, out.dst, out.pos,
								     packer->written_bytes);
		packer->written_bytes += out.pos;
		more = then == ZSTD_e_end ? left : in.pos < in.size;
	}
}

void packer_put(packer_t *packer, const char *text, size_t bytes)
{
	if (!text)
		packer->result = -ENOMEM;
	packer_compress(packer, (ZSTD_inBuffer){text, bytes, 0}, ZSTD_e_continue);
}

int64_t packer_end(packer_t *packer)
{
	packer_compress(packer, (ZSTD_inBuffer){"", 0, 0}, ZSTD_e_end);
	return packer->result < 0 ? packer->result : (int64_t)packer->written_bytes;
}

int unpack_run(const struct packed_source *source, struct error *err)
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
