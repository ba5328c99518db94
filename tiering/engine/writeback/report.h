/* report: what one round finds to be failing or held up, for `status` and for the flushes under way. */
#pragma once

#include "holds.h"

struct report {
	struct engine *engine;
	int64_t oldest_ns;
	uint64_t failing_count, held_count;
	json_t *failing, *held;
};

struct report report_begin(struct engine *engine);
/* Call once for each key but scratch. `holder` is the stuck key that it waits for, or NULL. `deferred` says
 * that it, or that key, has long been waiting for a forced one. */
void report_key(struct report *report, const struct task *task, const struct holder *holder, bool deferred);
/* Publishes it. With `unsettled`, the round has just done something about a failure, so no flush ends yet.
 * Needs the queue's lock. */
void report_end(struct report *report, bool unsettled);
