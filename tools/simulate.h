/* simulate: `tierfs policy simulate`, and what it found. */
#pragma once

#include "base/units.h"
#include "command.h"
#include "policy/replay.h"

/* One size of flash. */
struct point {
	uint64_t capacity_bytes[LOCAL_TIERS];
	struct simulated_counts counts[REPLAY_METHODS];
};

struct simulated {
	const struct replay *replay;
	unsigned rules;
	uint64_t skip;
	struct prices prices;
	/* The first has the size that was asked for, and the rest are the curve. */
	struct point points[16];
	unsigned point_count;
};

extern const struct command policy_simulate;
