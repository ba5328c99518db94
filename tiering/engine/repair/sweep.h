/* sweep: adopting the copies of a lost index, and removing those that nothing names. */
#pragma once

#include "engine/core/engine.h"

/* Where the copies of a lost index wait to be adopted. */
#define RECOVER_STRAYS "strays"

/* In the background: adopts strays, and if meta.needs_sweep, removes copies that nothing names. */
void sweep_start(struct engine *engine);
