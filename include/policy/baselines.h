/* baselines: LRU and Belady's rule, to compare the policy with. */
#pragma once

#include "policy/simulate.h"

enum baseline {
	BASELINE_LRU,
	/* Belady's rule: drop whatever is read last, the newcomer included. It is the optimum for files of
	 * one size, and only a guide for others. */
	BASELINE_OPTIMAL,
};

/* Replays `accesses` with hot and warm as one tier, reported as hot, and counts all but the first `skip`.
 * Rules do not affect where it puts files. LRU keeps every chunk that it misses. */
struct simulated_counts baseline_replay(enum baseline baseline, const struct simulated_mount *mount,
					const struct simulated_access *accesses, size_t count, size_t skip);
