/* progress: how far a long operation has got, and whether it is still wanted. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct progress {
	uint64_t files, bytes, total_files, total_bytes;
	uint64_t added, changed, removed, scratch_files;
	struct error note; /* What it is waiting for, or "". */
	/* Called now and then, on the caller's thread. False cancels. */
	bool (*report)(struct progress *progress);
	/* For those that have findings (findings.h). */
	void (*found)(struct progress *progress, const json_t *finding);
};

/* The `report` of work that nobody watches. */
static inline bool progress_unwatched(struct progress *progress)
{
	return true;
}
