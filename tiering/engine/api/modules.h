/* modules: making and freeing the modules' state. */
#pragma once

#include "engine/core/engine.h"

/* Makes those that need no index. */
void modules_new(struct engine *engine);
/* Frees those that need none in order to go, once no thread is left. */
void modules_free(struct engine *engine);
