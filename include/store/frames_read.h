/* frames_read: reading frames. */
#pragma once

#include "store/frames.h"

/* Reads the table of a file that should hold `size_bytes`. -EBADMSG if it is no such file. */
int frames_load(int fd, uint64_t size_bytes, struct frames **ret);
struct frames *frames_ref(struct frames *frames);
void frames_unref(struct frames *frames);

/* All of a range that lies within the plain bytes, or a negative errno: -EBADMSG for a damaged frame (I5). */
int frames_read(const struct frames *frames, int fd, void *buf, size_t bytes, uint64_t offset_bytes);
/* Like transfer_run(), from frames. The destination must be empty. Sizes and checksums are those of the plain
 * bytes. */
int frames_decode(struct transfer *transfer, struct checksum *ret_sum, struct error *err);

typedef struct frames frames_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(frames_t, frames_unref)
