/* growth: room on the disks for a file that is being written.
 *
 * A change that the daemon serves waits for its room: from eviction, from a move to another drive (spill.h),
 * or from write-back, in that order. One that is passed through can wait for nothing, so that is only for
 * files whose room is ample. Capacities play no part here; headroom.h sees to those afterwards.
 */
#pragma once

#include "engine/call.h"
#include "engine/files/file.h"

struct growth *growth_new(void);

/* Whether the file's writes may be passed through. Needs the file's lock. */
bool growth_is_ample(struct file *file);

/* PARKED while the file is changing drives. Needs the file's lock. */
int growth_await_spill(struct file *file, struct waiter *waiter);

/* Takes an unflushed plain copy off a drained drive. -EBUSY if it is passed through or mapped. For the move
 * pool. */
int growth_carry_off(struct file *file, const struct drive *from, struct error *err);

/* One write, truncate or fallocate. */
struct growth_change {
	struct file *file;
	uint64_t offset_bytes, bytes; /* The range that it may give blocks to. */
	struct waiter *waiter;
	struct drive *drive; /* Filled in. */
};

/* Returns 0 once the change has room and the copy stays where it is, or PARKED. */
int growth_begin(struct growth_change *change);
/* Follows that 0. Returns `result`, or PARKED if the disk had no room after all. */
int growth_end(struct growth_change *change, int result);
