#include "manifest/compressed.h"

#include "store/transfer.h"

static int compressed_put_lines(compressor_t *compressor, const struct manifest *manifest)
{
	g_autofree char *piece = g_malloc(CHUNK_BYTES);
	for (uint64_t at = 0; at < manifest->lines_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, manifest->lines_bytes - at);
		TRY(transfer_read(manifest->lines_fd, piece, bytes, at));
		compressor_put(compressor, piece, bytes);
	}
	return 0;
}

int compressed_write(int fd, const struct version_header *header, const struct manifest *manifest,
		     uint64_t *ret_bytes, struct error *err)
{
	g_autoptr(compressor_t) compressor = compressor_new(fd);
	g_autoptr(json_t) object = version_header_encode(header);
	g_autofree char *line = json_dumps(object, JSON_COMPACT);
	compressor_put(compressor, line, line ? strlen(line) : 0);
	compressor_put(compressor, "\n", 1);
	int r = manifest ? compressed_put_lines(compressor, manifest) : 0;
	int64_t bytes = r < 0 ? r : compressor_end(compressor);
	*ret_bytes = (uint64_t)MAX(bytes, 0);
	return bytes < 0 ? error_sys(err, (int)bytes, "cannot compress a manifest") : 0;
}

struct decompressing {
	GString *line; /* Of the header, until that is whole. */
	bool has_header;
	struct version_header *header;
	struct manifest *manifest;
};

/* Returns 1 once it has all that is wanted. */
static int compressed_take(void *arg, const char *text, size_t bytes, struct error *err)
{
	struct decompressing *decompressing = arg;
	if (!decompressing->has_header) {
		const char *newline = memchr(text, '\n', bytes);
		size_t used = newline ? (size_t)(newline - text) + 1 : bytes;
		g_string_append_len(decompressing->line, text, (gssize)used);
		if (!newline && decompressing->line->len < VERSION_HEADER_LINE_BYTES)
			return 0;
		g_autoptr(json_t) object =
			json_loadb(decompressing->line->str, decompressing->line->len, 0, NULL);
		TRY(version_header_decode(object, decompressing->header, err));
		decompressing->has_header = true;
		text += used;
		bytes -= used;
	}
	if (!decompressing->manifest)
		return 1;
	TRY(manifest_feed(decompressing->manifest, text, bytes, err));
	if (decompressing->manifest->entries > decompressing->header->entries)
		return error_set(err, -EBADMSG, "it has more entries than its header says");
	return 0;
}

int compressed_read(decompress_read_fn *read, void *arg, uint64_t size_bytes,
		    struct version_header *ret_version_header, struct manifest *manifest, struct error *err)
{
	g_autoptr(GString) line = g_string_new(NULL);
	struct decompressing decompressing = {line, false, ret_version_header, manifest};
	struct error cause = {""};
	int r = decompress_run(
		&(struct compressed_source){size_bytes, read, arg, compressed_take, &decompressing}, &cause);
	if (r == -EILSEQ)
		return error_set(err, -EBADMSG, "it is damaged: %s", cause.text);
	if (r)
		return r < 0 ? error_set(err, r, "%s", cause.text) : 0;
	if (!decompressing.has_header || !manifest || manifest->entries != ret_version_header->entries)
		return error_set(err, -EBADMSG, "it is cut short");
	return ret_version_header->complete ? manifest_finish(manifest, err) : 0;
}
