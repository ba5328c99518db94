/* plan: the engine's own side of engine/plan.h. */
#pragma once

#include "engine/core/engine.h"
#include "policy/plan_entry.h"

struct plans *plans_new(struct engine *engine);
void plans_free(struct plans *plans);
/* Takes over the plans of an earlier worker of this mount, or else removes those of an earlier mount. */
void plans_start(struct engine *engine, const char *mountpoint, bool resume);
/* Leaves them for the next worker. Call it once the engine is stopping. */
void plans_stop(struct plans *plans);

/* Call when a file has been opened for reading. Returns whether a plan expected that. */
bool plans_note_open(struct plans *plans, uint64_t ino);
/* Call when the daemon has answered a read. `missed` says that it had to wait for the cold tier. */
void plans_note_read(struct plans *plans, const struct file_range *read, bool missed);
json_t *plans_describe(struct plans *plans);
