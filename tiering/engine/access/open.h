/* open: handles on live regular files. */
#pragma once

#include "engine/call.h"
#include "engine/core/engine.h"

struct opening {
	bool write, truncate;
	bool served;      /* A writer that is not to be passed through, if the file has no other handle. */
	bool counts;      /* As a read, for heat and for the hit ratio. */
	bool for_version; /* For a version, which gets no backing id from here (version_passthrough.h). */
};

/* Adds a handle. Returns the backing id to pass through, 0 if the daemon serves it, PARKED, or a failure. */
int file_open(struct engine *engine, uint64_t ino, struct opening opening, struct waiter *waiter,
	      struct error *err);
/* Adds a handle that an earlier worker opened. */
int file_resume(struct engine *engine, uint64_t ino, bool write, int backing_id);
void file_close(struct engine *engine, uint64_t ino, bool write);
