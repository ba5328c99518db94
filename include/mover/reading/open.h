/* open: handles on regular files, and the I/O that the daemon does for them. */
#pragma once

#include "mover/jobs.h"
#include "mover/reading/files.h"

struct opening {
	bool write, truncate;
	bool counts;  /* As a read, for heat and for the hit ratio. */
	bool borrows; /* For a version, which gets no backing id from here (lend.h). */
};

/* Adds a handle. Returns the backing id to pass through, 0 if the daemon serves it, PARKED, or a failure. */
int file_open(struct tiers *tiers, uint64_t ino, struct opening opening, struct waiter *waiter,
	      struct error *err);
/* Adds a handle that an earlier worker opened. */
int file_resume(struct tiers *tiers, uint64_t ino, bool write, int backing_id);
void file_close(struct tiers *tiers, uint64_t ino, bool write);

/* Gives all of the range that lies in the file to `deliver`, or returns PARKED or a failure (I5). */
int file_read(struct file *file, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
	      void (*deliver)(void *arg, const void *data, size_t bytes), void *arg, struct error *err);
