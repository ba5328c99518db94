/* throttle: background work leaves the machine to jobs that are reading. Any thread may call. */
#pragma once

#include "engine/core/engine.h"

struct file;

struct throttle *throttle_new(void);
/* `now_ns` is on the steady clock. */
void throttle_note_open(struct engine *engine, int64_t now_ns);

/* Called by a move after each piece, which took `work_ns`: rests as long, if jobs are reading. */
void throttle_rest(struct engine *engine, int64_t work_ns);

/* Background fetches are many at once, and mostly wait for the cold tier. So they are held to a share of the
 * cores instead: each reports its CPU time, and none starts until that is paid for. */
void throttle_charge(struct engine *engine, int64_t cpu_ns);
bool throttle_may_fetch(struct engine *engine);
/* Whether they are being held back at all. */
bool throttle_should_yield(struct engine *engine);
/* Whether fetching an open file is for its own readers, so that holding it back would help nobody: they have
 * lately had to wait for it, at `missed_ns`, or there are no others. */
bool throttle_exempts(const struct file *file, int64_t missed_ns);
