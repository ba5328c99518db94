/* writeback: the thread that works through the queue. */
#pragma once

#include "engine/core/engine.h"

struct writeback *writeback_new(struct engine *engine);
void writeback_start(struct engine *engine);
void writeback_stop(struct engine *engine);
void writeback_free(struct writeback *writeback);
