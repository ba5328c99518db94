/* replay_chunks: turns the byte ranges in a trace into reads of chunks, as the mount counts them. Pure.
 *
 * Private to  policy/replay.c policy/replay_chunks.c
 */
#pragma once

#include "policy/replay.h"

struct replay_chunks;

struct replay_chunks *replay_chunks_new(struct replay *replay);
void replay_chunks_free(struct replay_chunks *chunks);

/* These append to the replay's accesses, and to its files each chunk that is used for the first time. */
/* `range` is a TRACE_RANGE. */
void replay_chunks_add_range(struct replay_chunks *chunks, const struct trace_access *range);
/* What a write, or an open whose reads were not seen, does to every chunk of its file. */
void replay_chunks_add_whole(struct replay_chunks *chunks, const struct trace_access *access);
