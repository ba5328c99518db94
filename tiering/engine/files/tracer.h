/* tracer: records the mount's accesses for whoever asks, in the format of policy/trace.h.
 *
 * Locking  tracer_note() may be called with any lock held, and costs one atomic load unless someone records.
 *          It never waits for a recorder: what one is too slow for is counted as lost.
 */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"
#include "policy/trace.h"

struct tracers *tracers_new(void);
void tracer_note(struct engine *engine, enum trace_kind kind, uint64_t ino);

/* Records until progress->report() says to stop, and counts accesses in progress->files. The first records
 * are emitted once recording has begun. */
int tracer_run(struct engine *engine, void (*emit)(struct progress *progress, const void *data, size_t bytes),
	       struct progress *progress, struct error *err);
