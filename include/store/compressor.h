/* compressor: one checksummed zstd stream, written to a file or read piece by piece. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stddef.h>
#include <stdint.h>

typedef struct compressor compressor_t;

compressor_t *compressor_new(int fd);
void compressor_free(compressor_t *compressor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(compressor_t, compressor_free)
/* A failure is kept for the end. So is the lack of a text: NULL stands for one that could not be made. */
void compressor_put(compressor_t *compressor, const char *text, size_t bytes);
/* Returns the stream's length, or a negative errno. */
int64_t compressor_end(compressor_t *compressor);

typedef int decompress_read_fn(void *arg, uint64_t offset_bytes, void *buffer, size_t bytes,
			       struct error *err);

struct compressed_source {
	uint64_t size_bytes;
	decompress_read_fn *read;
	void *read_arg;
	/* Anything but 0 ends the decompressing, with that result. */
	int (*take)(void *arg, const char *text, size_t bytes, struct error *err);
	void *take_arg;
};

/* The first piece is small, so a reader of only the start costs little. If the stream itself is at fault, the
 * result is -EILSEQ, and `err` has the bare cause. */
int decompress_run(const struct compressed_source *source, struct error *err);
