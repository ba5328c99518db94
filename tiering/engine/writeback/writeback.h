/* writeback: the thread that works through the queue. */
#pragma once

#include "engine/core/engine.h"

struct writeback *writeback_new(struct engine *engine);
/* Finishes the renames that an earlier worker left half done. Call before anything uses a cold key. */
int writeback_recover(struct engine *engine, struct error *err);
void writeback_start(struct engine *engine);
void writeback_stop(struct engine *engine);
void writeback_free(struct writeback *writeback);
