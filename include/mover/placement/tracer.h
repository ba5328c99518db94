/* tracer: records the mount's accesses for whoever asks, in the format of policy/trace.h.
 *
 * Locking  tracer_note() may be called with any lock held, and costs one atomic load unless someone records.
 *          It never waits for a recorder: what one is too slow for is counted as lost.
 */
#pragma once

#include "mover/writeback/writeback.h"
#include "policy/trace.h"

struct tracers *tracers_new(void);
void tracer_note(struct tiers *tiers, enum trace_kind kind, uint64_t ino);

/* At most this many bytes are emitted at once, and only whole records. */
#define TRACER_EMIT_BYTES 32768
/* Records until progress->report() says to stop, and counts accesses in progress->files. The first records
 * are emitted once recording has begun. */
int tracer_run(struct tiers *tiers, void (*emit)(struct progress *progress, const void *data, size_t bytes),
	       struct progress *progress, struct error *err);
