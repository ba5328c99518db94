/* extent: fetching runs of chunks and smaller pieces, and keeping them in memory no longer than needed. These
 * need the streams' lock. */
#pragma once

#include "engine/files/stream_state.h"

/* Starts fetching up to `count` chunks from `first`, stopping before any that is here or on its way. NULL if
 * it is only speculation, and memory is short. */
struct extent *extent_fetch(struct stream *stream, uint64_t first, uint64_t count, enum urgency urgency,
			    bool needed);
/* The same for a piece. */
struct extent *extent_fetch_piece(struct stream *stream, uint64_t offset_bytes, size_t bytes,
				  enum urgency urgency, bool needed);
/* Ends one use, and drops it if nothing needs it any more. */
void extent_put(struct extent *extent);
