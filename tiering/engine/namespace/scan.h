/* scan: keeps a few listings going in the background, until no directory is unlisted. */
#pragma once

#include "engine/core/engine.h"

struct scanner *scanner_new(void);

/* Lists whatever is unlisted, in the background. */
void scan_start(struct engine *engine);

bool scan_is_running(struct engine *engine);
