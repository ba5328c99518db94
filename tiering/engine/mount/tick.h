/* tick: the thread that watches growing files, and starts whatever is due: syncs, backups, rules.
 */
#pragma once

#include "engine/core/engine.h"

struct tick *tick_new(void);
void tick_start(struct engine *engine);
void tick_stop(struct engine *engine);
