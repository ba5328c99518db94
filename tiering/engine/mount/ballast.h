/* ballast: blocks and inodes set aside on the index's disk, for the index to have when that disk is full.
 *
 * RocksDB takes no more writes once one has failed. So a worker that meets a full disk restarts, and the next
 * gives up just enough ballast to open the index. Until that is made good, the disk counts as that much
 * fuller, so clean copies make way and new files go elsewhere.
 */
#pragma once

#include "engine/core/engine.h"

/* Call before opening the index. */
void ballast_release(const struct config *config);
/* From now on a full disk has the worker replaced, if there is ballast for the next one to release. */
void ballast_guard(struct engine *engine);
/* Takes back what the disk can spare. Returns how many bytes are still missing. */
uint64_t ballast_restore(const struct config *config);
