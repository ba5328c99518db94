/* numbering: which of the index's drives each directory is, whatever the order that they are given in.
 *
 * A marker tells, and failing that the path. Anything else gets a number that no directory has claimed.
 */
#pragma once

#include "engine/core/drive.h"
#include "engine/core/marker.h"

/* A directory that was given as a drive. */
struct candidate {
	enum tier tier;
	unsigned position;
	const char *path;
	bool away, marked;
	struct marker marker;
	struct drive *drive; /* Filled in. */
};

/* Sets up engine->drives, all but their directories. */
int numbering_assign(struct engine *engine, const struct meta *meta, struct candidate *candidates,
		     unsigned count, struct error *err);

uint64_t numbering_path_hash(const char *path);
