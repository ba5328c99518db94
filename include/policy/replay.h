/* replay: a trace under a policy, ready to be simulated at any size. Pure.
 *
 * Ownership  It borrows the trace. Any number of threads may run one replay at once.
 */
#pragma once

#include "policy/simulate.h"
#include "policy/trace.h"

enum replay_method {
	REPLAY_TIERFS,
	REPLAY_LRU,
	REPLAY_OPTIMAL,
	REPLAY_METHODS,
};

struct replay {
	const struct trace *trace;
	uint64_t reads, writes;
	uint64_t recorded_hits; /* Of the reads, on the mount itself. */
	uint64_t disk_bytes;    /* What all of the files take on flash. */
	uint64_t pinned_bytes[LOCAL_TIERS];
	double filled_share; /* Of each capacity: the low watermark. */

	GArray *files, *rule_results;
	GArray *accesses; /* For the yardsticks. */
	GArray *pinned;   /* Files that are in place before the first access. */
};

/* Rules are matched once for each file, with the age that it had when it was first used. */
struct replay *replay_new(const struct trace *trace, const struct config *config);
void replay_free(struct replay *replay);
typedef struct replay replay_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(replay_t, replay_free)

/* Flash starts empty. Counts what follows the first `skip` reads. */
struct simulated_counts replay_run(const struct replay *replay, enum replay_method method,
				   const uint64_t capacity_bytes[LOCAL_TIERS], uint64_t skip);
