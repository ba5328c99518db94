/* spill: carries a file that is being written to another drive, once its disk can hold no more; or an
 * unflushed one off a drained drive.
 *
 * The kernel cannot change a handle's backing file, so only a file that the daemon serves can go (I9).
 */
#pragma once

#include "engine/files/file.h"

/* The caller has seen to the room. -EBUSY if the file is passed through or mapped; or with `for_writers`, no
 * longer written. For the move pool, one at a time. */
int spill_run(struct file *file, struct drive *to, bool for_writers, struct error *err);
