/* drain: the last write-back of a mount. Unlike a flush, it outlasts the failure of any one key, and gives up
 * by itself once nothing moves (I4).
 */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Sends what was queued before the call, other than scratch files, for as long as that makes progress.
 * Without `open_too`, it does not wait for files that are being written. With it, those go as snapshots,
 * unless that would put bytes that nobody synced over a finished file. A failure says what is left, and why.
 */
int writeback_drain(struct engine *engine, bool open_too, struct progress *progress, struct error *err);
