/* courtesy: background work leaves the machine to jobs that are reading. Any thread may call. */
#pragma once

#include "mover/tiers.h"

/* Called by a move after each piece, which took `work_ns`: rests as long, if jobs are reading. */
void courtesy_rest(struct tiers *tiers, int64_t work_ns);

/* Background fetches are many at once, and mostly wait for the cold tier. So they are held to a share of the
 * cores instead: each reports its CPU time, and none starts until that is paid for. */
void courtesy_charge(struct tiers *tiers, int64_t cpu_ns);
bool courtesy_may_fetch(struct tiers *tiers);
/* Whether they are being held back at all. */
bool courtesy_is_owed(struct tiers *tiers);
