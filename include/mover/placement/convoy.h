/* convoy: moves many files at once for an order, and reports progress on the caller's thread. */
#pragma once

#include "mover/placement/orders.h"

struct convoy;

/* Files stamped since `spare_from_stamp`, unless that is 0, are not evicted to make room. */
struct convoy *convoy_new(struct tiers *tiers, uint64_t spare_from_stamp, struct progress *progress);
/* Waits for the moves under way. */
void convoy_free(struct convoy *convoy);
static inline void convoy_free_scoped(struct convoy *const *convoy)
{
	convoy_free(*convoy);
}
#define AUTO_CONVOY AUTO(convoy_free_scoped)

bool convoy_needs_move(enum order_kind kind, enum tier to, const struct content *content);
/* Starts a move as soon as there is a place for it. Fails only with -ECANCELED. */
int convoy_add(struct convoy *convoy, enum order_kind kind, enum tier to, const struct content *content);
uint64_t convoy_failures(struct convoy *convoy);
/* Waits for all, and up to `patience_ns` more for files that are in use (I9). -EBUSY if only those are left.
 */
int convoy_finish(struct convoy *convoy, int64_t patience_ns, struct error *err);
