/* compressed: a manifest as the cold tier stores it: the header's line and then the entries, in one zstd
 * frame.
 */
#pragma once

#include "manifest/version_header.h"

/* `manifest` is NULL for an intent. Returns the length in *ret_bytes. */
int compressed_write(int fd, const struct version_header *header, const struct manifest *manifest,
		     uint64_t *ret_bytes, struct error *err);

/* Fills `manifest`, which is newly created, and finishes it unless this is an intent. With NULL, it stops
 * after the header. */
int compressed_read(decompress_read_fn *read, void *arg, uint64_t size_bytes,
		    struct version_header *ret_version_header, struct manifest *manifest, struct error *err);
