/* version_packing: `dataset pack`. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"
#include "engine/versions/version.h"

/* Blocks. Does nothing to a version that is packed, and goes on from where an earlier try stopped. */
int dataset_pack(struct engine *engine, struct version *version, struct progress *progress,
		 struct error *err);
