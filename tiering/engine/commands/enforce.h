/* enforce: makes flash agree with the rules and pins, in the background.
 *
 * Admission obeys them at once. What it cannot see is left to two rounds: one over the residents, for never,
 * demote_after and quotas, and one over what is pinned. A round that has no rule or pin to serve never runs.
 */
#pragma once

#include "engine/core/engine.h"

struct enforce *enforce_new(void);
/* Call about once a second, from one thread. Starts the rounds that are due. */
void enforce_tick(struct engine *engine);
/* The rules or pins have changed, so the next tick starts both. */
void enforce_soon(struct engine *engine);

/* How long ago the resident was last opened, written or moved. */
int64_t enforce_idle_ns(struct engine *engine, const struct content *content);
/* Why the last round left pinned files out of place. False if it did not. */
bool enforce_pin_trouble(struct engine *engine, struct error *ret);
