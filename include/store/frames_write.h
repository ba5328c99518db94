/* frames_write: writing frames, and telling beforehand what they would save. */
#pragma once

#include "store/frames.h"

/* Compresses a few pieces of a plain file, and gives the size that they suggest for all of it. */
int frames_estimate(int fd, uint64_t size_bytes, struct budget *budget, uint64_t *ret_bytes);

/* Like transfer_run(), into frames. The destination must be empty. Sizes and checksums are those of the plain
 * bytes. */
int frames_encode(struct transfer *transfer, struct checksum *ret_sum, struct error *err);

/* How many files can be encoded at full speed at once. */
unsigned frames_encoders(void);
