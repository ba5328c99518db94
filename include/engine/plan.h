/* plan: jobs say which files or ranges they will read, and a thread for each plan stages them a little ahead.
 *
 * A plan is advice: no read waits for it, and it gives nothing a place on flash. A path that is missing, or
 * that its author may not read, is passed over, and the author is not told which.
 *
 * Locking  Any thread may call, holding no lock. `request` tells a call that is made again from a new one.
 */
#pragma once

#include "base/error.h"
#include "engine/caller.h"

#include <stddef.h>

struct engine;

#define PLANS_MAX 128

#define PLANS_MAX_EACH 32

/* Of one user's paths that are yet to be read. */
#define PLAN_BYTES_MAX_EACH (UINT64_C(256) << 20)

/* Begins an empty plan, whose id is `request`. Relative paths will start in `directory`. */
int plan_open(struct engine *engine, uint64_t request, uint64_t directory, const struct caller *who,
	      struct error *err);

/* -EFBIG past the limit, and -EPIPE once the plan has been cancelled. */
int plan_append(struct engine *engine, uint64_t id, uint64_t request, const char *data, size_t bytes,
		struct error *err);

/* The readers have begun on all but the last `lead_bytes` of the entries, even if the daemon has not seen it.
 */
void plan_note_lead(struct engine *engine, uint64_t id, uint64_t lead_bytes);

/* No more paths will come. The plan lasts until they have been read. */
void plan_close(struct engine *engine, uint64_t id);

void plan_cancel(struct engine *engine, uint64_t id);
