/* evict: finding the residents that may leave a tier, and evicting those that policy/victims.h chooses. */
#pragma once

#include "engine/core/engine.h"
#include "need.h"
#include "policy/victims.h"

/* While sample after sample finds nobody to displace, as in a steady epoch, ever more of the newcomers that
 * would have lost to the last one are refused unseen. It is only a hint, so threads share it without a lock.
 */
struct backoff {
	atomic_uint failures;
	atomic_int skips, priority;
	_Atomic double next_read_s;
};

/* A newcomer against the residents of a tier. */
struct eviction {
	struct engine *engine;
	enum tier tier;
	const struct need *need;
	int priority;
	int quota_rule; /* Unless NO_RULE, only residents under this rule's quota take part. */
	struct backoff *backoff;
	const struct drive *drive; /* Unless NULL, only its residents take part. */
};

/* Frees `bytes`, or if the residents that may go cannot add up to that, as little as it can. */
bool evict_bytes(const struct eviction *eviction, uint64_t bytes);
/* Whether to refuse the newcomer unseen. */
bool evict_is_unlikely(const struct eviction *eviction);
/* The first to go of a few random residents. False if it finds none that may. */
bool evict_sample(const struct eviction *eviction, struct victim *ret);
