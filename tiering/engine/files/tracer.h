/* tracer: records the mount's accesses for whoever asks, in the format of policy/trace.h.
 *
 * Locking  A note may be made with any lock held, and costs one atomic load unless someone records.
 *          It never waits for a recorder: what one is too slow for is counted as lost.
 */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"
#include "file.h"
#include "policy/trace.h"

struct tracers *tracers_new(void);
/* An access; or with TRACE_FILE, that the file has grown. */
void tracer_note(struct engine *engine, enum trace_kind kind, uint64_t ino);
/* `served` says that the daemon will see the reads of this handle. */
void tracer_note_open(struct engine *engine, uint64_t ino, uint64_t size_bytes, enum tier tier, bool served);
void tracer_note_read(struct file *file, uint64_t offset_bytes, uint64_t bytes, enum tier tier);
/* Whether a file of this size is not to be passed through just now, so that its reads can be recorded. */
bool tracer_wants_reads(struct engine *engine, uint64_t size_bytes);

/* Records until progress->report() says to stop, and counts accesses in progress->files. The first records
 * are emitted once recording has begun. */
int tracer_run(struct engine *engine, void (*emit)(struct progress *progress, const void *data, size_t bytes),
	       struct progress *progress, struct error *err);
