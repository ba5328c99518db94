/* packing: one checksummed zstd stream, written to a file or read piece by piece. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stddef.h>
#include <stdint.h>

typedef struct packer packer_t;

packer_t *packer_new(int fd);
void packer_free(packer_t *packer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(packer_t, packer_free)
/* A failure is kept for the end. So is the lack of a text: NULL stands for one that could not be made. */
void packer_put(packer_t *packer, const char *text, size_t bytes);
/* Returns the stream's length, or a negative errno. */
int64_t packer_end(packer_t *packer);

typedef int unpack_read_fn(void *arg, uint64_t offset_bytes, void *buffer, size_t bytes, struct error *err);

struct packed_source {
	uint64_t size_bytes;
	unpack_read_fn *read;
	void *read_arg;
	/* Anything but 0 ends the unpacking, with that result. */
	int (*take)(void *arg, const char *text, size_t bytes, struct error *err);
	void *take_arg;
};

/* The first piece is small, so a reader of only the start costs little. If the stream itself is at fault, the
 * result is -EILSEQ, and `err` has the bare cause. */
int unpack_run(const struct packed_source *source, struct error *err);
