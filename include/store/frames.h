/* frames: a file's bytes in the zstd seekable format, so that a read decodes only the frames that it needs.
 *
 * Every frame but the last holds FRAME_BYTES and carries a checksum. A table of their sizes ends the file,
 * and `zstd -d` reads it all.
 *
 * Ownership  A `struct frames` is a file's table: read-only, and counted by reference.
 * Locking    Any thread may call. The process has a fixed number of encoders and decoders, which bounds their
 *            memory and CPU; a call waits for one.
 */
#pragma once

#include "store/transfer.h"

#include <glib.h>

#define FRAME_BYTES (UINT64_C(256) << 10)
/* The format's limit on frames. */
#define FRAMES_PLAIN_BYTES_MAX (FRAME_BYTES << 27)

struct frames;

/* Reads the table of a file that should hold `size_bytes`. -EBADMSG if it is no such file. */
int frames_load(int fd, uint64_t size_bytes, struct frames **ret);
struct frames *frames_ref(struct frames *frames);
void frames_unref(struct frames *frames);
typedef struct frames frames_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(frames_t, frames_unref)

/* All of a range that lies within the plain bytes, or a negative errno: -EBADMSG for a damaged frame (I5). */
int frames_read(const struct frames *frames, int fd, void *buf, size_t bytes, uint64_t offset_bytes);

/* Compresses a few pieces of a plain file, and gives the size that they suggest for all of it. */
int frames_estimate(int fd, uint64_t size_bytes, struct budget *budget, uint64_t *ret_bytes);

/* Like transfer_run(), with frames as the destination or as the source. The destination must be empty. Sizes
 * and checksums are those of the plain bytes. */
int frames_encode(struct transfer *transfer, struct checksum *ret_sum, struct error *err);
int frames_decode(struct transfer *transfer, struct checksum *ret_sum, struct error *err);

/* How many files can be encoded at full speed at once. */
unsigned frames_encoders(void);
