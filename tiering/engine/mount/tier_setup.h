/* tier_setup: the steps that attach.h and reattach.h share. */
#pragma once

#include "engine/core/engine.h"
#include "engine/core/marker.h"

/* At a restart, for a tier whose directory is not as it was: it starts as failing, and every call on it fails
 * until it is back. */
void tier_leave_away(struct engine *engine, enum tier tier);

/* Fills in all of a tier's marker but its instance. */
void tier_fill_marker(struct engine *engine, enum tier tier, const struct meta *meta, struct marker *marker);

/* Notes the size and the mount of a tier's directory, which is open. */
int tier_measure(struct engine *engine, enum tier tier, struct error *err);
