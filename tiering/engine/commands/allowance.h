/* allowance: how much flash users' pins and requests may hold, and for how long. */
#pragma once

#include "engine/core/engine.h"
#include "engine/versions/version.h"

/* One user's hold on one thing: a pinned inode, or some files of a version. */
struct hold {
	uint32_t uid;
	uint64_t ino;
	const struct version *version;
	GBytes *shards;
};

struct allowance {
	int64_t bytes;   /* Below 0 if other holds are past the limit already. */
	const char *key; /* The setting that leaves no more, and what it comes to. */
	uint64_t limit_bytes;
};

/* What the hold may take on a tier, beside the others of `pins` (state/user_pins.h) and the other requests.
 * What several users hold counts for each of them, and once for all. */
struct allowance allowance_for(struct engine *engine, const GPtrArray *pins, struct hold hold,
			       enum tier tier);
/* What one user may hold there, and what they do. */
uint64_t allowance_limit_bytes(struct engine *engine, enum tier tier);
uint64_t allowance_used_bytes(struct engine *engine, const GPtrArray *pins, uint32_t uid, enum tier tier);

/* How long a hold lasts that is wanted for so long; 0 is for good. */
int64_t allowance_lifetime_ns(struct engine *engine, int64_t wanted_ns);
