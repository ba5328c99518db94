/* patrol: makes flash agree with the rules and pins, in the background.
 *
 * Admission obeys them at once. What it cannot see is left to two rounds: one over the residents, for never,
 * demote_after and quotas, and one over what is pinned. A round that has no rule or pin to serve never runs.
 */
#pragma once

#include "mover/tiers.h"

struct patrol *patrol_new(void);
/* Call about once a second, from one thread. Starts the rounds that are due. */
void patrol_tick(struct tiers *tiers);
/* The rules or pins have changed, so the next tick starts both. */
void patrol_soon(struct tiers *tiers);

/* How long ago the resident was last opened, written or moved. */
int64_t patrol_idle_ns(struct tiers *tiers, const struct content *content);
/* Why the last round left pinned files out of place. False if it did not. */
bool patrol_pin_trouble(struct tiers *tiers, struct error *ret);
