/* vacate: `tierfs drain`. A drained drive takes no new copies, at later mounts too, until that is undone. */
#pragma once

#include "engine/core/drive.h"
#include "engine/progress.h"

/* Marks the drive as drained, and moves its copies to the others. A flushed one that gets no room is dropped,
 * unless it is pinned or requested. Fails if any is left. */
int vacate_drive(struct drive *drive, struct progress *progress, struct error *err);
int vacate_undo(struct drive *drive, struct error *err);
