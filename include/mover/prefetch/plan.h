/* plan: jobs say which files they will read, and a thread for each plan stages them a little ahead.
 *
 * A plan is advice: no read waits for it, and it gives nothing a place on flash. A path that is missing, or
 * that its author may not read, is passed over, and the author is not told which.
 *
 * Locking  Any thread may call, holding no lock. `request` tells a call that is made again from a new one.
 */
#pragma once

#include "base/json.h"
#include "mover/prefetch/reach.h"

#define PLANS_MAX 128
#define PLANS_MAX_EACH 32
/* Of one user's paths that are yet to be read. */
#define PLAN_BYTES_MAX_EACH (UINT64_C(256) << 20)

struct plans *plans_new(struct tiers *tiers);
void plans_free(struct plans *plans);
/* Takes over the plans of an earlier worker of this mount, or else removes those of an earlier mount. */
void plans_start(struct tiers *tiers, const char *mountpoint, bool resume);
/* Leaves them for the next worker. Call it once the tiers are stopping. */
void plans_stop(struct plans *plans);

/* Begins an empty plan, whose id is `request`. Relative paths will start in `directory`. */
int plan_open(struct tiers *tiers, uint64_t request, uint64_t directory, const struct reacher *who,
	      struct error *err);
/* -EFBIG past the limit, and -EPIPE once the plan has been cancelled. */
int plan_append(struct tiers *tiers, uint64_t id, uint64_t request, const char *data, size_t bytes,
		struct error *err);
/* No more paths will come. The plan lasts until they have been read. */
void plan_close(struct tiers *tiers, uint64_t id);
void plan_cancel(struct tiers *tiers, uint64_t id);

/* Call when a file has been opened for reading. Returns whether a plan expected that. */
bool plans_note_open(struct plans *plans, uint64_t ino);
json_t *plans_describe(struct plans *plans);
