/* source: reading a content's bytes from beyond this node: from the shared tier, or else the cold one. */
#pragma once

#include "engine/core/engine.h"

struct source_range {
	uint64_t content, generation;
	uint64_t offset_bytes; /* With `bytes`: at most 8 chunks; with a shared tier, whole ones. */
	char *data;
	size_t bytes;
	int64_t since_ns; /* An outage is waited out from then. */
	bool staging;     /* For the shared tier's sake, so wanted even if there is a local copy. */
};

/* Blocks. OUTDATED if those bytes are no longer wanted, and -ESTALE if they were changed outside (I5). */
int source_read(struct engine *engine, const struct source_range *range, struct error *err);
