/* dispatch: one round of write-back, which reads the queue and starts the tasks whose turn has come. */
#pragma once

#include "engine/core/engine.h"

/* What lasts from one round to the next. Only the write-back thread uses it. */
struct dispatcher {
	struct engine *engine;
	struct runner *runner;
	uint64_t removal_seq; /* The latest removal that waits for snapshots. */
	int64_t retry_ns;     /* Uploads that lacked room before this time are due from then on. */
	int64_t probed_ns;    /* When a task last tried an unreachable store. */
};

void dispatch_round(struct dispatcher *dispatcher);
