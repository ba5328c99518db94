/* standing: state/freshness.h, told what it needs from the index and the policy. */
#pragma once

#include "engine/core/engine.h"
#include "engine/state/freshness.h"

/* Notes a use of a directory, now. One that cannot be read from the index is exempt. */
struct standing standing_of(struct engine *engine, uint64_t ino, enum directory_use use);
