/* sampling: what reads at random do for a file's chunks: they gain heat, ask for room by it, and earn a
 * background fill. These need the streams' lock, and keep it. */
#pragma once

#include "engine/files/stream_state.h"

/* Call once for each read, with its run. */
void sampling_note_read(struct stream *stream, struct run *run, uint64_t offset_bytes, size_t bytes);
/* A read of a record has missed, and its chunk has found room without displacing anything. */
void sampling_note_kept_miss(struct stream *stream);
