/* pack_advice: noticing a job that is held back by the small files of a tree which does not change.
 *
 * Locking  Any thread may call, and none takes a lock. A race miscounts an open or two.
 */
#pragma once

#include "base/json.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Of one dataset. Starts as zeros. */
struct pack_advice {
	/* The round of opens that is being counted. */
	atomic_uint opens, cold_opens;
	atomic_uint_fast64_t bytes;
	atomic_int_fast64_t began_ns;
	/* How many rounds in a row a pack would have sped up; and of the last one, the cause and the end. */
	atomic_uint rounds;
	atomic_bool often_cold;
	atomic_int_fast64_t judged_ns;
};

void pack_advice_note_open(struct pack_advice *advice, bool cold, uint64_t size_bytes, int64_t now_ns);
/* The tree is being changed, or is another one now. */
void pack_advice_reset(struct pack_advice *advice);
/* For `tierfs status`; NULL unless it is advised. `dataset` may be NULL. */
json_t *pack_advice_describe(const struct pack_advice *advice, const char *dataset, int64_t now_ns);
