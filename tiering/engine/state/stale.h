/* stale: what the kernel has cached that is no longer true. engine/journal.h passes that on to it. */
#pragma once

#include "engine/core/engine.h"

/* Marks a name in the directory `ino`; or with "", the inode itself. Call in the transaction that makes the
 * change: the kernel is told once that has ended. */
void stale_mark(struct engine *engine, uint64_t ino, const char *name);
/* Whether the kernel has yet to be told of any. */
bool stale_any(struct engine *engine);
