/* corrections: what is kept in memory of attributes that turned out to be other than the kernel was told. */
#pragma once

#include "base/clock.h"
#include "engine/call.h"
#include "engine/core/engine.h"

/* The kernel has heard of a correction well within this time. */
#define CORRECTION_NS (10 * NS_PER_S)

struct corrections *corrections_new(void);

void corrections_note_directory(struct engine *engine, int64_t corrected_ns);
/* The latest `corrected_ns` of any directory, or 0. */
int64_t corrections_latest_directory_ns(struct engine *engine);

/* True only the first time that a thread is to be sent back over this correction. */
bool corrections_send_back(const struct call *call, uint64_t ino, int64_t corrected_ns);
