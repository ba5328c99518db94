/* probe: a thread for each drive, which finds out when it fails and brings it back when it recovers. */
#pragma once

#include "engine/core/engine.h"

struct probes *probes_new(void);

void probe_start(struct engine *engine);
/* Waits for a probe that has stalled. */
void probe_stop(struct engine *engine);

/* Tells a drive how far the index has been synced, so that attach_tiers() can refuse an older one. */
void probe_note_synced_position(struct drive *drive);
