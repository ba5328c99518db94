/* A manifest as the cold tier stores it. */
#include "catalog/title.h"
#include "store/transfer.h"

#include <zstd.h>

#define PIECE_BYTES (UINT64_C(4) << 20)
/* A title fits in the first block, so reading only titles costs little. */
#define FIRST_PIECE_BYTES (UINT64_C(160) << 10)
#define WINDOW_LOG_MAX 24

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_CCtx, ZSTD_freeCCtx)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_DCtx, ZSTD_freeDCtx)

struct packing {
	ZSTD_CCtx *context;
	int fd;
	uint64_t bytes;
	char *buffer;
};

static int packed_put(struct packing *packing, const char *text, size_t bytes, ZSTD_EndDirective then)
{
	ZSTD_inBuffer in = {text, bytes, 0};
	for (size_t left = 1; in.pos < in.size || (then == ZSTD_e_end && left);) {
		ZSTD_outBuffer out = {packing->buffer, PIECE_BYTES, 0};
		if (ZSTD_isError(left = ZSTD_compressStream2(packing->context, &out, &in, then)))
			return -ENOMEM;
		TRY(transfer_write(packing->fd, out.dst, out.pos, packing->bytes));
		packing->bytes += out.pos;
	}
	return 0;
}

static int packed_put_all(struct packing *packing, const struct title *title, const struct manifest *manifest)
{
	json_t *object = title_encode(title);
	g_autofree char *line = json_dumps(object, JSON_COMPACT);
	json_decref(object);
	TRY(line ? packed_put(packing, line, strlen(line), ZSTD_e_continue) : -ENOMEM);
	TRY(packed_put(packing, "\n", 1, ZSTD_e_continue));
	g_autofree char *piece = g_malloc(PIECE_BYTES);
	for (uint64_t at = 0; manifest && at < manifest->lines_bytes; at += PIECE_BYTES) {
		size_t bytes = MIN(PIECE_BYTES, manifest->lines_bytes - at);
		TRY(transfer_read(manifest->lines_fd, piece, bytes, at));
		TRY(packed_put(packing, piece, bytes, ZSTD_e_continue));
	}
	return packed_put(packing, "", 0, ZSTD_e_end);
}

int packed_write(int fd, const struct title *title, const struct manifest *manifest, uint64_t *ret_bytes,
		 struct error *err)
{
	g_autoptr(ZSTD_CCtx) context = ZSTD_createCCtx();
	g_autofree char *buffer = g_malloc(PIECE_BYTES);
	ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
	struct packing packing = {context, fd, 0, buffer};
	int r = packed_put_all(&packing, title, manifest);
	*ret_bytes = packing.bytes;
	return r < 0 ? error_sys(err, r, "cannot compress a manifest") : 0;
}

struct unpacking {
	GString *line; /* Of the title, until that is whole. */
	bool titled;
	struct title *title;
	struct manifest *manifest;
};

static int packed_take(struct unpacking *unpacking, const char *text, size_t bytes, struct error *err)
{
	if (!unpacking->titled) {
		const char *newline = memchr(text, '\n', bytes);
		size_t used = newline ? (size_t)(newline - text) + 1 : bytes;
		g_string_append_len(unpacking->line, text, (gssize)used);
		if (!newline && unpacking->line->len < TITLE_LINE_BYTES)
			return 0;
		json_t *object = json_loadb(unpacking->line->str, unpacking->line->len, 0, NULL);
		int r = title_decode(object, unpacking->title, err);
		json_decref(object);
		TRY(r);
		unpacking->titled = true;
		text += used;
		bytes -= used;
	}
	if (!unpacking->manifest)
		return 0;
	TRY(manifest_feed(unpacking->manifest, text, bytes, err));
	if (unpacking->manifest->entries > unpacking->title->entries)
		return error_set(err, -EBADMSG, "it has more entries than its title says");
	return 0;
}

int packed_read(packed_read_fn *read, void *arg, uint64_t size_bytes, struct title *ret_title,
		struct manifest *manifest, struct error *err)
{
	g_autoptr(ZSTD_DCtx) context = ZSTD_createDCtx();
	g_autoptr(GString) line = g_string_new(NULL);
	g_autofree char *piece = g_malloc(MIN(size_bytes, PIECE_BYTES) + 1);
	g_autofree char *plain = g_malloc(ZSTD_DStreamOutSize());
	ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, WINDOW_LOG_MAX);
	struct unpacking unpacking = {line, false, ret_title, manifest};
	size_t left = 1;
	for (uint64_t at = 0; at < size_bytes;) {
		ZSTD_inBuffer in = {piece, MIN(at ? PIECE_BYTES : FIRST_PIECE_BYTES, size_bytes - at), 0};
		TRY(read(arg, at, piece, in.size, err));
		at += in.size;
		while (in.pos < in.size) {
			ZSTD_outBuffer out = {plain, ZSTD_DStreamOutSize(), 0};
			if (ZSTD_isError(left = ZSTD_decompressStream(context, &out, &in)))
				return error_set(err, -EBADMSG, "it is damaged: %s", ZSTD_getErrorName(left));
			TRY(packed_take(&unpacking, plain, out.pos, err));
			if (unpacking.titled && !manifest)
				return 0;
		}
	}
	if (left || !unpacking.titled || !manifest || manifest->entries != ret_title->entries)
		return error_set(err, -EBADMSG, "it is cut short");
	return ret_title->complete ? manifest_finish(manifest, err) : 0;
}
