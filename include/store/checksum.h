/* checksum: the checksum of a file, which is summed chunk by chunk in any order. */
#pragma once

#include "store/transfer.h"

/* `offset_bytes` is at a chunk's start, and the bytes are whole chunks or end with the file. */
void checksum_add(struct checksum *sum, uint64_t offset_bytes, const void *data, size_t bytes);
/* The same, but it sets one checksum for each chunk, in an array by chunk number. That may be NULL. */
void checksum_set_chunks(struct checksum *chunk_sums, uint64_t offset_bytes, const void *data, size_t bytes);
void checksum_merge(struct checksum *sum, const struct checksum *part);
bool checksum_equal(const struct checksum *a, const struct checksum *b);
