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
