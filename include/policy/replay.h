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
	uint64_t reads, writes, ranges; /* The first are opens. */
	uint64_t read_bytes;
	uint64_t recorded_hits, recorded_hit_bytes; /* On the mount itself. */
	uint64_t disk_bytes;                        /* What all that was used takes on flash. */
	uint64_t pinned_bytes[LOCAL_TIERS];
	double filled_share; /* Of each capacity: the low watermark. */

	GArray *files; /* The trace's, and then their chunks. */
	GArray *rule_results, *accesses;
	GArray *pinned; /* Files that are in place before the first access. */
};

/* Rules are matched once for each file, with the age that it had when it was first used. */
struct replay *replay_new(const struct trace *trace, const struct config *config);
void replay_free(struct replay *replay);
typedef struct replay replay_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(replay_t, replay_free)

/* How many of its accesses are reads of a file or of a chunk. */
uint64_t replay_count_reads(const struct replay *replay);
/* How many of those there are before the open that follows the first `opens`. */
uint64_t replay_reads_in_opens(const struct replay *replay, uint64_t opens);

/* Flash starts empty. Counts what follows the first `skip` of those reads. */
struct simulated_counts replay_run(const struct replay *replay, enum replay_method method,
				   const uint64_t capacity_bytes[LOCAL_TIERS], uint64_t skip);
