/* bandwidth: the policy's limits on what is fetched in a day, and on how fast files migrate. */
#pragma once

#include "engine/core/engine.h"

struct bandwidth *bandwidth_new(void);

/* Whether speculation may fetch `bytes` more from the cold tier today. All that is fetched counts against the
 * budget as it arrives, demand reads included, so the caller reports nothing. Never ask for a demand read. */
bool bandwidth_may_speculate(struct engine *engine, uint64_t bytes);

/* What has been fetched since midnight, UTC. */
uint64_t bandwidth_egress_bytes(struct engine *engine);

/* These two carry that count across workers, and are not for a transaction. */
void bandwidth_load_egress(struct engine *engine);

int bandwidth_save_egress(struct engine *engine, struct error *err);

/* Whether the migration bandwidth lets `bytes` go now. If so, they are counted. */
bool bandwidth_may_migrate(struct engine *engine, uint64_t bytes);

/* Waits until it does. Hold no lock. */
void bandwidth_pace(struct engine *engine, uint64_t bytes);
